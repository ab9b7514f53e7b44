"""Image names, such as example.org/team/app:1, in Docker's and enroot's spelling."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from imagelint.errors import SourceError
from imagelint.image import digests

DOCKER_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")

_HOST = re.compile(r"(?:[a-z0-9][a-z0-9-]*(?:\.[a-z0-9][a-z0-9-]*)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_PATH = re.compile(r"[a-z0-9]+(?:(?:[./_]|__|-+)[a-z0-9]+)*")
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
# Everything up to the last "@" that does not start a digest.
_USER = re.compile(r"((?:[a-z-]+://|registry:|docker:|podman:)?)(.*)@(?!sha\d+:|\d+$)(.*)", re.DOTALL)


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in _HUB_ALIASES else host.lower()


def without_login(text: str) -> str:
    """Drop USER[:PASSWORD]@ from a name, so that it can be shown."""
    match = _USER.fullmatch(text)
    return match[1] + match[3] if match else text


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag: str | None = None
    digest: str | None = None
    user: str | None = None  # enroot's USER@, which chooses among stored logins
    enroot: bool = field(default=False, compare=False)  # spelled HOST#NAME

    @classmethod
    def parse(cls, text: str) -> Reference:
        user = None
        if login := _USER.fullmatch(text):
            user, text = login[2], login[3]
            if ":" in user:
                raise SourceError("an image name cannot hold a password; log in with `docker login` instead")
        name, at, digest = text.partition("@")
        host, mark, path = name.partition("#")
        if not mark:
            host, slash, path = name.partition("/")
            if not (slash and (host == "localhost" or re.search("[.:A-Z]", host))):
                host, path = DOCKER_HUB, name
        path, colon, tag = path.partition(":")
        host = canonical_host(host)
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"

        problem = None
        if len(name) > 512:
            problem = "it is too long"
        elif not (address := _HOST.fullmatch(host)) or int(address[1] or 0) > 65535:
            problem = "the registry's host or port is malformed"
        elif not _PATH.fullmatch(path):
            problem = "a repository is lowercase letters and digits, joined by . _ - or /"
        elif colon and not TAG.fullmatch(tag):
            problem = "a tag is up to 128 letters, digits and . _ -"
        elif at and not digests.is_digest(digest):
            problem = "a digest is sha256: and 64 hexadecimal digits"
        if problem:
            raise SourceError(f"{text[:200]!a} is not an image name: {problem}")
        return cls(host, path, tag or (None if digest else "latest"), digest or None, user, bool(mark))

    @property
    def name(self) -> str:
        """The full name without a digest, unless that is all there is."""
        # Without its port, the HOST of enroot's HOST#NAME could be read as a user of Docker Hub.
        host = self.host if self.host == "localhost" or re.search("[.:]", self.host) else f"{self.host}:443"
        return f"{host}/{self.repository}" + (f":{self.tag}" if self.tag else f"@{self.digest}")

    @property
    def familiar(self) -> str:
        """The name as Docker shows it."""
        # Docker Hub stays in the name where what follows would be read as a host.
        return re.sub(r"^docker\.io/(?!localhost/|[^/]*\.[^/]*/)(library/(?=[^/]*$))?", "", self.name)


def parse_if_valid(text: str | None) -> Reference | None:
    try:
        return Reference.parse(text) if text else None
    except SourceError:
        return None
