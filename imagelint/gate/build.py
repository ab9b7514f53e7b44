"""Builds with the user's own `docker` or `podman` command, which has their logins, mirrors and builders."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from imagelint.errors import ImagelintError, SourceError
from imagelint.image.engine import Engine, EngineError
from imagelint.image.engine_image import open_engine_image
from imagelint.image.model import Image

_STANDARD_ERROR = 2
_SERVICE_SECONDS = 30


class BuildError(ImagelintError):
    """The image could not be built."""


@dataclass(frozen=True)
class Builder:
    engine: Engine
    program: str
    is_buildx: bool
    env: dict[str, str]
    cleanup: ExitStack

    def build(self, dockerfile: str, context: str, arguments: Sequence[str], *, quiet: bool) -> Image:
        with tempfile.TemporaryDirectory(prefix="imagelint-") as directory:
            id_file, tag = Path(directory, "id"), f"imagelint-gate:{secrets.token_hex(8)}"
            # A buildx builder in a container keeps the result to itself unless told to load it, and the
            # ID that it reports is not always the engine's. A tag of our own finds the image.
            finding_it = ["--load", "--tag", tag] if self.is_buildx else ["--iidfile", str(id_file)]
            self._run([*finding_it, *arguments, "--file", dockerfile, os.path.abspath(context)], quiet)
            if self.is_buildx:
                self.cleanup.callback(self._untag, tag)
            name = tag if self.is_buildx else id_file.read_text().strip() if id_file.exists() else None
        if image := name and self.open(name):
            return image
        raise BuildError(f"the build succeeded, but left no image in {self.engine}")

    def _run(self, arguments: Sequence[str], quiet: bool) -> None:
        # Standard output is for the report alone.
        done = subprocess.run(
            [self.program, "build", *arguments],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if quiet else _STANDARD_ERROR,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            last_lines = " | ".join(line for line in (done.stdout or "").splitlines()[-8:] if line.strip())
            raise BuildError(
                f"the build failed: `{self.engine.kind} build` ended with status {done.returncode}"
                + (f": {last_lines}" if quiet else "; its output is above")
            )

    def open(self, name: str) -> Image | None:
        details = self.engine.inspect(name)
        source = f"{self.engine.kind}:{name}"
        return open_engine_image(source, self.engine, name, details, None, self.cleanup) if details else None

    def _untag(self, name: str) -> None:
        with suppress(SourceError), self.engine.connect() as api:
            api.remove_image(name, noprune=True)


@contextmanager
def open_builder(kind: str | None, *, needs_buildkit: bool) -> Iterator[Builder]:
    kind = kind or _default_kind()
    engine, program, env = Engine.find(kind), shutil.which(kind), dict(os.environ)
    if program is None:
        raise EngineError(f"there is no `{kind}` command on PATH to build with; `imagelint scan` needs none")
    is_buildx = False
    with ExitStack() as cleanup:
        if kind == "podman" and engine.absence() and not env.get("CONTAINER_HOST"):
            engine = cleanup.enter_context(_podman_service(program))
        if reason := engine.absence():
            raise EngineError(f"cannot reach {engine}: {reason}")
        if kind == "docker":
            if needs_buildkit and not env.get("DOCKER_BUILDKIT"):
                env["DOCKER_BUILDKIT"] = "1"  # the default only since Docker 23
            usage = subprocess.run([program, "build", "--help"], env=env, capture_output=True).stdout
            is_buildx = b"--load" in usage
        yield Builder(engine, program, is_buildx, env, cleanup)


def _default_kind() -> str:
    has_docker = os.environ.get("DOCKER_HOST") or (
        shutil.which("docker") and not Engine.find("docker").absence()
    )
    return "docker" if has_docker or not shutil.which("podman") else "podman"


@contextmanager
def _podman_service(program: str) -> Iterator[Engine]:
    """Podman has no daemon, and builds without one, but only its service lets us read the result."""
    with tempfile.TemporaryDirectory(prefix="imagelint-") as directory:
        engine, log = Engine("podman", f"unix://{directory}/podman.sock"), Path(directory, "log")
        with log.open("wb") as output:
            command = [program, "system", "service", "--time", "0", engine.url]
            service = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + _SERVICE_SECONDS
            while engine.absence():
                if service.poll() is not None or time.monotonic() > deadline:
                    raise EngineError(
                        f"`podman system service` did not start: {log.read_text(errors='replace')}"
                    )
                time.sleep(0.02)
            yield engine
        finally:
            service.terminate()
            service.wait()
