"""Progress on standard error: a bar at a terminal, an occasional line in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from imagelint.progress import Progress
from imagelint.text import printable

if TYPE_CHECKING:
    import rich.progress

_BAR_AFTER = 0.5  # seconds; quick work shows nothing, and does not pay for importing rich
_FIRST_LINE_AFTER = 2.0
_LINE_EVERY = 10.0


class _Messages(Progress):
    def say(self, message: str) -> None:
        click.echo(printable(message), err=True)


class _Shown(_Messages):
    """Draws only when it is told something. A thread of its own would make forking workers unsafe."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (_BAR_AFTER if self._is_terminal else _FIRST_LINE_AFTER)
        self._label, self._done, self._total = "", 0, 0
        self._bar: rich.progress.Progress | None = None
        self._lock = threading.RLock()

    def begin(self, label: str, total_bytes: int | None = None) -> None:
        self.end()
        self._label, self._done, self._total = printable(label), 0, total_bytes or 0
        self.advance(0)

    def advance(self, byte_count: int) -> None:
        with self._lock:
            self._done += byte_count
            if (now := time.monotonic()) >= self._due:
                self._due = now + (0.1 if self._is_terminal else _LINE_EVERY)
                self._draw()

    def say(self, message: str) -> None:
        self.end()
        super().say(message)

    def end(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
                self._bar, self._due = None, 0

    def _draw(self) -> None:
        total = f" of {self._total / 1e6:,.0f}" if self._total else ""
        amount = f"{self._done / 1e6:,.0f}{total} MB" if self._done else ""
        if not self._is_terminal:
            click.echo(": ".join(filter(None, (self._label, amount))), err=True)
            return
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                *((progress.BarColumn(), progress.TimeRemainingColumn()) if self._total else ()),
                progress.TextColumn("{task.fields[amount]}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(self._label, total=self._total or None, amount=amount)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self._done, amount=amount, refresh=True)


@contextmanager
def terminal_progress(quiet: bool) -> Iterator[Progress]:
    progress = _Messages() if quiet else _Shown()
    try:
        yield progress
    finally:
        progress.end()
