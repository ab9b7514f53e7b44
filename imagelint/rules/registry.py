"""Every rule. A rule is a module whose docstring is its page.

A module may define `cause(diagnosis)`, which explains one failed load, and `check(analysis)`, which
finds what is wrong though nothing fails.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from imagelint.errors import ConfigError, suggest

# A failed load goes to the first rule that explains it, so the general ones come last.
RULES = (
    "load-order-conflict",
    "wrong-architecture",
    "missing-interpreter",
    "broken-preload",
    "executable-stack",
    "static-tls",
    "unloadable-library",
    "shadowed-library",
    "deleted-library",
    "unreachable-library",
    "unmet-target",
    "broken-plugin",
    "cxx-abi-mismatch",
    "missing-library",
    "missing-version",
    "missing-symbol",
    "missing-command",
    "driver-stub",
    "baked-driver",
    "compat-outranks-driver",
    "known-bad-version",
    "split-family",
    "outranked-library",
    "duplicate-instance",
    "mixed-mpi",
    "file-clash",
    "relative-search-path",
    "duplicate-provider",
)


def module_of(rule: str) -> ModuleType:
    if rule not in RULES:
        raise ConfigError(f"unknown rule {rule!r}{suggest(rule, RULES)}")
    return import_module(f"{__package__}.{rule.replace('-', '_')}")


def page(rule: str) -> str:
    """Return a rule's documentation as Markdown. Its first line is a summary."""
    return (module_of(rule).__doc__ or "").strip()


def summary(rule: str) -> str:
    return page(rule).partition("\n")[0]


def reference() -> str:
    """Return docs/rules.md."""
    lines = [
        "# Rules",
        "",
        "<!-- Written by `imagelint explain --markdown`, from each rule's docstring. -->",
        "",
    ]
    lines += [
        "`imagelint explain RULE` prints the same pages. [Findings](findings.md) has the severities.",
        "",
    ]
    lines += ["| Rule | Finds |", "|---|---|"]
    lines += (f"| [`{rule}`](#{rule}) | {summary(rule)} |" for rule in sorted(RULES))
    lines += (f"\n## {rule}\n\n{page(rule)}" for rule in sorted(RULES))
    return "\n".join(lines) + "\n"
