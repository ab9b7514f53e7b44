"""Two Python distributions own one library file.

pip lets the later install overwrite the earlier, and removing either then deletes the file for both.
`nvidia-nccl-cu11` and `nvidia-nccl-cu12` do this, and so do the flavours of OpenCV. One of the two is left
with a library that it was not built for.

To fix it, uninstall both, then install the one that you need.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rootfs.tree import join
from imagelint.rules.problem import Problem, listing

_LIBRARY = re.compile(rb'\.so[.\d]*"?,([^,\n]*),')


def check(analysis: Analysis) -> Iterator[Problem]:
    sites = dict.fromkeys(
        site for host in analysis.main.pythons if host.live for site in host.interpreter.search_path
    )
    for site in sites:
        records = {
            join(site, f"{name}/RECORD"): name
            for name in sorted(analysis.tree.children(site))
            if name.endswith(".dist-info")
        }
        owners: dict[bytes, dict[bytes, str]] = {}  # for each file, a distribution for each content
        for record, content in analysis.tree.read(records).items():
            for match in _LIBRARY.finditer(content):
                path = content[content.rfind(b"\n", 0, match.start()) + 1 : match.start(1) - 1].strip(b'"')
                owners.setdefault(path, {})[match[1]] = record
        for path, claims in owners.items():
            if len(claims) > 1:
                names = sorted(records[record].removesuffix(".dist-info") for record in claims.values())
                file = join(site, path.decode(errors="backslashreplace"))
                yield Problem(
                    (("clash", site, *(name.partition("-")[0] for name in names)),),
                    f"{listing(names)} each installed a different {file}",
                    {file: "overwritten"},
                    effect="only the last one installed has the library that it was built with",
                    advice="uninstall them all, then install the one that you need",
                )
