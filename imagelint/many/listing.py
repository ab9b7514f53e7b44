"""Reads a file that names one image on each line."""

from __future__ import annotations

import os
import re

import click

from imagelint.errors import ConfigError

MAX_BYTES = 16 << 20
_COMMENT = re.compile(r"(?:^|\s)#.*")  # enroot's HOST#NAME has no space before its mark


def listed_sources(file: str) -> list[str]:
    """`file` is "-" for standard input."""
    name = "standard input" if file == "-" else file
    try:
        with click.open_file(os.path.expanduser(file), encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{name}: not UTF-8 text; save it as UTF-8, with one image on each line")
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {MAX_BYTES >> 20} MB")
    sources = [source for line in text.splitlines() if (source := _COMMENT.sub("", line).strip())]
    if not sources:  # or a step that failed to make the list would pass as clean
        raise ConfigError(f"{name}: it names no image")
    return [os.path.expanduser(source) for source in sources]
