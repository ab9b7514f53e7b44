"""Splits shell source into statements and words.

The grammar gets the inside of words wrong: it cuts `A=$B:/x$C/y` in two and takes a carriage return for a
space. So it parses a copy of the same length with those parts blanked, and words are read from the original.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

_BLANKED = re.compile(
    rb"""\r | \$\w+ | \$[@*\#?!$-] | \$\{[^{}'"`\n]*\} | [@+]\([\w.|*-]+\)"""
    rb"""| \$?(?<!for)(?<!for[ ])\(\([^()\n]*\)\)"""
    rb"""| (?<![^\s;&|(])\[(?=\s) | (?<=\s)\](?![^\s;&|)])""",  # "[" is a command like any other
    re.VERBOSE,
)
_NOT_WORDS = ("comment", "file_redirect", "herestring_redirect")


class Script(NamedTuple):
    path: str
    source: bytes
    first_line: int = 1

    def parse(self) -> Node:
        return _parse(self.source)

    def line(self, node: Node) -> int:
        return self.first_line + node.start_point[0]

    def first_command(self, node: Node) -> Script | None:
        """Return the first line of a broken statement, if it can stand alone.

        A shell reads no further than it runs, and pip's launchers go on in Python after an `exec`.
        """
        first = next((child for child in node.children if child.type != "comment"), node)
        line = Script(self.path, self.source[first.start_byte :].partition(b"\n")[0], self.line(first))
        return None if line.parse().has_error else line

    def words(self, nodes: Iterable[Node]) -> list[str]:
        """Return words as written. Nodes that touch are one word."""
        spans: list[list[int]] = []
        for node in nodes:
            if node.type in _NOT_WORDS:
                continue
            if spans and self.source[spans[-1][1] : node.start_byte][:3] in (b"", b"\\\n"):
                spans[-1][1] = node.end_byte
            else:
                spans.append([node.start_byte, node.end_byte])
        return [self.source[start:end].decode(errors="replace") for start, end in spans]

    def test_words(self, node: Node) -> Iterator[str]:
        """Yield the words of `[[ ]]`, whose operators the grammar nests in the wrong order."""
        for child in node.children:
            if child.type.endswith(("unary_expression", "binary_expression", "parenthesized_expression")):
                yield from self.test_words(child)
            else:
                yield from self.words([child])


def statements(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.is_named and node.type != "comment"]


@lru_cache(maxsize=256)
def _parse(source: bytes) -> Node:
    import tree_sitter
    import tree_sitter_bash

    for _ in range(3):  # from the inside out
        source = _BLANKED.sub(lambda match: b"." * len(match[0]), source)
    source = source.replace(b" == ", b" != ")  # what follows "==" would be read as a regular expression
    source = re.sub(rb"\b(for \w+) do\b", rb"\1;do", source)
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    return parser.parse(source + b"\n").root_node
