"""Content digests, such as "sha256:" and 64 hexadecimal digits."""

import hashlib
import re

from imagelint.errors import SourceError

_DIGEST = re.compile("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


def is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def checked(text: str) -> str:
    """Return a digest that is safe to put in a path or URL."""
    if not is_digest(text):
        raise SourceError(f"{text[:140]!a} is not a sha256 or sha512 digest")
    return text


def digest_of(data: bytes, like: str = "sha256:") -> str:
    """Hash `data` with the algorithm of the digest `like`."""
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def verified(data: bytes, digest: str) -> bytes:
    actual = digest_of(data, digest)
    if actual != digest:
        raise SourceError(f"{digest} is cut or altered: its content hashes to {actual}")
    return data


def blob_path(digest: str) -> str:
    """Where an OCI layout keeps a blob."""
    return "blobs/" + checked(digest).replace(":", "/")
