"""One process gets members of a family from different installs or releases.

rdma-core, UCX with UCC and Open MPI, cuDNN and cuBLAS each ship as several libraries that share private
interfaces. A mixture can pass every check of the loader and then crash, hang or refuse to initialise.

To fix it, move the whole family together: put one install first, or remove the other.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis, Run, is_in_use
from imagelint.analysis.inventory import nearness
from imagelint.loader.model import Loaded
from imagelint.rootfs.tree import Node
from imagelint.rules.problem import Problem, settings_behind, two_installs
from imagelint.rules.remedies import Prefer


def check(analysis: Analysis) -> Iterator[Problem]:
    families = analysis.families
    for run in analysis.runs:
        for member, partner in _pairs(run):
            family = families.members.get(member.path)
            if family is None or families.members.get(partner.path) is not family:
                continue
            one, other = analysis.tree.file(member.path), analysis.tree.file(partner.path)
            if not (one and other):
                continue
            releases = families.release(one), families.release(other)
            twin = _own_twin(analysis, one, other)
            if (releases[0] == releases[1]) if all(releases) else twin is None:
                continue
            mine, theirs = (f" ({release})" if release else "" for release in releases)
            yield Problem(
                (two_installs((twin or one).path, other.path),),
                f"{family.name} is split: {one.path}{mine} gets {other.path}{theirs}"
                + (f" in place of its own {twin.path}" if twin else ""),
                {one.path: "member", other.path: "chosen"} | ({twin.path: "would serve"} if twin else {}),
                effect="everything loads, but mixed releases may crash or refuse to work together",
                remedies=(Prefer(twin.path, other.path),) if twin else (),
                advice="put one install first on the search path, or remove the other",
                settings=settings_behind(partner, run.scenario.env),
                scenario=run.scenario,
            )


def _pairs(run: Run) -> Iterator[tuple[Loaded, Loaded]]:
    """Yield each object with each one that it links or opens."""
    for loaded in run.in_use:
        for dependency in loaded.dependencies.values():
            yield loaded, dependency
    for load in run.loads():
        state = load.state
        caller = state.opens[-1].caller if state.opens and not load.failure and is_in_use(load) else None
        if caller and state.step.root and (opener := state.object_at(caller)):
            yield opener, state.step.root


def _own_twin(analysis: Analysis, member: Node, partner: Node) -> Node | None:
    """Return another build of the partner that was installed together with the member."""
    elf = partner.entry.elf
    distance = max(nearness(member.path, partner.path), 1)
    for copy in analysis.inventory.copies(elf.soname, elf) if elf and elf.soname else ():
        is_other_build = elf and copy.entry.elf and copy.entry.elf.identity != elf.identity
        if is_other_build and nearness(member.path, copy.path) > distance:
            return copy
    return None
