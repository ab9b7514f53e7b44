"""Runs commands repeatedly, each time from the same state, and keeps what they cost."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Cost, disk_usage, measure
from benchmarks.relay import Relay

IMAGELINT = Path(sys.executable).with_name("imagelint")
Command = Sequence[str | Path]


class Row(NamedTuple):
    section: str
    image: str
    what: str


class ImageSize(NamedTuple):
    layers: int
    stored: int
    plain: int


@dataclass
class Bench:
    directory: Path
    jobs: int
    repeat: int
    patience: float  # seconds of running one command, after which it is not repeated
    results: dict[Row, Cost | str] = field(default_factory=dict)  # a text says why there is no figure
    sizes: dict[str, ImageSize] = field(default_factory=dict)
    failed: bool = False
    output: str = ""  # of the last command
    _left_behind: dict[str, Path] = field(default_factory=dict)

    @property
    def cache(self) -> Path:
        return self.directory / "cache"

    @property
    def scratch(self) -> Path:
        return self.directory / "scratch"

    def _environment(self) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("IMAGELINT_")}
        return inherited | {
            "TMPDIR": str(self.scratch),
            "DOCKER_HOST": f"unix://{self.directory}/no-engine",
            "IMAGELINT_NO_CONFIG": "1",
            "IMAGELINT_JOBS": str(self.jobs),
            "IMAGELINT_CACHE_DIR": str(self.cache),
            "TRIVY_CACHE_DIR": str(self.cache),
            "SYFT_CACHE_DIR": str(self.cache),
            "SYFT_CHECK_FOR_APP_UPDATE": "false",
        }

    def time(
        self,
        row: Row,
        command: Command,
        *,
        cache_from: str | None = None,
        cache_as: str | None = None,
        env: Mapping[str, str] | None = None,
        relay: Relay | None = None,
    ) -> None:
        """Record the median run. Each starts with the cache that was kept under a name, or else with none."""
        costs: list[Cost] = []
        while not costs or (len(costs) < self.repeat and sum(cost.wall for cost in costs) < self.patience):
            self._reset(cache_from)
            cached, sent = disk_usage(self.cache), relay.sent if relay else 0
            outcome = measure(command, {**self._environment(), **(env or {})}, self.directory)
            self.output = outcome.output
            # Only imagelint has a status for findings.
            if outcome.status not in ((0, 1) if command[0] == IMAGELINT else (0,)):
                self.failed = True
                print(outcome.output[-2000:], file=sys.stderr)
                self.record(row, f"failed with status {outcome.status}")
                return
            cost = outcome.cost
            cost.cache = disk_usage(self.cache)
            cost.scratch = max(cost.scratch - (cost.cache - cached), 0)
            cost.transferred = relay.sent - sent if relay else 0
            costs.append(cost)
        if cache_as:
            self._left_behind[cache_as] = self.cache.rename(self.directory / f"cache-{len(self.results)}")
        self._reset(None)
        median = sorted(costs, key=lambda cost: cost.wall)[len(costs) // 2]
        self.record(row, replace(median, memory=max(cost.memory for cost in costs), runs=len(costs)))

    def record(self, row: Row, result: Cost | str) -> None:
        self.results[row] = result
        shown = result if isinstance(result, str) else f"{result.wall:.2f} s, {result.memory / 1e6:.0f} MB"
        print(f"{row.image}: {row.what}: {shown}", file=sys.stderr)

    def prepare(self, command: Command, *, cache_as: str | None = None) -> None:
        """Run a command that is not timed."""
        self._reset(None)
        outcome = measure(command, self._environment(), self.directory)
        if outcome.status > 1:
            sys.exit(outcome.output)
        if cache_as:
            self._left_behind[cache_as] = self.cache.rename(self.directory / f"cache-of-{cache_as}")

    def _reset(self, cache_from: str | None) -> None:
        for directory in (self.cache, self.scratch):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
        if cache_from in self._left_behind:
            shutil.copytree(self._left_behind[cache_from], self.cache, dirs_exist_ok=True)
