"""One process can get two instances of a library that must be unique.

libibverbs, libfabric, NCCL, MPI and LLVM's OpenMP runtime keep process-wide state. A wheel that vendors
one under a hashed soname, or a `dlopen` by path or by an unversioned name, maps a second instance beside
the first. Both load, and then devices go missing, handles are not recognised, or the process aborts.

To fix it, use one copy: build the wheel against the system's library, or point the path at the same file.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations, islice

from imagelint.analysis.analyze import Analysis, is_in_use
from imagelint.analysis.loads import Host, Load
from imagelint.analysis.state import State
from imagelint.rules.problem import Problem, name_of, two_installs
from imagelint.rules.remedies import Prefer
from imagelint.rules.wording import subject_name

_STEM = re.compile(r"(.+?)(?:-[0-9a-f]{6,8})*\.so(?:\.|$)")
_MOST_PAIRS = 50


def check(analysis: Analysis) -> Iterator[Problem]:
    for family in analysis.policy.families:
        found = analysis.inventory.find_objects(tuple(f"{stem}*.so*" for stem in family.unique))
        paths = {
            node.path
            for node in found
            if (match := _STEM.match(name_of(node.path))) and match[1] in family.unique
        }
        for host in analysis.main.hosts if len(paths) > 1 else ():
            for state, loads in _meetings(host, paths):
                one, other, *_ = (item.path for item in state.process.objects if item.path in paths)
                who = " and ".join(subject_name(load.subject) for load in loads)
                yield Problem(
                    (("instances", family.name, one, other), two_installs(one, other)),
                    f"{who} map{'s' * (len(loads) == 1)} {family.name} twice: {one} and {other}",
                    {one: "first instance", other: "second instance"},
                    effect="each keeps its own state, so they may miss devices, reject handles or abort",
                    remedies=(Prefer(one, other), Prefer(other, one)),
                    advice="make both use one copy",
                )


def _meetings(host: Host, paths: set[str]) -> Iterator[tuple[State, list[Load]]]:
    def instances(state: State) -> list[str]:
        return [item.path for item in state.process.objects if item.path in paths]

    bringers: dict[str, Load] = {}
    for load in host.loads:
        mapped = instances(load.state) if not load.failure and is_in_use(load) else []
        if len(mapped) > 1:
            yield load.state, [load]
        elif mapped:
            bringers.setdefault(mapped[0], load)
    for first, second in islice(combinations(bringers.values(), 2), _MOST_PAIRS):
        # A package loads one of its variants, and which one depends on what else is there.
        if not (first.subject.variant_of or second.subject.variant_of or first.subject.system):
            state = first.state.replay(second.state.opens)
            if state and not state.failure and len(instances(state)) > 1:
                yield state, [first, second]
