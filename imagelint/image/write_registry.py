"""Pushes an image to a registry, sending only the blobs that it lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from urllib.parse import urlencode

import httpx

from imagelint.image import outgoing, registry, transport
from imagelint.image.model import Image
from imagelint.image.outgoing import Part
from imagelint.image.reference import Reference
from imagelint.image.session import Session
from imagelint.image.transport import RegistryError, Transient
from imagelint.progress import SILENT, Progress


class Push:
    def __init__(self, image: Image, name: Reference, insecure: bool, progress: Progress) -> None:
        self._image = image
        self._name = name
        self._progress = progress
        neighbours = {self._mount_source(layer.content) for layer in image.layers} - {None}
        scopes = [
            f"repository:{name.repository}:pull,push",
            *(f"repository:{other}:pull" for other in neighbours),
        ]
        self._session = Session(name, insecure=insecure, scopes=scopes)

    def _mount_source(self, blob: object) -> str | None:
        """The other repository of this registry that holds the blob."""
        if isinstance(blob, registry.RegistryBlob):
            source = blob.session.reference
            if source.host == self._name.host and source.repository != self._name.repository:
                return source.repository
        return None

    def _ask(
        self,
        method: str,
        path: str,
        expected: Collection[int],
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
    ) -> httpx.Response:
        def attempt() -> httpx.Response:
            return self._expect(self._session.send(method, path, headers, content), expected)

        return self._session.transport.retrying(attempt, self._progress)

    def _expect(self, response: httpx.Response, expected: Collection[int]) -> httpx.Response:
        if response.status_code not in expected:
            raise self._session.refusal(response)
        transport.read_body(response)
        return response

    def tag_exists(self) -> bool:
        return (
            self._ask("HEAD", f"manifests/{self._name.tag}", (200, 404), registry.ACCEPT).status_code == 200
        )

    def send_blobs(self) -> outgoing.Outgoing:
        image = outgoing.Outgoing.of(self._image, allow_docker_types=True)
        distinct = {part.digest: part for part in (*image.layers, image.config)}.values()
        missing = [part for part in distinct if not self._is_there(part)]
        size = outgoing.total_size(missing)
        self._progress.say(
            f"Uploading {_in_units(size)} to {self._name.host}; "
            f"{len(distinct) - len(missing)} of {len(distinct)} blobs are already there."
        )
        self._progress.begin(f"Pushing {self._name.familiar}", size)
        for part, chunks in outgoing.read_each(missing, self._progress):
            self._upload(part, chunks)
        return image

    def send_manifest(self, image: outgoing.Outgoing) -> None:
        headers = {"Content-Type": image.media_type}
        self._ask("PUT", f"manifests/{self._name.tag}", (200, 201), headers, image.manifest)

    def _is_there(self, part: Part) -> bool:
        if self._ask("HEAD", f"blobs/{part.digest}", (200, 404)).status_code == 200:
            return True
        if source := self._mount_source(part.blob):
            query = urlencode({"mount": part.digest, "from": source})
            # Any answer but 201 leaves the ordinary upload.
            return self._ask("POST", f"blobs/uploads/?{query}", range(200, 500)).status_code == 201
        return False

    def _upload(self, part: Part, chunks: Iterator[bytes]) -> None:
        unread = [chunks]

        def attempt() -> None:
            opened = self._expect(self._session.send("POST", "blobs/uploads/"), (202,))
            if "Location" not in opened.headers:
                raise RegistryError("the registry did not say where to upload")
            url = transport.resolve(opened.url, opened.headers["Location"])
            # The query carries the upload's state, and must stay as it is spelled.
            query = b"&".join(filter(None, [url.query, urlencode({"digest": part.digest}).encode()]))
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(part.size)}
            body = unread.pop() if unread else part.read(SILENT)
            response = self._session.send("PUT", url.copy_with(query=query), headers, body)
            if response.status_code == 404:  # the registry has lost the upload
                raise Transient(transport.complaint(response))
            self._expect(response, (200, 201, 204))

        self._session.transport.retrying(attempt, self._progress)


def _in_units(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"
