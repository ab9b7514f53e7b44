"""The summary that ends the text for several images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from imagelint.findings import ImageReport, Severity
from imagelint.report.page import Page, counted

# Worst first, each with its colour.
_STANDINGS = {
    "not scanned": "red",
    "with errors": "red",
    "with warnings": "yellow",
    "partly unchecked": "yellow",
    "clean": "green",
}


def add_summary(page: Page, images: Sequence[ImageReport]) -> None:
    standings = [_standing(image) for image in images]
    page.gap()
    page.add(label="== summary")
    for wanted in list(_STANDINGS)[:-1]:
        for image, (standing, detail) in zip(images, standings, strict=True):
            if standing == wanted:
                page.add(detail, label=f"{image.source}:", color=_STANDINGS[standing], wrap=False)
    counts = Counter(standing for standing, _ in standings)
    present = [standing for standing in _STANDINGS if counts[standing]]
    parts = ", ".join(f"{counts[standing]:,} {standing}" for standing in present)
    page.add(f"{counted(len(images), 'image')}: {parts}", color=_STANDINGS[present[0]])


def _standing(image: ImageReport) -> tuple[str, str]:
    if image.error:
        return "not scanned", "not scanned"
    levels = [level for level in (Severity.ERROR, Severity.WARNING) if image.count(level)]
    parts = [counted(image.count(level), level) for level in levels]
    if image.unchecked:
        parts.append(f"{counted(len(image.unchecked), 'file')} unchecked")
    return f"with {levels[0]}s" if levels else "partly unchecked" if parts else "clean", ", ".join(parts)
