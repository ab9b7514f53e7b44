from __future__ import annotations

from typing import TYPE_CHECKING

import click

from imagelint.cli.shared import cache_dir_option, cache_size_option, show, text_or_json
from imagelint.cli.sizes import SIZE, size_text
from imagelint.errors import ImagelintError
from imagelint.text import printable

if TYPE_CHECKING:
    from imagelint.index.cache import CacheInfo


@click.group("cache")
def command() -> None:
    """Show or empty the cache of indexed layers."""


@command.command()
@cache_dir_option
@cache_size_option
@text_or_json
def info(cache_dir: str | None, cache_size: int | None, form: str) -> None:
    """Show where the cache is, and how much it holds."""
    from imagelint.index.cache import LayerCache
    from imagelint.report.formats import to_json

    held = LayerCache(cache_dir, cache_size).info()
    if form == "json":
        show(
            to_json(
                {"directory": printable(str(held.directory)), **_figures(held), "max_size": held.max_size}
            )
        )
    else:
        show(f"{printable(str(held.directory))}: {_amount(held)} of at most {size_text(held.max_size)}\n")


@command.command()
@click.option("--keep", type=SIZE, default="0", help="Keep this much of what was used last, such as 500M.")
@cache_dir_option
@text_or_json
def prune(keep: int, cache_dir: str | None, form: str) -> None:
    """Empty the cache, or shrink it. Scans may go on meanwhile."""
    from imagelint.index.cache import LayerCache
    from imagelint.report.formats import to_json

    cache = LayerCache(cache_dir)
    pruned = cache.prune(keep)
    if pruned.problem:
        raise ImagelintError(f"cannot prune {cache.directory}: {pruned.problem}")
    left = cache.info()
    if form == "json":
        show(to_json({"removed": _figures(pruned), "left": _figures(left)}))
    else:
        show(f"Removed {_amount(pruned)}; left {_amount(left)}\n")


def _figures(part: CacheInfo) -> dict[str, int]:
    return {"layers": part.layers, "size": part.size}


def _amount(part: CacheInfo) -> str:
    from imagelint.report.page import counted

    return f"{counted(part.layers, 'layer')} in {size_text(part.size)}"
