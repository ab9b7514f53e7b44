"""The answer of `why`, for a person at a terminal."""

from __future__ import annotations

from collections import Counter

from imagelint.explore.removal import Removal
from imagelint.explore.why import REUSED, Answer, Provider, User
from imagelint.report.page import Page, counted
from imagelint.report.text import COLORS, layer_text
from imagelint.rules.problem import listing

_MOST_PROVIDERS = 12
_MOST_LISTED = 4
_NOUNS = {"tool": "program", "opened": "opened file", "module": "Python module"}


def render_why(answer: Answer, *, color: bool = False, everything: bool = False) -> str:
    page = Page(color=color)
    most = None if everything else _MOST_LISTED
    count = counted(len(answer.providers), "provider") if answer.providers else "no provider"
    page.add(f"{count} in the image", label=f"{answer.kind} {answer.query}:")
    shown = answer.providers[: None if everything else _MOST_PROVIDERS]
    for provider in shown:
        page.gap()
        _add_provider(page, provider, most)
    page.gap()
    _add_rest(page, len(answer.providers) - len(shown), 0)
    if answer.host_users:
        page.add(label="the host's driver supplies it at run time")
        _add_users(page, answer.host_users, most)
    page.gap()
    for unmet in answer.unmet[:most]:
        page.add(unmet.title, label="fails now:", color="red")
        page.add(unmet.error, indent=2)
    _add_rest(page, len(answer.unmet[most:]) if most else 0, 0)
    page.gap()
    for finding in answer.findings[:most]:
        label = f"{finding.severity}[{finding.rule}]:"
        page.add(finding.message, label=label, color=COLORS[finding.severity])
    _add_rest(page, len(answer.findings[most:]) if most else 0, 0)
    return str(page)


def _add_provider(page: Page, provider: Provider, most: int | None) -> None:
    page.add(label=provider.path, color="cyan")
    if facts := list(filter(None, [provider.version, *provider.packages])):
        page.add("; ".join(facts), indent=2)
    if provider.layer:
        page.add(layer_text(provider.layer), indent=2)
    if provider.defines:
        page.add(listing(provider.defines[::-1], most or len(provider.defines)), label="defines:", indent=2)
    _add_users(page, provider.users, most)
    if provider.without:
        _add_removal(page, provider.without, most)
    elif provider.loaded_by:
        loads = counted(provider.loaded_by, "program, module or plugin", "programs, modules and plugins")
        page.add(f"not simulated; loaded for {loads}", label="without it:", indent=2)
    else:
        page.add("no working program, module or plugin is known to load it", label="without it:", indent=2)


def _add_users(page: Page, users: list[User], most: int | None) -> None:
    by_reason: dict[str, list[str]] = {}
    # A file that finds this copy by itself says more than one that happened to come second.
    finders = {user.path for user in users if user.reason != REUSED}
    for user in users:
        if user.reason != REUSED or user.path not in finders:
            by_reason.setdefault(user.reason, []).append(user.path)
    for reason, paths in sorted(by_reason.items(), key=lambda item: item[0].startswith(REUSED)):
        page.add(f"{reason}:", label=f"{counted(len(paths), 'file gets', 'files get')} it", indent=2)
        for path in paths[:most]:
            page.add(path, indent=4)
        _add_rest(page, len(paths) - len(paths[:most]), 4)


def _add_removal(page: Page, removal: Removal, most: int | None) -> None:
    roles = Counter(_NOUNS.get(item.role, item.role) for item in removal.breaks)
    counts = listing([counted(number, noun) for noun, number in roles.items()], len(roles))
    verdict = f"{counts} would break" if counts else "nothing would break"
    page.add(verdict, label="without it:", indent=2, color="red" if counts else "green")
    for item in removal.breaks[:most]:
        page.add(f"{item.title}: {item.error.removeprefix(f'{item.path}: ')}", indent=4)
    _add_rest(page, len(removal.breaks) - len(removal.breaks[:most]), 4)
    for path, number in removal.successors.items():
        page.add(f"{counted(number, 'load')} would work with {path} instead", indent=4)


def _add_rest(page: Page, number: int, indent: int) -> None:
    if number:
        page.add(f"and {number:,} more (--all)", indent=indent)
