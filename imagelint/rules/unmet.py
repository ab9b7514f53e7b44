"""Explains a version or symbol that the only reachable copy of a library lacks."""

from __future__ import annotations

import re

from imagelint.loader.model import Loaded
from imagelint.policy.model import release_key
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Key, Problem
from imagelint.rules.remedies import Prefer
from imagelint.rules.wording import wanted, where_to_get
from imagelint.text import decode


def unmet_need(case: Diagnosis) -> Problem:
    requester = case.failure.requester
    needer = requester.path if requester else case.load.subject.path
    if case.provider is None:
        keys: list[Key] = [("consumer", needer), ("symbol", *map(decode, case.failure.symbols[:1]))]
        # A library with versions would have given the symbol one, so it was to come from one without.
        linked = requester.dependencies.values() if requester else ()
        suspects = sorted(item.path for item in linked if item.elf and not item.elf.defined_versions)
        if len(suspects) == 1 and not case.load.state.process.is_musl:
            keys.append(("provider", suspects[0]))
        return Problem(
            tuple(keys),
            f"{case.fails}: {case.needer} needs {wanted(case)}, which nothing in the process defines",
            {needer: "needs it"},
            advice=f"rebuild {needer} against the libraries in this image",
        )
    name, provider = case.provider
    facts = [_newest_of_kind(provider, case.failure.version)] if not case.failure.symbols else []
    elsewhere = [
        copy.path for copy in case.copies(name) if copy.path != provider.path and case.serves(copy, name)
    ]
    facts += [f"{elsewhere[0]} has it, but is on no search path"] if elsewhere else []
    source = where_to_get(case, name)
    return Problem(
        (("provider", provider.path),),
        f"{case.fails}: {case.needer} needs {wanted(case)}, which {provider.path} lacks",
        {provider.path: "lacks it", needer: "needs it"},
        why="; ".join(filter(None, facts)),
        settings=case.settings_behind(provider),
        remedies=tuple(Prefer(path, provider.path) for path in elsewhere[:3]),
        advice=f"install a matching release of {source or name}, or rebuild {needer} in this image",
    )


def _newest_of_kind(provider: Loaded, version: str | None) -> str:
    def kind(name: str) -> str:
        return re.split(r"\d[\d.]*$", name)[0]

    defined = provider.elf.defined_versions[1:] if provider.elf and version else ()
    alike = [name for name in defined if kind(name) == kind(version or "")]
    return f"the newest that it has is {max(alike, key=release_key)}" if alike else ""
