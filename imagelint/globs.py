"""Path patterns, as policies write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, cached_property

_TOKEN = re.compile(r"\*\*/|\*|\?|\[[^]/]+\]|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?]|\[[^]/]+\]")
_MEANING = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}


def translate(glob: str) -> str:
    """Return a regular expression for the whole of a glob."""

    def convert(token: str) -> str:
        if token.startswith("[") and len(token) > 1:
            body = re.escape(token[1:-1]).replace(r"\-", "-")
            return f"[^{body[1:]}]" if body.startswith("!") else f"[{body}]"
        return _MEANING.get(token) or re.escape(token)

    return "".join(map(convert, _TOKEN.findall(glob)))


class Globs:
    """Matches the end of a path by whole components, or all of it if the glob starts with "/".

    "*" stays within a component, and "**/" stands for any number of directories.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = tuple(patterns)
        # Most names fail on their first or last letters, and then no expression is ever compiled.
        literals = [_WILDCARD.split(pattern.rpartition("/")[2]) for pattern in self._patterns]
        self.starts = tuple(parts[0] for parts in literals)
        self._ends = tuple(parts[-1] for parts in literals)

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        parts = (("^" if glob.startswith("/") else "(?:^|/)") + translate(glob) for glob in self._patterns)
        return re.compile(f"(?:{'|'.join(parts)})\\Z")

    def may_match(self, name: str) -> bool:
        return name.startswith(self.starts) and name.endswith(self._ends)

    def matches(self, path: str) -> bool:
        return self.may_match(path.rpartition("/")[2]) and self._expression.search(path) is not None


@cache
def globs(patterns: tuple[str, ...]) -> Globs:
    return Globs(patterns)
