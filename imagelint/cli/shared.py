"""Options and output that several commands share."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from imagelint.cli.progress import terminal_progress
from imagelint.options import Options

F = TypeVar("F", bound=Callable[..., Any])


def option(name: str, *more_names: str, **settings: Any) -> Callable[[F], F]:
    """Declare an option that can also be set as IMAGELINT_<OPTION>."""
    variable = "IMAGELINT_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *more_names, envvar=variable, **settings)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def _variables(
    _context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, str]:
    for item in items:
        if "=" not in item[1:]:
            raise click.BadParameter(f"expected KEY=VALUE, not {item!r}")
    return dict(item.partition("=")[::2] for item in items)


cache_dir_option = option("--cache-dir", metavar="DIR", help="Where to keep indexed layers.")
text_or_json = option(
    "--format", "form", type=choice("text", "json"), default="text", help="How to print the result."
)

_IMAGE_OPTIONS: list[Callable[[Any], Any]] = [
    option(
        "--policy",
        "policies",
        multiple=True,
        metavar="NAME|FILE",
        help="Add a target (aws-efa, infiniband, gke) or a policy file.",
    ),
    option(
        "--runtime",
        metavar="NAME",
        help="How the image is started: docker (default), kubernetes, pyxis or apptainer.",
    ),
    option(
        "--env",
        "-e",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_variables,
        help="A variable that is set at run time.",
    ),
    option(
        "--mount",
        "mounts",
        multiple=True,
        metavar="HOST:CONTAINER",
        help="A file or directory that is mounted at run time.",
    ),
    option("--platform", metavar="OS/ARCH", help="Which image of a multi-platform index to read."),
    option("--insecure", is_flag=True, help="Allow plain HTTP and unverified certificates."),
    option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="How many layers to read at once."),
    cache_dir_option,
    option("--no-cache", is_flag=True, help="Neither read nor write the layer cache."),
    option("--quiet", "-q", is_flag=True, help="Show no progress."),
]


def reads_image(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading an image, gathered in its `options` argument."""

    @functools.wraps(command)
    def run(*, no_cache: bool, quiet: bool, **arguments: Any) -> None:
        given: Any = {name: arguments.pop(name) for name in Options.__annotations__ if name in arguments}
        with terminal_progress(quiet) as progress:
            command(options={**given, "cache": not no_cache, "progress": progress}, **arguments)

    for decorate in reversed(_IMAGE_OPTIONS):
        decorate(run)
    return run


def wants_color() -> bool:
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty())


def show(text: str, options: Options | None = None) -> None:
    """Print a result, once any progress display is out of its way."""
    if options:
        options["progress"].end()
    click.echo(text, nl=False, color=True)
