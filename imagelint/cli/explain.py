from __future__ import annotations

import click

from imagelint.cli.shared import show
from imagelint.rules.registry import RULES, page, reference, summary


@click.command("explain")
@click.argument(
    "rule", required=False, shell_complete=lambda _c, _p, start: [r for r in RULES if r.startswith(start)]
)
@click.option("--markdown", is_flag=True, help="Print every rule's page as one Markdown document.")
def command(rule: str | None, markdown: bool) -> None:
    """Describe a rule, or list them all."""
    from imagelint.report.page import Page

    if markdown:
        show(reference())
        return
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
