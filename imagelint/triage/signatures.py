"""Loads signatures, and matches one against a line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from imagelint.errors import ConfigError, suggest
from imagelint.policy.load import BUILT_IN, load_policy
from imagelint.policy.model import PLACEHOLDER, Signature


class Match(NamedTuple):
    start: int
    end: int
    groups: dict[str, str]


def load_signatures(policies: Iterable[str | os.PathLike[str]] = ()) -> list[Signature]:
    """Return the signatures in the order that they are tried: the user's new ones, then the built-in ones."""
    built_in = {
        item.name: item for item in load_policy(sorted((BUILT_IN / "triage").glob("*.toml"))).signatures
    }
    policy = load_policy(policies)
    own = {item.name: item for item in policy.signatures}
    merged = {name: item for name, item in own.items() if name not in built_in} | built_in | own
    systems = [system.name for system in policy.plugins]
    for item in merged.values():
        others = (*item.needs, *item.unless, *item.confirmed_by, *item.remarks)
        for names, known in ((others, list(merged)), (filter(None, [item.plugins]), systems)):
            if unknown := next((name for name in names if name not in known), None):
                raise ConfigError(f"signature {item.name!r}: {unknown!r} is unknown{suggest(unknown, known)}")
    return list(merged.values())


def match(signature: Signature, line: str) -> Match | None:
    literal = next((text for text in signature.contains if text in line), None)
    if literal is None and signature.contains:
        return None
    if literal is not None and not signature.pattern:
        return Match(start := line.index(literal), start + len(literal), {})
    found = re.search(signature.pattern, line)
    return found and Match(*found.span(), {key: text for key, text in found.groupdict().items() if text})


def fill(template: str, groups: Mapping[str, str]) -> str:
    return re.sub(PLACEHOLDER, lambda found: groups.get(found[1]) or found[2] or "?", template)
