"""A library is of a release with a known serious bug.

For example, aws-ofi-nccl 1.17.0 to 1.17.2 leak memory, so long jobs slow down or run out of it. The list
is policy data, and your own policy can add to it.

To fix it, install a later release.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rules.problem import Problem


def check(analysis: Analysis) -> Iterator[Problem]:
    for family in analysis.policy.families:
        for node in analysis.inventory.find_objects(family.members) if family.known_bad else ():
            release = analysis.families.release(node, family)
            for bad in family.known_bad if not analysis.inventory.in_cache(node.path) else ():
                if release and bad.covers(release):
                    yield Problem(
                        (("release", family.name, bad.first, bad.last),),
                        f"{node.path} is {family.name} {release}, which {bad.problem}",
                        {node.path: "affected"},
                        advice=f"install {family.name} {bad.fixed} or later"
                        if bad.fixed
                        else "install another release",
                    )
