"""A file brings its own copy of a library, and gets an older one.

`LD_LIBRARY_PATH` beats RUNPATH, and a copy that is already loaded beats both. The older copy has every
version and symbol that the loader asks for, so nothing fails yet. But libraries such as cuDNN check
versions themselves, and others look functions up at run time.

To fix it, take the older copy off `LD_LIBRARY_PATH`, or put the bundled one ahead of it.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.loader.model import Via
from imagelint.rules.problem import Problem, settings_behind, two_installs
from imagelint.rules.remedies import Prefer


def check(analysis: Analysis) -> Iterator[Problem]:
    duplicated, families = analysis.inventory.duplicated, analysis.families
    for run in analysis.runs:
        for loaded, load in run.in_use.items():
            if not (loaded.elf and (loaded.elf.runpath or loaded.elf.rpath)):
                continue
            for name in sorted(duplicated.intersection(loaded.dependencies)):
                winner = loaded.dependencies[name]
                if winner.via is not Via.LD_LIBRARY_PATH and not families.members.get(winner.path):
                    continue
                stages = load.state.process.search(name, loaded)
                own = next((stage.found for stage in stages if stage.owner is loaded and stage.found), None)
                chosen, bundled = analysis.tree.file(winner.path), analysis.tree.file(own) if own else None
                if chosen and bundled and chosen != bundled and families.is_older(chosen, bundled):
                    yield Problem(
                        (two_installs(chosen.path, bundled.path), ("provider", chosen.path)),
                        f"{loaded.path} gets {chosen.path} in place of its own, newer {bundled.path}",
                        {chosen.path: "chosen", bundled.path: "would serve"},
                        effect="everything loads, but a version check or a look-up at run time may fail",
                        remedies=(Prefer(bundled.path, chosen.path),),
                        advice="take the older copy off the search path, or put the bundled one ahead of it",
                        settings=settings_behind(winner, run.scenario.env),
                        scenario=run.scenario,
                    )
