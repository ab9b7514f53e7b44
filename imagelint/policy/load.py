"""Finds policy files, and merges them into one policy."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from imagelint.errors import ConfigError, suggest
from imagelint.policy.model import Policy
from imagelint.tomlfile import convert, read_toml

_PACKAGE = Path(__file__).parent.parent
# A wheel has the policies inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE / "policies" if (_PACKAGE / "policies").is_dir() else _PACKAGE.parent / "policies"

_TABLES = [name for name in Policy.__struct_fields__ if name not in ("format", "description")]


def target_names() -> list[str]:
    return sorted(path.stem for path in (BUILT_IN / "targets").glob("*.toml"))


def load_policy(extra: Iterable[str | os.PathLike[str]] = ()) -> Policy:
    """Merge the built-in policies with targets and files. A later table replaces one of the same name."""
    files = [*_built_in(), *((path, _read(path)) for path in map(_locate, extra))]
    tables: dict[str, Any] = {
        key: tuple({table.name: table for _, policy in files for table in getattr(policy, key)}.values())
        for key in _TABLES
    }
    merged = Policy(**tables)
    for path, policy in files:
        _check_references(path, policy, merged)
    return merged


@cache
def _built_in() -> list[tuple[Path, Policy]]:
    return [(path, _read(path)) for path in sorted(BUILT_IN.glob("*.toml"))]


def _read(path: Path) -> Policy:
    document = read_toml(path)
    if not document:  # or a failed export would demand nothing, and pass
        raise ConfigError(f"{path}: it defines nothing; expected one of {', '.join(_TABLES)}")
    return convert(document, Policy, path)


def _locate(name: str | os.PathLike[str]) -> Path:
    text = os.fspath(name)
    if text.lower() in target_names():
        return BUILT_IN / "targets" / f"{text.lower()}.toml"
    if os.path.exists(text) or text.lower().endswith(".toml") or os.path.dirname(text):
        return Path(text)
    raise ConfigError(f"no policy or file named {text!r}{suggest(text, target_names())}")


def _check_references(path: Path, policy: Policy, merged: Policy) -> None:
    def check(place: str, names: Iterable[str], key: str) -> None:
        known = [table.name for table in getattr(merged, key)]
        for name in names:
            if name not in known:
                raise ConfigError(f"{path}: {place}: {name!r} is not among the {key}{suggest(name, known)}")

    for number, target in enumerate(policy.targets):
        check(f"targets[{number}].fabrics", target.fabrics, "fabrics")
        check(f"targets[{number}].runtimes", target.runtimes, "runtimes")
    for number, fabric in enumerate(policy.fabrics):
        check(f"fabrics[{number}].hops", (hop.plugins for hop in fabric.hops if hop.plugins), "plugins")
