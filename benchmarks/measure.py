"""What one command costs, with all the processes that it starts. Linux only."""

import os
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SAMPLE_SECONDS = 0.02


@dataclass
class Cost:
    wall: float
    cpu: float
    memory: int  # the peak of resident bytes, summed over all processes
    scratch: int  # bytes written to disk, apart from the cache
    cache: int = 0  # its size afterwards
    transferred: int = 0  # bytes from a registry or an engine
    runs: int = 1


@dataclass
class Outcome:
    cost: Cost
    status: int
    output: str  # standard output and error


def disk_usage(directory: Path) -> int:
    return sum(512 * path.lstat().st_blocks for path in directory.rglob("*"))


def _resident(pid: int) -> Iterator[int]:
    with suppress(OSError):  # it has just ended
        yield _PAGE * int(Path(f"/proc/{pid}/statm").read_bytes().split()[1])
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as children:
                for child in children.read().split():
                    yield from _resident(int(child))


def measure(command: Sequence[str | Path], env: Mapping[str, str], directory: Path) -> Outcome:
    peak = 0
    ended = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(_SAMPLE_SECONDS):
            peak = max(peak, sum(_resident(process.pid)))

    # Output stays in memory, where it neither counts as scratch nor needs a reader.
    with open(os.memfd_create("output"), "w+", errors="replace") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        threading.Thread(target=watch, daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        cost = Cost(wall, usage.ru_utime + usage.ru_stime, peak, 512 * usage.ru_oublock)
        return Outcome(cost, process.returncode, output.read())
