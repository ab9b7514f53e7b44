"""Runs jobs on a Dask cluster. Dask does the scheduling, and runs a dead worker's jobs again."""

from __future__ import annotations

import io
import logging
import os
import pickle
import queue
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from imagelint.errors import ConfigError, ImagelintError
from imagelint.image.layer_stream import Advance
from imagelint.image.reference import without_login
from imagelint.image.session import Session
from imagelint.image.stores import FileBlob
from imagelint.image.transport import is_loopback
from imagelint.index.codec import EXTRACTOR_VERSION
from imagelint.index.executor import Job, WorkerLost
from imagelint.many.jobs import failure
from imagelint.progress import Progress
from imagelint.version import __version__

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 10
_Seen = dict[str, tuple[int, int] | None]  # each local file's size and time


@contextmanager
def connect(address: str, progress: Progress) -> Iterator[ClusterExecutor]:
    try:
        from distributed import Client
    except ImportError:
        raise ConfigError("--scheduler needs Dask: install imagelint with its [cluster] extra") from None
    if not os.environ.get("IMAGELINT_DEBUG"):
        # Dask logs tracebacks of failures that reach the user as messages anyway.
        for logger in ("distributed", "distributed.client"):
            logging.getLogger(logger).setLevel(logging.CRITICAL)
    name = f"the Dask scheduler at {without_login(address)}"
    progress.begin("Connecting to the scheduler")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, name="imagelint", set_as_default=False)
    except OSError:
        raise ConfigError(f"cannot reach {name}; is it running, and is its port open?") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"cannot use {name}: {error}; an address looks like tcp://HOST:8786") from None
    try:
        yield ClusterExecutor(client, name, progress)
    finally:
        with suppress(OSError):  # a scheduler that hangs must not cost the results
            client.close(timeout=2)


class ClusterExecutor:
    """For Guarded jobs, since a local file that a worker cannot see fails only its own job."""

    def __init__(self, client: Client, name: str, progress: Progress) -> None:
        self._client, self._name, self._progress = client, name, progress
        own = urlsplit(client.scheduler_info().get("address", ""))
        # Jobs cross the cluster's network. Where others could read them, workers use their own logins.
        self._sends_logins = own.scheme in ("tls", "wss") or is_loopback(own.hostname or "")
        self._had_workers = True

    def run(self, jobs: Sequence[Job], advance: Advance) -> Generator[tuple[int, bytes], None, None]:
        waiting = deque(sorted(range(len(jobs)), key=lambda position: -jobs[position].cost))
        running: dict[Future[Any], int] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        try:
            room = self._room()
            while waiting or running:
                while waiting and len(running) < room:
                    position = waiting.popleft()
                    future = self._submit(jobs[position])
                    running[future] = position
                    future.add_done_callback(finished.put)
                try:
                    future = finished.get(timeout=1)
                except queue.Empty:
                    advance(0)
                    room = self._room()
                    continue
                position = running.pop(future)
                result = self._result(future, jobs[position], position)
                advance(jobs[position].size or 0)
                yield position, result
        finally:
            for future in running:
                future.release()

    def _room(self) -> int:
        """How many jobs to have on the cluster. They carry indexes, so not all at once."""
        try:
            threads = sum(self._client.nthreads().values()) if self._client.status == "running" else None
        except (OSError, AttributeError):  # a client that loses its scheduler sets it to None
            threads = None
        if threads is None:
            raise self._lost()
        if self._had_workers and not threads:
            self._progress.say(f"Waiting, because {self._name} has no workers")
        self._had_workers = bool(threads)
        return 2 * max(threads, 1)

    def _lost(self) -> ImagelintError:
        return ImagelintError(f"the connection to {self._name} was lost")

    def _submit(self, job: Job) -> Future[Any]:
        packer = _Packer(self._sends_logins)
        packer.dump(job)
        task = _task(packer.buffer.getvalue(), packer.seen)
        if self._client.status != "running":
            raise self._lost()
        with warnings.catch_warnings():
            # Dask advises scattering large data, but what is scattered is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(task, key=f"imagelint-{uuid.uuid4().hex}")

    def _result(self, future: Future[Any], job: Job, position: int) -> bytes:
        from distributed import KilledWorker

        try:
            result = future.result()
        except KilledWorker:
            raise WorkerLost(f"every cluster worker that was reading {job.label} died", position) from None
        except (OSError, CancelledError):
            raise self._lost() from None
        except Exception as error:
            raise ImagelintError(
                f"the cluster cannot run a job ({type(error).__name__}: {error}); "
                "its scheduler and workers need the same Python and Dask as this process"
            ) from None
        finally:
            future.release()
        if isinstance(result, str):
            raise ConfigError(result)
        return bytes(result)


def _look_at(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, int(status.st_mtime)  # NFS clients differ in device, and below the second


class _Packer(pickle.Pickler):
    """Notes the local files that a job may open, and leaves out logins unless they may travel."""

    def __init__(self, with_logins: bool) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self._with_logins = with_logins
        self.seen: _Seen = {}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, FileBlob):
            self.seen[obj.path] = _look_at(obj.path)
        elif isinstance(obj, Session) and not self._with_logins:
            return pickle.loads, (pickle.dumps(obj.anew()),)
        return NotImplemented


def _task(packed: bytes, seen: _Seen) -> Callable[[], bytes | str]:
    """Wrap a job for Dask, which sends a nested function by value and shows nothing of its closure.

    So neither the scheduler nor its logs see the job, and a worker without imagelint can say so.
    The function must name nothing global of this module.
    """
    ours = __version__, EXTRACTOR_VERSION

    def imagelint_job() -> bytes | str:
        from distributed import get_worker

        worker = get_worker()
        try:
            from imagelint.index.codec import EXTRACTOR_VERSION
            from imagelint.many.cluster import run_on_worker
            from imagelint.version import __version__
        except ImportError as error:
            return f"the worker at {worker.address} needs imagelint {ours[0]} installed: {error}"
        if ours != (__version__, EXTRACTOR_VERSION):
            return (
                f"the worker at {worker.address} has imagelint {__version__}, which differs from "
                f"this {ours[0]}; install the same on both and restart the worker"
            )
        return run_on_worker(worker, packed, seen)

    return imagelint_job


def run_on_worker(worker: Any, packed: bytes, seen: _Seen) -> bytes:
    for path, ours in seen.items():
        if (theirs := _look_at(path)) != ours:
            return failure(
                f"the worker at {worker.address} {'sees another' if theirs else 'cannot see'} {path}; "
                "put the image in a registry or on a shared filesystem, or leave out --scheduler"
            )
    key = worker.get_current_task()

    def advance(_: int) -> None:
        # Dask cannot stop a running function, so after a Ctrl-C the function has to notice.
        if getattr(worker.state.tasks.get(key), "state", None) == "cancelled":
            raise ImagelintError("the job was cancelled")

    job: Job = pickle.loads(packed)
    return job(advance)
