"""Reads an image from a registry."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

import httpx

from imagelint.errors import LayerError, SourceError
from imagelint.image import digests, documents, streams, transport
from imagelint.image.documents import Descriptor
from imagelint.image.model import Blob, Image, Reader
from imagelint.image.platforms import Platform
from imagelint.image.reference import Reference
from imagelint.image.session import Session
from imagelint.image.transport import RegistryError, Transient
from imagelint.progress import Progress

ACCEPT = {"Accept": ", ".join(documents.MANIFEST_TYPES + documents.INDEX_TYPES)}

# A download may be cut this often, and once more for each _BYTES_PER_CUT of its size.
_FREE_CUTS = 100
_BYTES_PER_CUT = 8 << 20


@dataclass(frozen=True)
class RegistryBlob(Blob):
    session: Session
    digest: str
    size: int

    @contextmanager
    def open(self) -> Iterator[Reader]:
        chunks = self._download()
        try:
            yield streams.ChunkReader(chunks)
        finally:
            with suppress(ValueError):  # a thread that reads ahead is still in it, and drops it when done
                chunks.close()

    def _download(self) -> Generator[bytes]:
        """Yield each byte once, however often the connection breaks."""
        done = failures = 0
        try:
            for _ in range(_FREE_CUTS + self.size // _BYTES_PER_CUT):
                try:
                    with closing(self._read_from(done)) as chunks:
                        for chunk in chunks:
                            done += len(chunk)
                            failures = 0
                            yield chunk
                    return
                except Transient as error:
                    if done and done == self.size:
                        return
                    failures += 1
                    self.session.transport.pause(error, failures)
            raise RegistryError("the connection broke too often")
        except SourceError as error:
            raise LayerError(f"layer {self.digest} of {self.session.reference.familiar}: {error}") from None

    def _read_from(self, start: int) -> Generator[bytes]:
        headers = {"Range": f"bytes={start}-{self.size - 1}"} if start else {}
        with closing(self.session.send("GET", f"blobs/{self.digest}", headers)) as response:
            position = self._first_byte(response, start)
            try:
                for chunk in response.iter_raw():
                    position += len(chunk)
                    if position > self.size:
                        raise RegistryError(
                            f"it is longer than the {self.size} bytes that the manifest states"
                        )
                    if position > start:  # a server that ignores Range starts over
                        yield chunk[-(position - start) :]
            except httpx.HTTPError as error:
                raise transport.interrupted(response.url, error) from None
        if position < self.size:
            raise Transient(f"it is cut after {position} of {self.size} bytes")

    def _first_byte(self, response: httpx.Response, start: int) -> int:
        if response.status_code == 200:
            return 0
        if response.status_code == 206:
            stated = re.match(r"bytes[ =]([0-9]{1,20})-", response.headers.get("Content-Range", ""))
            if stated and int(stated[1]) <= start:
                return int(stated[1])
            raise Transient("the registry sent another range than was asked for")
        if response.status_code == 404:
            raise RegistryError("it is absent from the registry")
        if response.status_code == 416:
            raise RegistryError(f"it is cut after {start} of {self.size} bytes")
        raise self.session.refusal(response)


def origin_of(reference: Reference) -> str:
    """The same for every spelling of one tag."""
    return "registry:" + re.sub(r"^(127\.0\.0\.1|\[::1\])(?=[:/])", "localhost", reference.name)


def open_registry(
    source: str, reference: Reference, wanted: Platform | None, insecure: bool, progress: Progress
) -> Image:
    session = Session(reference, insecure=insecure)

    def download(path: str, absent: str) -> bytes:
        def attempt() -> bytes:
            response = session.send("GET", path, ACCEPT)
            if response.status_code == 404:
                raise RegistryError(f"{absent}: {transport.complaint(response)}")
            if response.status_code != 200:
                raise session.refusal(response)
            body = transport.read_body(response)
            claimed = response.headers.get("Docker-Content-Digest", "")
            # The digest of a schema 1 manifest leaves out its signatures; those are refused later.
            signed = "prettyjws" in response.headers.get("Content-Type", "")
            return digests.verified(body, claimed) if digests.is_digest(claimed) and not signed else body

        return session.transport.retrying(attempt, progress)

    top = download(f"manifests/{reference.digest or reference.tag}", "no such image")
    documents.parse(top, f"the answer of {reference.host}")
    root = Descriptor(reference.digest or digests.digest_of(top), len(top))

    def fetch(entry: Descriptor) -> bytes:
        if entry.digest == root.digest:
            return top
        kind = "blobs" if entry.media_type in (documents.OCI_CONFIG, documents.DOCKER_CONFIG) else "manifests"
        return download(f"{kind}/{entry.digest}", f"{entry.digest} is absent")

    image = documents.Resolver(fetch).image(
        source, [root], wanted, lambda layer: RegistryBlob(session, layer.digest, layer.size)
    )
    return replace(image, name=reference.familiar, origin=origin_of(reference))
