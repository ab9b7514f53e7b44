from __future__ import annotations

import click

from imagelint.cli.shared import show
from imagelint.rules.registry import RULES, page, summary


@click.command("explain")
@click.argument(
    "rule", required=False, shell_complete=lambda _c, _p, start: [r for r in RULES if r.startswith(start)]
)
def command(rule: str | None) -> None:
    """Describe a rule, or list them all."""
    from imagelint.report.page import Page

    text = Page()
    if rule is None:
        for name in sorted(RULES):
            text.add(summary(name), label=f"{name}:")
    else:
        rule = rule.lower().replace("_", "-")
        for paragraph in f"{rule}\n\n{page(rule)}".split("\n\n"):
            for item in paragraph.replace("\n- ", "\0- ").split("\0"):
                text.add(" ".join(item.split()), hang=2 * item.startswith("- "))
            text.gap()
    show(str(text))
