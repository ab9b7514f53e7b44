"""Lists the tags of a repository in a registry."""

from __future__ import annotations

import re
from functools import partial

import httpx
import msgspec

from imagelint.errors import SourceError
from imagelint.image import documents, transport
from imagelint.image.reference import TAG, Reference, without_login
from imagelint.image.session import Session
from imagelint.image.sources import split_prefix
from imagelint.image.transport import RegistryError
from imagelint.progress import SILENT, Progress

MAX_TAGS = 100_000
MAX_PAGES = 10_000
# Where cosign, and registries without the referrers API, keep what is said about the image of that digest.
_ATTACHMENT = re.compile(r"sha(?:256|512)-[0-9a-f]{64}(?:\.\w+)*")


class _Page(msgspec.Struct):
    tags: list[str] | None


def tagged_sources(repository: str, *, insecure: bool = False, progress: Progress = SILENT) -> list[str]:
    """Return a source for each tag, in the registry's order, without signatures and attestations."""
    kind, name = split_prefix(repository)
    try:
        if kind not in (None, "registry"):
            raise SourceError("only a registry's tags can be listed")
        reference = Reference.parse(name)
        if reference.digest or name.endswith(f":{reference.tag}"):
            raise SourceError("--all-tags takes a repository, without a tag or digest")
        tags = _all_pages(Session(reference, insecure=insecure), progress)
        # The prefix keeps a local engine's image of the same name from standing in.
        sources = [f"registry:{name}:{tag}" for tag in tags if not _ATTACHMENT.fullmatch(tag)]
        if not sources:
            raise SourceError("the repository has no tagged image")
    except SourceError as error:
        raise SourceError(f"{without_login(repository)}: {error}") from None
    return sources


def _all_pages(session: Session, progress: Progress) -> list[str]:
    tags: dict[str, None] = {}
    seen: set[str] = set()
    # No page size is asked for: some registries cut the list to it and send no Link.
    place: str | httpx.URL | None = "tags/list"
    while place:
        if str(place) in seen or len(seen) == MAX_PAGES:
            raise RegistryError(f"the pages of its tags go in a circle, or are more than {MAX_PAGES:,}")
        seen.add(str(place))
        page, place = session.transport.retrying(partial(_page, session, place), progress)
        if wrong := [tag for tag in page if not TAG.fullmatch(tag)]:
            raise RegistryError(f"the registry lists {wrong[0][:200]!a}, which is not a tag")
        tags |= dict.fromkeys(page)
        if len(tags) > MAX_TAGS:
            raise RegistryError(f"it has more than the limit of {MAX_TAGS:,} tags")
    return list(tags)


def _page(session: Session, place: str | httpx.URL) -> tuple[list[str], httpx.URL | None]:
    """Return one page, and where the next is. The session sends its login to the registry alone."""
    response = session.send("GET", place, {"Accept": "application/json"})
    if response.status_code == 404:
        raise RegistryError(f"no such repository: {transport.complaint(response)}")
    if response.status_code != 200:
        raise session.refusal(response)
    what = "the list of tags"
    page = documents.shaped(documents.parse(transport.read_body(response), what), _Page, what)
    links = [link["url"] for link in response.links.values() if "next" in link.get("rel", "").lower().split()]
    return page.tags or [], transport.resolve(response.url, links[0]) if links else None
