"""Where each report of a run goes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from imagelint.cli.shared import F, option, show, wants_color
from imagelint.errors import DestinationError, suggest
from imagelint.options import Options

if TYPE_CHECKING:
    from imagelint.findings import Report

FORMATS = ("text", "json", "html", "sarif", "github", "gitlab", "junit", "markdown")
_CATEGORY = "imagelint.category"


class Output(NamedTuple):
    format: str
    file: Path | None


def _parse(_context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]) -> list[Output]:
    outputs = []
    for name, _, file in (item.partition("=") for item in items):
        if name.lower() not in FORMATS:
            raise click.BadParameter(f"unknown format {name!r}{suggest(name, FORMATS)}")
        path = Path(os.path.expanduser(file)) if file not in ("", "-") else None
        if path and not path.parent.is_dir():
            raise click.BadParameter(f"there is no directory {path.parent}")
        if path and path.is_dir():
            raise click.BadParameter(f"{path} is a directory")
        outputs.append(Output(name.lower(), path))
    # A job's log can take annotations along with the text.
    apart = [item for item in outputs if item != ("github", None) or ("text", None) not in outputs]
    if len({output.file and os.path.abspath(output.file) for output in apart}) < len(apart):
        raise click.BadParameter("two formats have the same destination; give each a file as FORMAT=FILE")
    return outputs if any(output.file is None for output in outputs) else [*outputs, Output("text", None)]


def format_option(command: F) -> F:
    formats = option(
        "--format",
        "outputs",
        multiple=True,
        metavar="FORMAT[=FILE]",
        split=re.compile(rf"(?i),|\s+(?=(?:{'|'.join(FORMATS)})(?:[=,\s]|$))").split,
        callback=_parse,
        shell_complete=lambda _c, _p, start: [name for name in FORMATS if name.startswith(start)],
        help=f"One of {', '.join(FORMATS)}. Repeat it for several.",
    )
    category = option(
        "--category",
        metavar="NAME",
        expose_value=False,
        callback=lambda context, _, name: context.meta.update({_CATEGORY: name}),
        help="Keeps this run's SARIF and GitLab results apart from another job's.",
    )
    return formats(category(command))


def write_reports(report: Report, outputs: Sequence[Output], options: Options) -> None:
    from imagelint.report.formats import render

    report.category = click.get_current_context().meta.get(_CATEGORY)
    for name, file in outputs:
        if file is None:
            show(render(name, report, color=wants_color()), options)
        else:
            write_whole(file, render(name, report))


def write_whole(path: Path, text: str) -> None:
    """Write a file whole or not at all. A device or pipe cannot be replaced, so it is written in place."""
    # click's atomic mode is no help: it puts the file in place even if writing failed.
    import shutil

    real = Path(os.path.realpath(path))
    draft = real.with_name(f".imagelint-{os.urandom(8).hex()}")
    data = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        with draft.open("xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(data)
        draft.replace(real)
    except OSError as error:
        raise DestinationError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
