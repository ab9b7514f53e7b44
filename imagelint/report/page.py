"""Lays out terminal text. Everything that goes in is made printable, so an image's text stays text."""

from __future__ import annotations

import shutil
import textwrap

import click

from imagelint.text import printable

BRANCH = "└─"
_WIDEST = 120


class Page:
    def __init__(self, *, color: bool = False, width: int | None = None) -> None:
        self._color = color
        self._width = width or min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
        self._lines: list[str] = []

    def add(
        self,
        text: str = "",
        *,
        label: str = "",
        indent: int = 0,
        hang: int | None = None,
        color: str | None = None,
        wrap: bool = True,
    ) -> None:
        """Add a paragraph. The label, or else all of it, is emphasised. Paths are never broken."""
        start = " " * indent
        label, text = printable(label), printable(text)
        whole = f"{label} {text}".strip() if label else text
        lines = textwrap.wrap(
            whole.replace(f"{BRANCH} ", f"{BRANCH}\0", 1),  # a branch stays with its path
            self._width if wrap else 1 << 30,
            initial_indent=start,
            subsequent_indent=start + " " * (2 if hang is None else hang),
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
        lines = [_not_a_command(line.replace("\0", " ")) for line in lines]
        if self._color and label:
            lines[0] = lines[0].replace(label, click.style(label, fg=color, bold=True), 1)
        elif self._color and color:
            lines = [click.style(line, fg=color) for line in lines]
        self._lines += lines

    def add_verbatim(self, line: str) -> None:
        """Add a line that is meant to be copied."""
        self._lines.append(_not_a_command(f"    {printable(line)}"))

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip("\n") + "\n"


def _not_a_command(line: str) -> str:
    """GitHub's runner obeys a line that starts with "::", however far it is indented."""
    return line.replace("::", "\\x3a:", 1) if line.lstrip().startswith("::") else line


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
