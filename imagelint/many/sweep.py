"""Scans many images: each distinct layer is read once, and each distinct image is analysed once."""

from __future__ import annotations

import gc
import hashlib
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import msgspec

from imagelint.analysis.analyze import capture_rules
from imagelint.errors import SourceError, UnsuitableImage
from imagelint.findings import ImageReport, Unchecked
from imagelint.image import documents
from imagelint.image.layer_stream import expected_digest
from imagelint.image.model import Blob, Image
from imagelint.image.reference import parse_if_valid, without_login
from imagelint.image.sources import open_image
from imagelint.index.executor import Executor, Job, LocalExecutor
from imagelint.index.indexer import IndexJob, LayerJob, Plan
from imagelint.inspection import checked_policy, inspect_image, layer_cache
from imagelint.many.jobs import Reviewed, ReviewJob, reason_for, review_cost, run_each
from imagelint.many.records import JobRecords, Parcel, RunRecords
from imagelint.options import Options
from imagelint.progress import SILENT, Progress
from imagelint.review import Review
from imagelint.text import from_system, printable

BATCH = 256  # images that are open at once
_OPENERS = 8  # opening an image in a registry is mostly waiting


class Swept(NamedTuple):
    images: list[ImageReport]  # in the order asked for
    remarks: list[str]


@dataclass(eq=False)
class _Item:
    source: str
    cleanup: ExitStack = field(default_factory=ExitStack)
    image: Image | None = None  # while it is open and has no report
    report: ImageReport | None = None
    unsuitable: bool = False

    def finish(self, report: ImageReport) -> None:
        assert self.image
        self.report, self.image = msgspec.structs.replace(report, source=self.image.source), None

    def fail(self, reason: str) -> None:
        source = self.image.source if self.image else from_system(without_login(self.source))
        reason = printable(reason).removeprefix(f"{printable(source)}: ")
        # Unchecked too, so that a reader who does not know `error` cannot take it for clean.
        unchecked = [Unchecked("/", reason)]
        self.report = ImageReport(source=source, objects=0, findings=[], unchecked=unchecked, error=reason)
        self.image = None

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.unsuitable = isinstance(error, UnsuitableImage)
            self.fail(reason_for(error))


class _OnlyMessages(Progress):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def say(self, message: str) -> None:
        self._progress.say(message)


def sweep(
    sources: Sequence[str],
    review: Review,
    options: Options,
    *,
    repositories: Sequence[str] = (),
    scheduler: str | None = None,
) -> Swept:
    """Scan the sources, and every tag of the repositories. An image that fails has its `error` set."""
    with ExitStack() as cleanup:
        run = cleanup.enter_context(closing(_Sweep(review, options)))
        if scheduler:
            from imagelint.many.cluster import connect

            run.executor = cleanup.enter_context(connect(scheduler, run.progress))
        images = [item.report for item in run.scan(sources) if item.report]
        remarks = []
        for repository in repositories:
            swept = run.scan_tags(repository)
            images += swept.images
            remarks += swept.remarks
        return Swept(images, remarks)


