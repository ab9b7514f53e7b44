"""Builds a Dockerfile, and reviews the result against its base image."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagelint.blame.dockerfile import Dockerfile, Stage, read_dockerfile
from imagelint.errors import ConfigError, SourceError
from imagelint.findings import ImageReport, Severity
from imagelint.gate.baseline import Baseline
from imagelint.gate.build import Builder, BuildError, open_builder
from imagelint.image.model import Image
from imagelint.inspection import checked_policy, inspect_image
from imagelint.options import Options
from imagelint.progress import SILENT
from imagelint.report.summarise import summarise
from imagelint.review import Review


@dataclass(frozen=True)
class Build:
    """What `docker build` would be told."""

    context: str
    dockerfile: str | None = None
    build_args: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    network: str | None = None
    tags: Sequence[str] = ()
    extra: Sequence[str] = ()  # passed on as they are
    engine: str | None = None
    quiet: bool = False

    def find_dockerfile(self) -> str:
        if not os.path.isdir(self.context):
            raise ConfigError(f"{self.context}: the build context must be a directory")
        usual = [os.path.join(self.context, name) for name in ("Dockerfile", "dockerfile", "Containerfile")]
        return self.dockerfile or next(filter(os.path.exists, usual), usual[0])


def gate(build: Build, review: Review, options: Options) -> ImageReport:
    """Without a baseline of its own, the review gets the image that the Dockerfile starts from."""
    policy, file = checked_policy(options), build.find_dockerfile()
    dockerfile = read_dockerfile(file, build.build_args, build.target)
    assert dockerfile.target
    stage = dockerfile.target.root
    shared = _flags(
        build_arg=[f"{key}={value}" for key, value in build.build_args.items()],
        platform=[options.get("platform")],
    )
    own = _flags(target=[build.target], network=[build.network], tag=build.tags)
    with open_builder(build.engine, needs_buildkit=dockerfile.needs_buildkit) as builder:
        options.get("progress", SILENT).end()
        image = builder.build(file, build.context, [*shared, *own, *build.extra], quiet=build.quiet)
        kind, name = builder.engine.kind, build.tags[0] if build.tags else None
        image = replace(image, source=f"{kind}:{name}" if name else dockerfile.path, name=name)
        # The image goes first: one pass over it leaves the layers of the base in the cache.
        inspection = inspect_image(image, policy, options)
        remarks = []
        # An image with nothing to report has nothing to excuse, and is spared the second analysis.
        has_findings = review.needs_earlier_notes or any(
            item.severity is not Severity.NOTE for item in inspection.problems
        )
        if review.baseline is None and stage.base != "scratch" and has_findings:
            bases = _possible_bases(builder, dockerfile, stage, [*shared, *_named_contexts(build.extra)])
            if base := next((base for base in bases if _is_built_on(image, base)), None):
                base = replace(
                    image,
                    source=stage.base or base.source,
                    config=base.config,
                    layers=image.layers[: len(base.layers)],
                )
                report = summarise(
                    inspect_image(base, policy, options), notes=review.needs_earlier_notes, fixes=False
                )
                review = replace(review, baseline=Baseline(base.source, [report], is_base=True))
            else:
                remarks.append(
                    f"the base {stage.base} could not be read, so every finding counts; give --baseline"
                )
        report = replace(review, dockerfile=dockerfile).of_inspection(inspection)
        if name is None and any(finding.fix for finding in report.findings):
            remarks.append(
                f"for the lines that repair this, add --tag NAME and run: imagelint fix {kind}:NAME"
            )
        report.remarks += remarks
        return report


def _flags(**values: Sequence[str | None]) -> list[str]:
    return [f"--{name.replace('_', '-')}={item}" for name, items in values.items() for item in items if item]


def _named_contexts(arguments: Sequence[str]) -> list[str]:
    """Return the options that can change what FROM means."""
    wanted = ("--build-context", "--build-arg", "--platform", "--builder")
    pairs = zip(("", *arguments), arguments, strict=False)
    return [word for before, word in pairs if before in wanted or word.partition("=")[0] in wanted]


def _possible_bases(
    builder: Builder, dockerfile: Dockerfile, stage: Stage, arguments: list[str]
) -> Iterator[Image]:
    try:
        if stage.base and (known := builder.open(stage.base)):
            yield known
    except SourceError:
        pass
    # BuildKit keeps what it pulls to itself. Only the builder knows what the name meant.
    with tempfile.TemporaryDirectory(prefix="imagelint-") as empty:
        file = Path(empty, "Dockerfile")
        file.write_text(dockerfile.only_from(stage), encoding="utf-8")
        try:
            yield builder.build(str(file), empty, arguments, quiet=True)
        except BuildError:
            return


def _is_built_on(image: Image, base: Image) -> bool:
    """Layers alone do not tell: a stale copy of a base may differ only in its ENV."""

    def starts_with(whole: list[object], part: list[object]) -> bool:
        return whole[: len(part)] == part

    def steps(image: Image) -> list[object]:
        return [step.get("created_by") or "" for step in image.config.get("history") or ()]

    layers: list[list[object]] = [[layer.diff_id for layer in item.layers] for item in (image, base)]
    return starts_with(*layers) and starts_with(steps(image), steps(base))
