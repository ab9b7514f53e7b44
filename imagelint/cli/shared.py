"""Options and output that several commands share."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from imagelint.cli.progress import terminal_progress
from imagelint.cli.sizes import SIZE
from imagelint.errors import DestinationError
from imagelint.options import Options
from imagelint.text import from_system

if TYPE_CHECKING:
    from imagelint.config import Config

F = TypeVar("F", bound=Callable[..., Any])
_CONFIG = "imagelint.config"
_FLAG = ParameterSource.COMMANDLINE


class _Option(click.Option):
    """A blank variable is unset. Several values go one on a line, or on one line as `split` takes them."""

    def __init__(self, *names: Any, split: Callable[[str], list[str]] | None = None, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self._split = split or (lambda text: text.split(","))

    def value_from_envvar(self, ctx: click.Context) -> Any:
        text = self.resolve_envvar_value(ctx) or ""
        if self.multiple:
            values = text.splitlines() if "\n" in text else self._split(text)
            return [value.strip() for value in values if value.strip()] or None
        return super().value_from_envvar(ctx) if text.strip() else None


def split_paths(text: str) -> list[str]:
    """Split at commas and spaces, except inside the name of something that exists."""
    is_whole = text.count(":/") <= 1 and os.path.exists(text.partition(":/")[0])
    for separator in (",", None):
        if not is_whole and len(parts := text.split(separator)) > 1:
            return [value for part in parts for value in split_paths(part.strip())]
    return [text]


# A comma or space in a value, as in CUDA_VISIBLE_DEVICES=0,1, starts nothing new.
split_assignments = re.compile(r"[,\s]+(?=[A-Za-z_]\w*=)").split


def option(name: str, *more_names: str, **settings: Any) -> Callable[[F], F]:
    """Declare an option that can also be set as IMAGELINT_<OPTION>."""
    variable = "IMAGELINT_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *more_names, cls=_Option, envvar=variable, **settings)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def _variables(
    _context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, str]:
    for item in items:
        if "=" not in item[1:]:
            raise click.BadParameter(f"expected KEY=VALUE, not {item!r}")
    return dict(from_system(item).partition("=")[::2] for item in items)


cache_dir_option = option("--cache-dir", metavar="DIR", help="Where to keep indexed layers.")
cache_size_option = option("--cache-size", type=SIZE, help="The most that the cache keeps (default 2G).")
fail_on_option = option(
    "--fail-on",
    type=choice("error", "warning", "never"),
    default="error",
    help="What makes the exit status 1.",
)
notes_option = option("--notes", is_flag=True, help="Show notes too.")
baseline_option = option(
    "--baseline",
    metavar="REPORT|SOURCE",
    help="Count only what an earlier JSON report or another image lacks.",
)
verify_option = option(
    "--verify", is_flag=True, help="Replay each witness with the image's real loader, in Docker or Podman."
)
text_or_json = option(
    "--format", "form", type=choice("text", "json"), default="text", help="How to print the result."
)

_IMAGE_OPTIONS: list[Callable[[Any], Any]] = [
    option(
        "--policy",
        "policies",
        multiple=True,
        metavar="NAME|FILE",
        split=split_paths,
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
        split=split_assignments,
        callback=_variables,
        help="A variable that is set at run time.",
    ),
    option(
        "--mount",
        "mounts",
        multiple=True,
        metavar="HOST:CONTAINER",
        split=split_paths,
        help="A file or directory that is mounted at run time.",
    ),
    option("--platform", metavar="OS/ARCH", help="Which image of a multi-platform index to read."),
    option("--insecure", is_flag=True, help="Allow plain HTTP and unverified certificates."),
    option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="How many layers to read at once."),
    option(
        "--config", metavar="FILE", help="Read this instead of the nearest .imagelint.toml or pyproject.toml."
    ),
    option("--no-config", is_flag=True, help="Read no configuration file."),
    cache_dir_option,
    cache_size_option,
    option("--no-cache", is_flag=True, help="Neither read nor write the layer cache."),
    option("--quiet", "-q", is_flag=True, help="Show no progress."),
]


def reads_image(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading an image, gathered in its `options` argument."""

    @functools.wraps(command)
    def run(*, no_cache: bool, quiet: bool, config: str | None, no_config: bool, **arguments: Any) -> None:
        _configure(arguments, config, no_config)
        given: Any = {name: arguments.pop(name) for name in Options.__annotations__ if name in arguments}
        with terminal_progress(quiet) as progress:
            command(options={**given, "cache": not no_cache, "progress": progress}, **arguments)

    for decorate in reversed(_IMAGE_OPTIONS):
        decorate(run)
    return run


def _configure(arguments: dict[str, Any], file: str | None, no_config: bool) -> None:
    """Fill in from the configuration file whatever neither a flag nor a variable gave."""
    from imagelint.config import Config, find_config, load_config

    context = click.get_current_context()
    source = context.get_parameter_source
    if no_config and not (source("config") is _FLAG and source("no_config") is not _FLAG):
        config = Config()
    else:
        config = load_config(file) if file else find_config(arguments.get("build_context", "."), ".")
    context.meta[_CONFIG] = config
    for name in ("policies", "runtime", "fail_on"):
        if source(name) is ParameterSource.DEFAULT and getattr(config, name):
            arguments[name] = getattr(config, name)


def current_config() -> Config:
    """Return the configuration of a command that `reads_image`."""
    config: Config = click.get_current_context().meta[_CONFIG]
    return config


def wants_color() -> bool:
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty())


def show(text: str, options: Options | None = None) -> None:
    """Print a result, once any progress display is out of its way."""
    if options:
        options["progress"].end()
    try:
        click.echo(text, nl=False, color=True)
    except BrokenPipeError:
        raise  # click ends quietly, as `head` expects
    except OSError as error:
        sys.stdout = None  # or Python would try again at exit, and complain
        raise DestinationError(f"cannot write to standard output: {error.strerror}") from None
