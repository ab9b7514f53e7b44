"""An authenticated conversation with one repository of a registry."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlencode

import httpx

from imagelint.image import transport
from imagelint.image.credentials import Login, find_login
from imagelint.image.reference import DOCKER_HUB, Reference
from imagelint.image.transport import RegistryError, Transient, Transport, Unreachable, place

_SHORTEST_TOKEN_SECONDS = 60  # as the token protocol says
_PARAMETER = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_TOKEN = re.compile("[!-~]+")


def parse_challenges(header: str) -> dict[str, dict[str, str]]:
    """Read WWW-Authenticate as {scheme: parameters}."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for match in _PARAMETER.finditer(header):
        name, quoted, bare = match.groups()
        if quoted is None and bare is None:
            parameters = challenges.setdefault(name.lower(), {})
        else:
            parameters.setdefault(name.lower(), bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted))
    return challenges


class Session:
    """Picklable, with its login, so that a worker can renew the token by itself."""

    def __init__(self, reference: Reference, *, insecure: bool, scopes: Sequence[str] = ()) -> None:
        self.reference = reference
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        try:
            self._base = f"https://{host}/v2/{reference.repository}/"
            local = transport.is_loopback(httpx.URL(self._base).host)
        except httpx.InvalidURL:
            raise RegistryError(f"{host} is not a valid address") from None
        self.transport = Transport(local, insecure, transport.PATIENCE)
        # Our own scopes, not the offered ones: nvcr.io offers "push" to those who may only pull.
        self._scopes = list(scopes or [f"repository:{reference.repository}:pull"])
        self._reached = False
        self._challenge: tuple[str, dict[str, str]] | None = None
        self._login: Login | None = None
        self._login_problems: list[str] = []
        self._authorization: str | None = None
        self._expires = float("inf")

    def anew(self) -> Session:
        """Return a session without login or token, which looks for a login wherever it is first used."""
        return Session(self.reference, insecure=self.transport.insecure, scopes=self._scopes)

    def __repr__(self) -> str:
        return f"Session({self.reference.name!r})"

    def send(
        self,
        method: str,
        path: str | httpx.URL,
        headers: Mapping[str, str] | None = None,
        content: bytes | Iterable[bytes] | None = None,
    ) -> httpx.Response:
        """Make one attempt, logging in as needed. `path` is a URL or lies below /v2/REPOSITORY/."""
        if time.time() > self._expires:
            self._authorize()
        response = self._send(method, path, headers, content)
        if response.status_code == 401 and self._is_ours(response.url):
            if self._challenge is None:
                # Only the first counts: nvcr.io meets an expired token with a realm that cannot renew it.
                self._accept_challenge(response)
            response.close()
            self._authorize()
            if not isinstance(content, bytes | None):
                raise Transient(f"the token for {self.reference.host} expired during an upload")
            response = self._send(method, path, headers, content)
        if response.status_code in (401, 403) and not self._is_ours(response.url):
            raise Transient(transport.complaint(response))  # a signed URL has expired; ask for another
        return response

    def refusal(self, response: httpx.Response) -> RegistryError:
        """The error for an answer that the caller cannot use."""
        message = transport.complaint(response)
        if response.status_code not in (401, 403):
            return RegistryError(message)
        if self._login:
            advice = f"the login from {self._login.origin} was refused, has no access, or the name is wrong"
        else:
            advice = f"the name is wrong, or it needs a login: run `docker login {self.reference.host}`"
        return RegistryError("; ".join([f"{message}: {advice}", *self._login_problems]))

    def _is_ours(self, url: httpx.URL) -> bool:
        return transport.same_origin(url, httpx.URL(self._base))

    def _send(
        self,
        method: str,
        path: str | httpx.URL,
        headers: Mapping[str, str] | None,
        content: bytes | Iterable[bytes] | None,
    ) -> httpx.Response:
        url = httpx.URL(self._base + path) if isinstance(path, str) else path
        authorization = self._authorization if self._is_ours(url) else None
        try:
            response = self.transport.send(
                method, url, headers=headers, authorization=authorization, content=content
            )
        except Unreachable as error:
            if self._reached or error.url != url:
                self._reached = True
                raise
            if url.scheme == "https" and (self.transport.local or self.transport.insecure):
                self._base = self._base.replace("https", "http", 1)
                return self._send(method, path, headers, content)
            raise RegistryError(
                str(error)
            ) from None  # most likely a wrong name, so do not keep the user waiting
        except Transient:
            self._reached = True
            raise
        self._reached = True
        return response

    def _accept_challenge(self, response: httpx.Response) -> None:
        challenges = parse_challenges(response.headers.get("WWW-Authenticate", ""))
        if challenges.get("bearer", {}).get("realm"):
            self._challenge = "bearer", challenges["bearer"]
        elif "basic" in challenges:
            self._challenge = "basic", {}
        else:
            raise RegistryError(f"{transport.complaint(response)}, and offers neither Basic nor Bearer login")
        self._login, self._login_problems = find_login(self.reference)

    def _authorize(self) -> None:
        assert self._challenge
        scheme, parameters = self._challenge
        if scheme == "basic":
            self._authorization = self._login.basic if self._login else None
            return
        if self._login and self._login.registry_token:
            token, seconds = self._login.registry_token, float("inf")
        else:
            token, seconds = self._fetch_token(parameters)
        if not _TOKEN.fullmatch(token):
            raise RegistryError(f"the token for {self.reference.host} is empty or malformed")
        self._authorization, self._expires = f"Bearer {token}", time.time() + seconds * 0.9

    def _fetch_token(self, challenge: dict[str, str]) -> tuple[str, float]:
        realm = transport.resolve(httpx.URL(self._base), challenge["realm"])
        if self._login and realm.scheme != "https" and not transport.is_loopback(realm.host):
            self._login_problems.append(
                f"the login from {self._login.origin} was withheld, because {place(realm)} uses plain HTTP"
            )
            self._login = None
        service = {"service": challenge["service"]} if challenge.get("service") else {}
        if self._login and self._login.identity_token:
            form = service | {
                "grant_type": "refresh_token",
                "refresh_token": self._login.identity_token,
                "client_id": "imagelint",
                "scope": " ".join(self._scopes),
            }
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            response = self.transport.send("POST", realm, headers=headers, content=urlencode(form).encode())
        else:
            url = realm.copy_merge_params({**service, "scope": self._scopes})
            response = self.transport.send(
                "GET", url, authorization=self._login.basic if self._login else None
            )
        if response.status_code != 200:
            if response.status_code == 400 and self._login:
                response.status_code = 401  # how OAuth refuses a login
            raise self.refusal(response)
        try:
            reply = json.loads(transport.read_body(response))
            seconds = max(float(reply.get("expires_in") or 0), _SHORTEST_TOKEN_SECONDS)
            return str(reply.get("token") or reply["access_token"]), seconds
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError, RecursionError):
            raise RegistryError(f"{place(realm)} answered without a token") from None
