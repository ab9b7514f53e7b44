"""Finds the login that Docker, Podman or enroot has stored for a registry."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from imagelint.image.reference import DOCKER_HUB, Reference, canonical_host

_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 120  # a helper may ask for a passphrase


@dataclass(frozen=True)
class Login:
    origin: str  # the file or helper, for messages
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)
    registry_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.password}".encode()).decode()


class _Unusable(Exception):
    """Why a stored login cannot be read. Never quotes the file, which holds secrets."""


class _Auth(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""
    registrytoken: str = ""


class _AuthFile(msgspec.Struct, rename="camel"):
    auths: dict[str, _Auth] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _HelperReply(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


def docker_directory() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def find_login(reference: Reference) -> tuple[Login | None, list[str]]:
    """Return the first login found, and what was wrong with the places tried before it.

    A broken store is no reason to refuse a public image, so it matters only if the registry says no.
    """
    env = os.environ.get
    settings = Path(env("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    files = [docker_directory() / "config.json"]
    if explicit := env("REGISTRY_AUTH_FILE"):
        files.insert(0, Path(explicit))
    if runtime := env("XDG_RUNTIME_DIR"):
        files.append(Path(runtime, "containers/auth.json"))
    elif hasattr(os, "getuid"):
        files.append(Path(f"/run/containers/{os.getuid()}/auth.json"))
    files.append(settings / "containers/auth.json")
    places: list[tuple[Path, Callable[[str, str], Login | None]]]
    places = [(file, partial(_from_auth_file, reference)) for file in files]
    netrc = Path(env("ENROOT_CONFIG_PATH") or settings / "enroot", ".credentials")
    places.insert(0 if reference.enroot else len(places), (netrc, partial(_from_netrc, reference)))

    problems = []
    for file, read in places:
        try:
            login = read(file.read_text("utf-8-sig"), str(file))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            problems.append(f"{file}: {error.strerror}")
        except UnicodeError:
            problems.append(f"{file} is not UTF-8 text")
        except _Unusable as error:
            problems.append(f"{file}: {error}")
        else:
            if login and reference.user in (None, login.user):
                return login, problems
    return None, problems


def _best_key(keys: list[str], reference: Reference) -> str | None:
    """Docker's keys are hosts or URLs. Podman's may go on with a namespace, and the longest wins."""
    matches = {}
    for key in keys:
        scheme, _, rest = key.rpartition("://")
        host, _, namespace = rest.partition("/")
        namespace = "" if scheme or namespace.strip("/") in ("v1", "v2") else namespace.strip("/")
        within = not namespace or f"{reference.repository}/".startswith(f"{namespace}/")
        if canonical_host(host) == reference.host and within:
            matches[key] = (len(namespace), not scheme)
    return max(matches, key=matches.__getitem__, default=None)


def _from_auth_file(reference: Reference, text: str, origin: str) -> Login | None:
    try:
        stored = msgspec.convert(json.loads(text.strip() or "{}"), _AuthFile)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise _Unusable(f"malformed JSON ({error})") from None
    helpers, auths = stored.cred_helpers or {}, stored.auths or {}
    key = _best_key(list(helpers), reference)
    helper = stored.creds_store if key is None else helpers[key]
    failure = None
    try:
        if helper and (login := _from_helper(helper, reference.host)):
            return login
    except _Unusable as error:
        failure = error
    key = _best_key([key for key, entry in auths.items() if entry != _Auth()], reference)
    if key is None:
        if failure:
            raise failure
        return None
    entry = auths[key]
    user, password = entry.username, entry.password
    if entry.auth:
        try:
            user, password = base64.b64decode(entry.auth + "==").decode().rstrip("\r\n\0").split(":", 1)
        except ValueError:
            raise _Unusable(f'the "auth" of {reference.host} is not USER:PASSWORD in base64') from None
    return Login(origin, user, password, entry.identitytoken, entry.registrytoken)


def _from_helper(name: str, host: str) -> Login | None:
    import subprocess

    program = f"docker-credential-{name}"
    server = _HUB_KEY if host == DOCKER_HUB else host
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
    except (OSError, ValueError):
        raise _Unusable(f"its helper {program} is not installed or cannot be run") from None
    except subprocess.TimeoutExpired:
        raise _Unusable(f"its helper {program} did not answer") from None
    if done.returncode:
        if b"credentials not found" in done.stdout + done.stderr:
            return None
        raise _Unusable(f"its helper {program} failed with status {done.returncode}")
    try:
        reply = msgspec.json.decode(done.stdout, type=_HelperReply)
    except (ValueError, msgspec.DecodeError):
        raise _Unusable(f"its helper {program} gave a malformed answer") from None
    if reply.username == "<token>":
        return Login(program, identity_token=reply.secret)
    return Login(program, reply.username, reply.secret) if reply.secret else None


def _from_netrc(reference: Reference, text: str, origin: str) -> Login | None:
    """enroot's netrc file. The standard module cannot read its $(commands), nor two logins for a host."""
    hosts = {re.sub(r":\d+$", "", reference.host), reference.host}
    if reference.host == DOCKER_HUB:
        hosts.add("auth.docker.io")
    words = iter(re.findall(r'\$\(.*\)|"[^"\n]*"|\S+', re.sub(r"(?m)^[ \t]*#.*", "", text)))
    entries: list[dict[str, str]] = []
    for word in words:
        if word in ("machine", "default"):
            entries.append({})
        if entries and word in ("machine", "login", "password"):
            entries[-1][word] = next(words, "").strip('"')
    for entry in entries:
        user, password = entry.get("login", ""), entry.get("password", "")
        if canonical_host(entry.get("machine", "")) in hosts and reference.user in (None, user):
            if password.startswith("$("):
                raise _Unusable("its password is a $(command), which imagelint does not run")
            return Login(origin, user, os.path.expandvars(password) if password[:1] == "$" else password)
    return None
