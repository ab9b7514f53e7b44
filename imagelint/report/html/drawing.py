"""Draws a finding's chains side by side, with the edge that breaks."""

from __future__ import annotations

from typing import NamedTuple
from xml.etree.ElementTree import Element

from imagelint.findings import FileRef, Finding, Link
from imagelint.report.html.markup import tag

_WIDTH, _HEIGHT = 390, 40  # of a box
_COLUMN, _ROW = 590, 64  # from one box to the next
_TOP = 26
_LETTERS = 51  # that fit in a box
_GAP_LETTERS = 27  # that fit between two columns


class _Place(NamedTuple):
    column: int
    row: int

    @property
    def x(self) -> int:
        return 2 + self.column * _COLUMN

    @property
    def y(self) -> int:
        return _TOP + self.row * _ROW


def draw(finding: Finding) -> Element | None:
    """The last chain is the one that fails. Where it ends in a file of the first, the two meet."""
    chains = [chain for chain in finding.chains if chain.links][-2:]
    if not chains:
        return None
    canvas = _Canvas({file.path: file for file in finding.files})
    failing, column = chains[-1].links, len(chains) - 1
    needer = next((row for row, link in enumerate(failing) if link.remark), len(failing) - 1)
    need, provider = failing[needer].remark, next(iter(failing[needer + 1 :]), None)
    first = chains[0].links if column else []
    meets = bool(first and provider and first[-1].path == provider.path)
    last_row = max(needer, len(first) - 1) if meets else needer

    for number, chain in enumerate(chains):
        canvas.heading(number, chain.title)
    if first:
        canvas.chain(0, first, last_row if meets else len(first) - 1, "culprit")
    canvas.chain(column, failing[: needer + 1], last_row, "" if need else "culprit")
    at = _Place(column, last_row)
    below, beside = _Place(column, last_row + 1), _Place(1 - column, last_row)
    if meets and provider:
        canvas.across(at, beside, "broken", *need.rsplit(" ", 1), f"\u2715 {provider.via}, {provider.remark}")
    elif need:
        canvas.down(at, below, f"{provider.via if provider else ''} \u2715 {need}".strip(), "broken")
        wanted = provider or Link(need.removeprefix("needs "), "", "nothing usable found")
        canvas.box(below, wanted, "culprit" if provider else "absent")

    rival = canvas.other_copy(provider.path) if provider else None
    if rival and meets:
        canvas.down(at, below, rival.part, "unused")
        canvas.box(below, Link(rival.path, ""), "unused")
    elif rival and not first:
        canvas.across(at, beside, "unused", rival.part)
        canvas.box(beside, Link(rival.path, ""), "unused")
    return canvas.finish()


def _fit(text: str, letters: int) -> str:
    half = max(letters - 1, 2) // 2
    return text if len(text) <= letters else f"{text[:half]}\u2026{text[-half:]}"


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".so")[0]


class _Canvas:
    def __init__(self, files: dict[str, FileRef]) -> None:
        self._files = files
        self._parts: list[Element] = []
        self._drawn: set[str] = set()
        self._width = self._height = 0

    def other_copy(self, path: str) -> FileRef | None:
        others = (file for other, file in self._files.items() if other not in self._drawn)
        return next((file for file in others if _stem(file.path) == _stem(path)), None)

    def heading(self, column: int, text: str) -> None:
        words = " ".join(word.rpartition("/")[2] for word in text.split(" "))
        self._parts.append(tag("text.heading", _fit(words, 56), x=_Place(column, 0).x, y=14))

    def chain(self, column: int, links: list[Link], last_row: int, last_style: str) -> None:
        places = [_Place(column, row) for row in (*range(len(links) - 1), last_row)]
        for number, (link, place) in enumerate(zip(links, places, strict=True)):
            if number:
                self.down(places[number - 1], place, link.via, "")
            style = last_style if link is links[-1] else ""
            self.box(place, link if style else Link(link.path, link.via), style)

    def box(self, place: _Place, link: Link, style: str) -> None:
        directory, _, name = link.path.rpartition("/")
        file = self._files.get(link.path)
        facts = [file.version, f"layer {file.layer.number}" if file.layer else None] if file else []
        side = _fit(", ".join(filter(None, facts)), 26)
        x, y = place.x, place.y
        self._parts.append(
            tag(
                f"g.box.{style or 'plain'}",
                tag("title", link.path, link.remark and f": {link.remark}"),
                tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6),
                tag("text.name", _fit(name, _LETTERS), x=x + 10, y=y + 17),
                tag(
                    "text.small", _fit(directory or link.remark, _LETTERS + 2 - len(side)), x=x + 10, y=y + 32
                ),
                tag("text.small.end", side, x=x + _WIDTH - 10, y=y + 32),
            )
        )
        self._drawn.add(link.path)
        self._width, self._height = max(self._width, x + _WIDTH + 2), max(self._height, y + _HEIGHT + 2)

    def down(self, start: _Place, end: _Place, label: str, style: str) -> None:
        x, top, bottom = start.x + 28, start.y + _HEIGHT, end.y
        text = tag("text", _fit(label, _LETTERS + 2), x=x + 12, y=(top + bottom) // 2 + 4)
        self._edge(style, f"M{x} {top}V{bottom}M{x - 4} {bottom - 7}l4 7l4 -7", label, text)

    def across(self, start: _Place, end: _Place, style: str, *lines: str) -> None:
        """The last of several lines goes below the arrow."""
        left, right, y = 2 + _WIDTH, 2 + _COLUMN, start.y + _HEIGHT // 2
        tail, tip, back = (right, left, 7) if end.column < start.column else (left, right, -7)
        offsets = {1: (-6,), 2: (-6, 16)}.get(len(lines), (-20, -6, 16))
        texts = [
            tag("text.middle", _fit(line, _GAP_LETTERS), x=(left + right) // 2, y=y + offset)
            for line, offset in zip(lines, offsets, strict=True)
        ]
        shape = f"M{tail} {y}H{tip}M{tip + back} {y - 4}L{tip} {y}L{tip + back} {y + 4}"
        self._edge(style, shape, " ".join(lines), *texts)

    def _edge(self, style: str, shape: str, title: str, *texts: Element) -> None:
        self._parts.append(
            tag(f"g.edge.{style or 'plain'}", tag("title", title), tag("path", d=shape), *texts)
        )

    def finish(self) -> Element:
        width, height = self._width, self._height
        size = {"viewBox": f"0 0 {width} {height}", "width": width, "height": height}
        return tag("figure", tag("svg", *self._parts, role="group", aria_label="Load chains", **size))