class _Sweep:
    def __init__(self, review: Review, options: Options) -> None:
        self._review, self._options = review, options
        self._policy = checked_policy(options)
        self._rules = capture_rules(self._policy)
        self._cache = layer_cache(options)
        self._records = RunRecords(self._cache)
        self._local = LocalExecutor(options.get("jobs"))
        self._reports: dict[bytes, ImageReport] = {}  # by all that decides a report
        self._bad_copies: dict[Hashable, str] = {}  # why a layer cannot be had from one place
        self.progress = options.get("progress", SILENT)
        self.executor: Executor = self._local

    def close(self) -> None:
        self._records.close()
        JobRecords.forget()

    def scan_tags(self, repository: str) -> Swept:
        from imagelint.image.tags import tagged_sources

        self.progress.begin("Listing tags")
        insecure = self._options.get("insecure", False)
        try:
            items = self.scan(tagged_sources(repository, insecure=insecure, progress=self.progress))
        except SourceError as error:
            items = [_Item(repository)]
            items[0].fail(str(error))
        # Nobody asked for a chart or a build cache by name. But with nothing else there, nothing was checked.
        skipped = [] if all(item.unsuitable for item in items) else [x for x in items if x.unsuitable]
        return Swept(
            [item.report for item in items if item.report and not (skipped and item.unsuitable)],
            [f"skipped {item.report.source}: {item.report.error}" for item in skipped if item.report],
        )

    def scan(self, sources: Sequence[str]) -> list[_Item]:
        items = [_Item(source) for source in sources]
        for first in range(0, len(items), BATCH):
            batch = items[first : first + BATCH]
            with ExitStack() as cleanup:
                if self._cache:
                    cleanup.callback(self._cache.trim)  # only now, or layers would go before their analysis
                for item in batch:
                    cleanup.push(item.cleanup)
                self.progress.begin("Opening images")
                with ThreadPool(min(_OPENERS, len(batch))) as pool:  # its threads do not delay a Ctrl-C
                    for _ in pool.imap_unordered(self._open, batch):
                        self.progress.advance(0)
                self._read_exports(batch)
                self._read_layers(batch)
                self._review_here(batch)
                self._analyse(batch, first, len(items))
        return items

    def _open(self, item: _Item) -> None:
        opening = open_image(
            item.source,
            platform=self._options.get("platform"),
            insecure=self._options.get("insecure", False),
            progress=_OnlyMessages(self.progress),
        )
        with item.failing_alone():
            item.image = item.cleanup.enter_context(opening)

    def _plan(self, image: Image) -> Plan:
        return Plan(image, self._rules, self._records, decode=False)

    def _read_exports(self, batch: list[_Item]) -> None:
        """An engine or a compressed archive gives its layers as one stream, which cannot be shared out."""
        for item in batch:
            if item.image and item.image.export:
                with item.failing_alone():
                    self._plan(item.image).carry_out(self._local, self.progress)

    def _review_here(self, batch: list[_Item]) -> None:
        """A directory has no digest to prove that a worker read the same, and verifying needs our engine."""
        for item in batch:
            if item.image and (self._review.verifier or _is_directory(item.image)):
                with item.failing_alone():
                    item.finish(self._report_of(item.image))
                gc.collect()

    def _report_of(self, image: Image) -> ImageReport:
        inspection = inspect_image(image, self._policy, self._options, self._records)
        report = self._review.of_inspection(inspection)
        if self._review.verifier:
            self._review.verifier.check_findings(inspection, report.findings)
        return report

    def _read_layers(self, batch: list[_Item]) -> None:
        """Each round reads one copy of each layer. The next verifies other copies, or turns to them."""
        tried: set[Hashable] = set()
        while work := self._next_round(batch, tried):
            copies = list(work)
            jobs = [job for job, _ in work.values()]
            tried.update(copies)
            self.progress.begin("Reading layers", sum(job.size or 0 for job in jobs))
            for position, outcome in run_each(self.executor, jobs, self.progress.advance):
                if isinstance(outcome, str):
                    self._bad_copies[copies[position]] = outcome
                else:
                    work[copies[position]][1](outcome)

    def _next_round(
        self, batch: list[_Item], tried: Collection[Hashable]
    ) -> dict[Hashable, tuple[Job, Callable[[bytes], None]]]:
        work: dict[Hashable, tuple[Job, Callable[[bytes], None]]] = {}
        indexing = set()
        for item in batch:
            if item.image is None or item.image.export or _is_directory(item.image):
                continue
            try:
                needed = {
                    _copy(item.image, job): (job, accept) for job, accept in self._plan(item.image).jobs
                }
            except Exception as error:
                item.fail(reason_for(error))
                continue
            if reason := next(filter(None, map(self._bad_copies.get, needed)), None):
                item.fail(reason)
                continue
            for copy, (job, accept) in needed.items():
                # What was read and could not be kept is left to the analysis, which reads it again.
                if copy not in tried and job.label not in indexing:
                    work[copy] = job, accept
                    if isinstance(job, IndexJob):
                        indexing.add(job.label)
        return work

    def _analyse(self, batch: list[_Item], done: int, total: int) -> None:
        alike: dict[bytes, list[_Item]] = {}
        jobs: dict[Executor, list[tuple[ReviewJob, bytes]]] = {}
        for item in batch:
            if item.image is None:
                continue
            identity = self._identity(item.image)
            if identity in self._reports:
                item.finish(self._reports[identity])
                continue
            if identity not in alike:
                stays_here = item.image.export or self._options.get("mounts")
                executor = self._local if stays_here else self.executor
                jobs.setdefault(executor, []).append((self._review_job(item.image), identity))
            alike.setdefault(identity, []).append(item)
        done += sum(item.image is None for item in batch)
        for executor, entries in jobs.items():
            self.progress.begin(f"Analysing images: {done:,} of {total:,} done")
            for position, outcome in run_each(executor, [job for job, _ in entries], self.progress.advance):
                identity = entries[position][1]
                self._accept(identity, alike[identity], outcome)
                done += len(alike[identity])
                self.progress.begin(f"Analysing images: {done:,} of {total:,} done")

    def _accept(self, identity: bytes, items: list[_Item], outcome: bytes | str) -> None:
        if isinstance(outcome, str):
            for item in items:
                item.fail(outcome)
            return
        reviewed = msgspec.msgpack.decode(outcome, type=Reviewed)
        for key, data in reviewed.records.items():
            self._records.put(key, data)
        self._reports[identity] = reviewed.report
        for item in items:
            item.finish(reviewed.report)

    def _review_job(self, image: Image) -> ReviewJob:
        given = self._options
        options: Options = {
            "env": given.get("env", {}),
            "mounts": given.get("mounts", ()),
            "runtime": given.get("runtime"),
        }
        parcel = Parcel(partial(self._records.about, image, self._rules))
        return ReviewJob(image, parcel, self._review, self._policy, options, review_cost(image))

    def _identity(self, image: Image) -> bytes:
        # Among several images of a baseline, the source's name chooses.
        by_name = self._review.baseline and len(self._review.baseline.images) > 1
        digests = [layer.digest for layer in image.layers]
        return hashlib.sha256(documents.encode([digests, image.config, by_name and image.source])).digest()


def _is_directory(image: Image) -> bool:
    return not all(map(expected_digest, image.layers))


def _copy(image: Image, job: Job) -> Hashable:
    """Tell one place's copy of a layer from another's: a bad one must fail only the images that use it."""
    assert isinstance(job, LayerJob) and isinstance(job.layer.content, Blob)
    reference = parse_if_valid(image.name)
    place = job.layer.content.stamp() or (reference and (reference.host, reference.repository))
    return job.label, job.size, place
