"""The image's entrypoint or command is not there, or is not executable.

It is looked up as the runtime would: through `PATH`, `WORKDIR`, and the `exec` lines of start-up
scripts. This is a warning, because the file may be mounted at run time; `--mount` checks that case.

To fix it, install the program, make it executable, or correct `ENTRYPOINT`, `CMD` or `PATH`.
"""

from __future__ import annotations

from collections.abc import Iterator

from imagelint.analysis.analyze import Analysis
from imagelint.rules.problem import Problem


def check(analysis: Analysis) -> Iterator[Problem]:
    for missing in analysis.main.scenario.startup.missing:
        if analysis.is_driver_program(missing.name):
            continue
        who = missing.wanted_by or "the image"
        yield Problem(
            (("command", missing.name), ("interpreter", missing.name)),
            f"{who} runs {missing.name}: {missing.reason}",
            {missing.wanted_by: "runs it"} if missing.wanted_by else {},
            effect="the container does not start, unless the file is mounted or the command is replaced",
            advice="install it, make it executable, or correct ENTRYPOINT, CMD or PATH",
        )
