"""What the policies need the one pass over the layers to keep."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagelint.index.model import Probe
from imagelint.policy.model import Policy

# Names of the probes, each for one table.
OPENER_TEXT = "opener:{}"
VERSION_TEXT = "version:{}"


def policy_files(policy: Policy) -> Iterator[str]:
    for system in policy.plugins:
        for template in system.selection.settings_files if system.selection else ():
            if name := re.sub(r"^\$(\{\w+\}|PREFIX|ORIGIN)/?(\.\./)*", "", template):
                yield name


def policy_probes(policy: Policy) -> Iterator[Probe]:
    for system in policy.plugins:
        if text := system.selection and system.selection.if_opener_has:
            yield Probe(OPENER_TEXT.format(system.name), system.opened_by, re.escape(text), (text,))
    for family in policy.families:
        if version := family.text_version:
            pattern = re.escape(version.prefix) + r"(\d+(?:\.\d+)+)"
            yield Probe(VERSION_TEXT.format(family.name), version.files, pattern, (version.prefix,))
