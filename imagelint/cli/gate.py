from __future__ import annotations

import os

import click

from imagelint.cli.outputs import Output, format_option, write_reports
from imagelint.cli.shared import (
    baseline_option,
    choice,
    current_config,
    fail_on_option,
    notes_option,
    option,
    reads_image,
    split_assignments,
)
from imagelint.options import Options


def _build_args(
    _context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, str]:
    """As with Docker, a name alone takes its value from the environment."""
    parts = (item.partition("=") for item in items)
    return {
        key: value if given else os.environ[key] for key, given, value in parts if given or key in os.environ
    }


@click.command("gate")
@click.argument("build_context", metavar="DIR", type=click.Path(file_okay=False))
@click.argument("extra", metavar="[-- BUILD_OPTION...]", nargs=-1)
@option("--dockerfile", "--file", "-f", "dockerfile", metavar="FILE", help="The default is DIR/Dockerfile.")
@option(
    "--build-arg",
    "build_args",
    multiple=True,
    metavar="KEY[=VALUE]",
    split=split_assignments,
    callback=_build_args,
    help="Passed to the build.",
)
@option("--target", metavar="STAGE", help="The stage to build.")
@option("--network", metavar="MODE", help="The network of RUN instructions.")
@option("--tag", "-t", "tags", multiple=True, metavar="NAME", help="Keep the image under this name.")
@option("--engine", type=choice("docker", "podman"), help="The default is Docker, if it is running.")
@baseline_option
@format_option
@fail_on_option
@notes_option
@reads_image
def command(
    build_context: str,
    extra: tuple[str, ...],
    dockerfile: str | None,
    build_args: dict[str, str],
    target: str | None,
    network: str | None,
    tags: tuple[str, ...],
    engine: str | None,
    baseline: str | None,
    outputs: list[Output],
    fail_on: str,
    notes: bool,
    options: Options,
) -> None:
    """Build a Dockerfile, and fail on what its base image did not have.

    With --baseline, the image is compared with that alone. Options after -- go to the build as they are.
    """
    from imagelint.gate.run import Build, gate
    from imagelint.review import prepare_review

    quiet = click.get_current_context().params["quiet"]
    build = Build(build_context, dockerfile, build_args, target, network, tags, extra, engine, quiet)
    review = prepare_review(current_config(), options, notes=notes, baseline=baseline)
    report = review.gather([gate(build, review, options)], fail_on)
    write_reports(report, outputs, options)
    if report.failed:
        raise click.exceptions.Exit(1)
