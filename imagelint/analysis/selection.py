"""Reads which plugins an environment and its settings files ask for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from imagelint.analysis.inventory import install_prefix
from imagelint.analysis.scenario import Scenario
from imagelint.globs import globs
from imagelint.policy.model import Selection
from imagelint.rootfs.tree import split


class Choice(NamedTuple):
    """One plugin that an opener is told to use."""

    names: tuple[str, ...]  # to try, in order
    variable: str | None  # None for the default
    value: str = ""


def beside(template: str, opener: str) -> str:
    return template.replace("$ORIGIN", split(opener)[0]).replace("$PREFIX", install_prefix(opener))


def substitute(template: str, env: Mapping[str, str]) -> list[str]:
    """Fill in a leading ${VARIABLE}, once for each entry of its colon-separated value."""
    match = re.match(r"\$\{(\w+)\}", template)
    if match is None:
        return [template]
    value = env.get(match[1], "").removeprefix("@")  # libfabric's mark for "keep this order"
    return [entry + template[match.end() :] for entry in value.split(":") if entry.startswith("/")]


def settings(selection: Selection, scenario: Scenario, opener: str) -> dict[str, str]:
    """Return the selection's variables. The environment beats the files, and an earlier file a later one."""
    values: dict[str, str] = {}
    # A file leaves out the prefix that sets a family of variables apart in the environment.
    prefix = next((glob[:-1] for glob in selection.variables if glob.endswith("*")), "")
    for template in reversed(selection.settings_files):
        for path in substitute(beside(template, opener), scenario.env):
            for line in (scenario.tree.text(path) or "").splitlines():
                key, equals, value = line.partition("=")
                if equals and not key.lstrip().startswith("#"):
                    values[prefix + key.strip().removeprefix(prefix)] = value.strip()
    matcher = globs(selection.variables)
    return {key: value for key, value in {**values, **scenario.env}.items() if value and matcher.matches(key)}


def choices(
    selection: Selection, scenario: Scenario, opener: str = "/", release: str | None = None
) -> Iterator[Choice]:
    chosen = settings(selection, scenario, opener)
    naming = next((item.names for item in selection.names_in if release and item.covers(release)), None)
    if not chosen and selection.default:
        yield Choice(selection.default, None)
    off = {word.lower() for word in selection.off}
    for variable, values in chosen.items():
        if values.startswith("^"):  # a list of what to leave out
            continue
        key = next((variable[len(glob) - 1 :] for glob in selection.variables if glob.endswith("*")), "")
        for value in filter(None, map(str.strip, re.split("[,;]", values))):
            if value.lower() in off:
                continue
            is_file = "/" in value or value.endswith(".so")
            templates = naming or (("{value}",) if is_file else selection.names)
            names = (template.replace("{key}", key).replace("{value}", value) for template in templates)
            yield Choice(tuple(names), variable, value)
