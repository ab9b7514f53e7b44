"""The `imagelint` command. Each subcommand is a module, which imports its work only when it runs."""

from __future__ import annotations

import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from imagelint.errors import ImagelintError, describe_failure
from imagelint.text import printable
from imagelint.version import __version__

COMMANDS = ("scan", "fix", "gate", "diff", "trace", "why", "graph", "triage", "explain", "cache")
COULD_NOT_RUN = 2
INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"imagelint.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ImagelintError as error:
            message, status = f"error: {printable(str(error))}", COULD_NOT_RUN
        except MemoryError:
            message, status = "error: out of memory", COULD_NOT_RUN
        except KeyboardInterrupt:
            message, status = "interrupted", INTERRUPTED
        click.echo(message, err=True)
        raise click.exceptions.Exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="imagelint")
def cli() -> None:
    """Find and repair shared-library conflicts in container images.

    Exit status: 0 clean, 1 findings, 2 could not run. Any option can be set as IMAGELINT_<OPTION>.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A scan makes millions of objects that live until it ends. The collector would walk them again and again.
    gc.set_threshold(500_000, 50, 100)
    try:
        cli(prog_name="imagelint")
    except Exception as error:
        # Exit status 1 would read as "findings", and a pipeline must be able to tell the two apart.
        if os.environ.get("IMAGELINT_DEBUG"):
            raise
        click.echo(f"error: {printable(describe_failure(error))}", err=True)
        sys.exit(COULD_NOT_RUN)
    finally:
        gc.freeze()  # spares the collection at exit
