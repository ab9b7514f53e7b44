"""Finds and talks to a Docker or Podman engine."""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from imagelint.errors import SourceError
from imagelint.image.credentials import docker_directory
from imagelint.image.reference import without_login
from imagelint.text import printable

ANSWER_SECONDS = 60
PROBE_SECONDS = 5


class EngineError(SourceError):
    """An engine could not be reached, or failed."""


@dataclass(frozen=True)
class Engine:
    kind: str  # "docker" or "podman"
    url: str

    @classmethod
    def find(cls, kind: str) -> Engine:
        """The engine that the `docker` or `podman --remote` command would use."""
        url = os.environ.get("DOCKER_HOST" if kind == "docker" else "CONTAINER_HOST")
        if not url and kind == "docker":
            url = _context_url() or ("npipe:////./pipe/docker_engine" if sys.platform == "win32" else None)
        if not url:
            runtime = os.environ.get("XDG_RUNTIME_DIR", "/run")
            sockets = {
                "docker": ["/var/run/docker.sock", f"{runtime}/docker.sock"],
                "podman": [f"{runtime}/podman/podman.sock", "/run/podman/podman.sock"],
            }[kind]
            url = "unix://" + next(filter(os.path.exists, sockets), sockets[0])
        return cls(kind, url)

    def __str__(self) -> str:
        return f"the {self.kind.title()} engine at {without_login(self.url)}"

    def absence(self) -> str | None:
        """Why nothing listens, where that shows without loading the SDK."""
        if self.url.startswith("npipe:"):
            return None if os.path.exists(self.url.removeprefix("npipe://")) else "no such pipe"
        if not self.url.startswith("unix:"):
            return None
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(PROBE_SECONDS)
            try:
                probe.connect("/" + self.url.removeprefix("unix:").lstrip("/"))
            except OSError as error:
                return error.strerror or str(error)
        return None

    @contextmanager
    def connect(self, timeout: int | None = ANSWER_SECONDS) -> Iterator[Any]:
        """Yield the SDK's client. Its failures inside the block become EngineError."""
        if reason := self.absence():
            hint = "; `podman system service` starts it" if self.kind == "podman" else ""
            raise EngineError(f"cannot reach {self}: {reason}{hint}")

        import docker.errors
        import docker.utils
        import requests

        try:
            tls = docker.utils.kwargs_from_env().get("tls", False) if self.kind == "docker" else False
            first_answer = timeout or ANSWER_SECONDS
            with closing(docker.APIClient(self.url, "auto", first_answer, tls, use_ssh_client=True)) as api:
                api.timeout = timeout  # type: ignore[assignment]
                yield api
        except docker.errors.APIError as error:
            raise EngineError(printable(f"{self} failed: {error.explanation or error}")) from None
        except (docker.errors.DockerException, requests.RequestException) as error:
            raise EngineError(printable(f"{self} failed: {error}")) from None

    def inspect(self, name: str, timeout: int = ANSWER_SECONDS) -> dict[str, Any] | None:
        """What the engine knows of an image, with its history, or None if it has no such image."""
        with self.connect(timeout) as api:
            import docker.errors

            try:
                details: dict[str, Any] = api.inspect_image(name)
            except docker.errors.NotFound:
                return None
            api.timeout = ANSWER_SECONDS
            try:
                steps = api.history(details["Id"])
            except docker.errors.APIError:  # engines run images whose history they cannot list
                steps = None
            return details | {"Steps": steps or []}


def listening_engines() -> list[Engine]:
    """The engines to ask for a bare name. DOCKER_HOST means that one alone."""
    kinds = ["docker"] if os.environ.get("DOCKER_HOST") else ["docker", "podman"]
    return [engine for engine in map(Engine.find, kinds) if not engine.absence()]


def _context_url() -> str | None:
    """The endpoint chosen with `docker context use`, as Docker Desktop and colima do."""
    directory = docker_directory()
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        name = name or json.loads((directory / "config.json").read_bytes())["currentContext"]
        meta = directory / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest() / "meta.json"
        return str(json.loads(meta.read_bytes())["Endpoints"]["docker"]["Host"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
