"""Runs jobs, here or in worker processes.

Workers are fresh interpreters that talk over pipes. multiprocessing would either fork, which is unsafe
beside threads and open connections, or import the caller's main module again, which needs a guard there.
"""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from imagelint.errors import ImagelintError
from imagelint.image.layer_stream import Advance
from imagelint.index.resources import default_jobs
from imagelint.text import printable

WORTH_A_POOL = 24 << 20  # starting workers takes about as long as indexing this many stored bytes

# The parent alone decides what Ctrl-C means.
_BOOTSTRAP = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from imagelint.index.worker import serve; serve()"
)


class Job(Protocol):
    """Picklable work that touches no shared state, so that it can run anywhere and run again."""

    @property
    def label(self) -> str:
        """What it reads, for messages. Never holds a credential."""

    @property
    def size(self) -> int | None:
        """The bytes of progress that it will report."""

    @property
    def cost(self) -> int:
        """How long it takes, in stored bytes of a compressed layer."""

    def __call__(self, advance: Advance) -> bytes: ...


class WorkerLost(ImagelintError):
    """A worker died during the job at `position`."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class Executor(Protocol):
    def run(self, jobs: Sequence[Job], advance: Advance) -> Generator[tuple[int, bytes], None, None]:
        """Yield each job's position and result as it finishes. A failure, or closing, stops the rest."""


class LocalExecutor:
    def __init__(self, workers: int | None = None) -> None:
        self._workers = workers

    def run(self, jobs: Sequence[Job], advance: Advance) -> Generator[tuple[int, bytes], None, None]:
        costs = [job.cost for job in jobs]
        order = sorted(range(len(jobs)), key=lambda position: -costs[position])
        # Only what can run beside the longest job is a gain.
        if sum(costs) - max(costs, default=0) >= WORTH_A_POOL // 2 and sys.executable:
            count = min(self._workers or default_jobs(), len(jobs))
            if count > 1:
                order = yield from _Pool(jobs, order).run(count, advance)
        for position in order:
            yield position, jobs[position](advance)


class _Pool:
    def __init__(self, jobs: Sequence[Job], order: list[int]) -> None:
        self._jobs = jobs
        self._waiting = deque(order)
        self._events: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()

    def run(self, count: int, advance: Advance) -> Generator[tuple[int, bytes], None, list[int]]:
        """Yield results, then return the jobs that cannot leave this process."""
        workers: list[subprocess.Popen[bytes]] = []
        declined = []
        try:
            for _ in range(count):
                workers.append(_start_worker())
                threading.Thread(target=self._feed, args=(workers[-1],), daemon=True).start()
            unanswered = len(self._jobs)
            while unanswered:
                try:
                    position, kind, value = self._events.get(timeout=0.2)  # Windows cannot interrupt a wait
                except queue.Empty:
                    continue
                if kind == "advance":
                    advance(value)
                    continue
                if kind == "error":
                    raise value
                unanswered -= 1
                if kind == "declined":
                    declined.append(position)
                else:
                    yield position, value
        finally:
            self._waiting.clear()
            for worker in workers:
                worker.kill()
            for worker in workers:
                worker.wait()
        return declined

    def _feed(self, worker: subprocess.Popen[bytes]) -> None:
        """Keep one worker busy. It exits, and frees its memory, when no job is left."""
        assert worker.stdin and worker.stdout
        with suppress(OSError, IndexError), worker.stdout, worker.stdin:
            while True:
                position = self._waiting.popleft()
                try:
                    request = pickle.dumps(self._jobs[position])
                except Exception:
                    self._events.put((position, "declined", None))
                    continue
                try:
                    pickle.dump(request, worker.stdin)
                    worker.stdin.flush()
                    kind = "advance"
                    while kind == "advance":
                        kind, value = pickle.load(worker.stdout)
                        self._events.put((position, kind, value))
                except (EOFError, OSError, pickle.UnpicklingError):
                    lost = WorkerLost(_death(worker, self._jobs[position]), position)
                    self._events.put((position, "error", lost))
                    return
                except Exception as error:
                    self._events.put((position, "error", error))
                    return


def _start_worker() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, sys.path)]
    # With one heap, glibc gives the parser the memory that the inflating thread has freed.
    # And chunks that stay on it are reused, where the kernel would have to map and clear each one.
    heap = {"ARENA_MAX": 1, "MMAP_THRESHOLD_": 4 << 20, "TRIM_THRESHOLD_": 64 << 20, "TOP_PAD_": 8 << 20}
    environment = {**{f"MALLOC_{name}": str(value) for name, value in heap.items()}, **os.environ}
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    except OSError as error:
        raise ImagelintError(f"cannot start a worker process: {error}") from error


def _death(worker: subprocess.Popen[bytes], job: Job) -> str:
    with suppress(subprocess.TimeoutExpired):
        worker.wait(1)
    status = worker.returncode
    how = f"was killed by signal {-status}" if status and status < 0 else f"stopped with status {status}"
    advice = " If memory ran out, allow more or use fewer jobs." if status == -9 else ""
    return f"the worker process that was reading {printable(job.label)} {how}.{advice}"
