"""HTTP for registries: where requests may go, redirects, stalls and retries."""

from __future__ import annotations

import ipaddress
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import TypeVar

import httpx

from imagelint.errors import SourceError
from imagelint.image import documents
from imagelint.progress import SILENT, Progress
from imagelint.text import printable
from imagelint.version import __version__

MAX_REDIRECTS = 10
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)

T = TypeVar("T")


@dataclass(frozen=True)
class Patience:
    stall_seconds: float = 30  # of silence; a transfer that moves never times out
    attempts: int = 6  # in a row without progress
    first_pause: float = 0.25  # doubles each time
    longest_pause: float = 120  # that a Retry-After may ask for


PATIENCE = Patience()


class RegistryError(SourceError):
    """A registry refused or failed."""


class Transient(RegistryError):
    """A failure that may pass."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unreachable(Transient):
    """No connection came about."""

    def __init__(self, url: httpx.URL, reason: str) -> None:
        super().__init__(f"cannot reach {place(url)}: {_connection_advice(reason)}")
        self.url = url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def place(url: httpx.URL) -> str:
    """What a message may show of a URL. The rest can hold a signature."""
    return url.netloc.decode()


def resolve(base: httpx.URL, location: str) -> httpx.URL:
    try:
        return base.join(location)
    except (httpx.InvalidURL, ValueError):
        raise RegistryError(f"{place(base)} answered with a malformed URL") from None


@cache
def _client(process: int, loopback: bool, verify: bool) -> httpx.Client:
    """One pool for each process, because a forked worker must not share its parent's connections."""
    try:
        return httpx.Client(trust_env=not loopback, verify=verify, limits=httpx.Limits(max_connections=None))
    except OSError as error:
        raise RegistryError(f"the certificates in SSL_CERT_FILE cannot be loaded: {error}") from None
    except (ImportError, ValueError, httpx.InvalidURL):
        raise RegistryError(
            "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY is malformed, "
            "or names a SOCKS proxy, which needs `pip install httpx[socks]`"
        ) from None


@dataclass(frozen=True)
class Transport:
    local: bool  # the registry is on loopback
    insecure: bool
    patience: Patience

    def send(
        self,
        method: str,
        url: httpx.URL,
        *,
        headers: Mapping[str, str] | None = None,
        authorization: str | None = None,
        content: bytes | Iterable[bytes] | None = None,
    ) -> httpx.Response:
        """Make one attempt, following redirects. The caller closes the response.

        The authorization and the content go to the origin of `url` and nowhere else.
        """
        first = url
        for _ in range(MAX_REDIRECTS):
            sent = {
                "User-Agent": f"imagelint/{__version__}",
                "Accept-Encoding": "identity",
                **(headers or {}),
            }
            if authorization and same_origin(url, first):
                sent["Authorization"] = authorization
            response = self._send(httpx.Request(method, url, headers=sent, content=content))
            if response.status_code in _TRANSIENT_STATUSES:
                raise Transient(complaint(response), _retry_after(response))
            if not response.has_redirect_location:
                return response
            response.close()
            url = resolve(url, response.headers["Location"])
            if content is not None and not (isinstance(content, bytes) and same_origin(url, first)):
                raise RegistryError(f"{place(first)} redirected a {method} request to {place(url)}")
        raise RegistryError(f"{place(first)} redirected more than {MAX_REDIRECTS} times")

    def _send(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        loopback = is_loopback(url.host)
        if url.scheme not in ("http", "https") or not url.host:
            raise RegistryError("the registry pointed to an address that is not HTTP")
        if loopback and not self.local:
            raise RegistryError(f"the registry pointed to {place(url)}, which is this machine")
        if url.scheme == "http" and not (loopback or self.insecure):
            raise RegistryError(
                f"the registry pointed to {place(url)} over plain HTTP, which needs --insecure"
            )
        stall = self.patience.stall_seconds
        # A registry may be silent for long while it stores a large upload.
        timeout = httpx.Timeout(
            stall, connect=stall / 2, read=stall * 20 if request.method == "PUT" else stall
        )
        request.extensions["timeout"] = timeout.as_dict()
        client = _client(os.getpid(), loopback, not (loopback or self.insecure))
        try:
            return client.send(request, stream=True)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(url, str(error)) from None
        except httpx.HTTPError as error:
            raise interrupted(url, error) from None
        except (httpx.InvalidURL, UnicodeError):
            raise RegistryError(f"{place(url)} answered with a malformed URL") from None

    def pause(self, error: Transient, failures: int, progress: Progress = SILENT) -> None:
        """Wait after so many failures in a row, or give up."""
        if failures >= self.patience.attempts:
            raise RegistryError(f"{error}; gave up after {failures} attempts") from None
        if error.retry_after > self.patience.longest_pause:
            raise RegistryError(f"{error}; it asks to wait {error.retry_after:.0f} seconds") from None
        seconds = max(error.retry_after, self.patience.first_pause * 2 ** (failures - 1))
        if seconds >= 2:
            progress.say(f"{error}; trying again in {seconds:.0f} seconds")
        time.sleep(seconds)

    def retrying(self, attempt: Callable[[], T], progress: Progress = SILENT) -> T:
        failures = 0
        while True:
            try:
                return attempt()
            except Transient as error:
                failures += 1
                self.pause(error, failures, progress)


def _connection_advice(reason: str) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return f"its certificate is not trusted; name your authority's file in SSL_CERT_FILE ({reason})"
    if "WRONG_VERSION_NUMBER" in reason or "record layer failure" in reason:
        return "it does not speak HTTPS, and plain HTTP needs --insecure"
    return reason or "no answer"


def interrupted(url: httpx.URL, error: httpx.HTTPError) -> Transient:
    # The text of a protocol error can quote a header, so it is left out.
    what = "stalled" if isinstance(error, httpx.TimeoutException) else "broke"
    return Transient(f"the connection to {place(url)} {what}")


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else float(int(value))
    except (ValueError, OverflowError):
        return 0


def read_body(response: httpx.Response) -> bytes:
    """Read a small document, and close the response."""
    body = bytearray()
    try:
        for chunk in response.iter_bytes():
            body += chunk
            documents.refuse_oversized(len(body), f"a document from {place(response.url)}")
    except httpx.HTTPError as error:
        raise interrupted(response.url, error) from None
    finally:
        response.close()
    return bytes(body)


def complaint(response: httpx.Response) -> str:
    """Describe an unwanted answer, and close it."""
    try:
        detail = str(json.loads(read_body(response))["errors"][0]["message"])
    except (SourceError, ValueError, LookupError, TypeError, RecursionError):
        detail = ""
    if response.status_code == 401 or "Authorization" in detail:
        detail = ""  # it adds nothing, and may repeat what we sent
    if secret := response.request.headers.get("Authorization", "").partition(" ")[2]:
        detail = detail.replace(secret, "...")
    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    return printable(f"{place(response.url)} answered {status}" + (f" ({detail[:300]})" if detail else ""))
