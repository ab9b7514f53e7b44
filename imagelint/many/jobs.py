"""The jobs of a sweep. Unlike those of one scan, they fail alone."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import msgspec

from imagelint.errors import ImagelintError, describe_failure
from imagelint.findings import ImageReport
from imagelint.image.layer_stream import Advance
from imagelint.image.model import Image
from imagelint.index.executor import WORTH_A_POOL, Executor, Job, WorkerLost
from imagelint.inspection import inspect_image
from imagelint.many.records import JobRecords, Parcel
from imagelint.options import Options
from imagelint.policy.model import Policy
from imagelint.progress import Progress
from imagelint.review import Review

Outcome = bytes | str  # a job's result, or why there is none
_SUCCESS, _FAILURE = b"+", b"-"


def reason_for(error: Exception) -> str:
    if os.environ.get("IMAGELINT_DEBUG") and not isinstance(error, ImagelintError):
        raise error
    return describe_failure(error)


def failure(reason: str) -> bytes:
    """Return what a Guarded job gives when it fails."""
    return _FAILURE + reason.encode(errors="backslashreplace")


@dataclass(frozen=True)
class Guarded:
    """Returns a job's failure instead of raising it, so that an executor goes on with the rest."""

    job: Job

    @property
    def label(self) -> str:
        return self.job.label

    @property
    def size(self) -> int | None:
        return self.job.size

    @property
    def cost(self) -> int:
        return self.job.cost

    def __call__(self, advance: Advance) -> bytes:
        try:
            return _SUCCESS + self.job(advance)
        except Exception as error:
            return failure(reason_for(error))


def run_each(executor: Executor, jobs: Sequence[Job], advance: Advance) -> Iterator[tuple[int, Outcome]]:
    """Yield every job's position and outcome. A job whose worker dies gets one more try."""
    waiting = dict.fromkeys(range(len(jobs)))
    lost_once = set()
    while positions := list(waiting):
        try:
            with closing(executor.run([Guarded(jobs[at]) for at in positions], advance)) as results:
                for number, result in results:
                    del waiting[positions[number]]
                    body = result[1:]
                    yield positions[number], body if result.startswith(_SUCCESS) else body.decode()
        except WorkerLost as error:
            position = positions[error.position]
            if position in lost_once:
                del waiting[position]
                yield position, str(error)
            lost_once.add(position)
        except ImagelintError as error:  # of the executor itself; what is finished is still reported
            yield from ((position, str(error)) for position in waiting)
            return


class Reviewed(msgspec.Struct):
    report: ImageReport
    records: dict[str, bytes]  # what had to be read again, for the next image with that layer


class _Alive(Progress):
    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def advance(self, byte_count: int) -> None:
        self._advance(0)


@dataclass(frozen=True)
class ReviewJob:
    """Analyses an image whose layers are indexed and verified. Its result is a Reviewed."""

    image: Image
    parcel: Parcel
    review: Review
    policy: Policy
    options: Options
    cost: int
    size = 0

    @property
    def label(self) -> str:
        return self.image.source

    def __call__(self, advance: Advance) -> bytes:
        # An analysis is one large cycle that lives to its end. One young collection frees all of it.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return self._review(advance)
        finally:
            gc.collect(0)
            if was_enabled:
                gc.enable()

    def _review(self, advance: Advance) -> bytes:
        records = JobRecords(self.parcel.open())
        options: Options = {**self.options, "progress": _Alive(advance), "jobs": 1}
        report = self.review.of_inspection(inspect_image(self.image, self.policy, options, records))
        return msgspec.msgpack.encode(Reviewed(report, records.added))


def review_cost(image: Image) -> int:
    """Analysing takes time by the number of ELF files, which is not known yet. Size is a fair guess."""
    stored = sum(WORTH_A_POOL if layer.size is None else layer.size for layer in image.layers)
    return WORTH_A_POOL // 64 + min(stored, 4 * WORTH_A_POOL) // 16
