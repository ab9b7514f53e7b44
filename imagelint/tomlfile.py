"""Reads a TOML file that a user wrote into typed records, with errors that say how to mend it."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from imagelint.errors import ConfigError, suggest

T = TypeVar("T")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def convert(document: dict[str, Any], record: type[T], path: Path) -> T:
    try:
        return msgspec.convert(document, record)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.strip("`.")
        expected = _type_at(record, place)
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            keys = [field.encode_name for field in getattr(expected, "fields", ())]
            problem = f"unknown key {unknown[1]!r}{suggest(unknown[1], keys)}"
        elif values := getattr(expected, "values", None):
            problem += f"; expected one of {', '.join(map(repr, values))}"
        elif type(expected).__name__ == "DateType":
            problem = "expected a day, written as YYYY-MM-DD"
        raise ConfigError(f"{path}: {place or 'top level'}: {problem}") from None


def _type_at(record: type, place: str) -> object:
    """Find the type that belongs at a place such as "plugins[0].selection"."""
    from msgspec import inspect

    def present(kind: inspect.Type) -> inspect.Type:
        return kind.types[0] if isinstance(kind, inspect.UnionType) else kind

    kind = inspect.type_info(record)
    for step in re.findall(r"\[[^]]*\]|[^.[]+", place):
        if isinstance(kind, inspect.StructType):
            kind = next((field.type for field in kind.fields if field.encode_name == step), kind)
        elif isinstance(kind, inspect.CollectionType):
            kind = kind.item_type
        elif isinstance(kind, inspect.DictType):
            kind = kind.value_type
        kind = present(kind)
    return kind
