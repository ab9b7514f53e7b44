"""Expands words: quotes, parameters, substitutions, splitting and file names."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from imagelint.startup.programs import absolute
from imagelint.startup.state import (
    ARGUMENTS,
    DOUBTFUL,
    KNOWN,
    MAX_VALUE,
    OPAQUE,
    UNKNOWN,
    State,
    TooLong,
    Word,
)

_TOKEN = re.compile(r"""\\.|\$[({']|\$(?:[A-Za-z_]\w*|[\d@*#?!$-])|[^\\$'"`(){}]+|.""", re.DOTALL | re.ASCII)
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`", "'": "'", "$'": "'", "(": ")"}
_PARAMETER = re.compile(
    r"([#!]?)(\w+|[@*#?!$-])(?:\[([@*]|\d{1,9})\])?(:?[-+=?]|##?|%%?|//?|:|$)(.*)", re.DOTALL
)
_ALTERNATIVES = re.compile(r"@\(([^()]*)\)")


class Piece(NamedTuple):
    text: str
    doubt: int = KNOWN
    quoted: bool = True
    splits: bool = False


_BREAK = Piece(" ", KNOWN, False, True)  # between the items of "$@"


def matches(text: str, pattern: str) -> bool:
    pattern = pattern.replace("[^", "[!")
    group = _ALTERNATIVES.search(pattern)
    options = [pattern.replace(group[0], option, 1) for option in group[1].split("|")] if group else [pattern]
    return any(fnmatchcase(text, option) for option in options)


def _joined(pieces: Iterable[Piece], as_pattern: bool = False) -> Word:
    pieces = list(pieces)
    text = "".join(glob.escape(piece.text) if as_pattern and piece.quoted else piece.text for piece in pieces)
    doubt = max((piece.doubt for piece in pieces), default=KNOWN)
    # Character classes and the rarer extended patterns are not matched here.
    rare = as_pattern and any(not piece.quoted and "[:" in piece.text for piece in pieces)
    return OPAQUE if rare or len(text) > MAX_VALUE else Word(text, doubt)


def _closing(text: str, start: int, closer: str) -> int:
    if closer == "'":
        return text.find("'", start) % (len(text) + 1)
    while match := _TOKEN.match(text, start):
        token, start = match[0], match.end()
        if token == closer:
            return match.start()
        if token in _CLOSERS and (closer == ")" or token in ("$(", "${", "`") or token + closer == '"}'):
            start = _closing(text, start, _CLOSERS[token]) + 1
        elif token == "'" and closer == "}":
            start = _closing(text, start, "'") + 1
    return len(text)


class Expander:
    def __init__(self, state: State, substitute: Callable[[str], Word]) -> None:
        self.state = state
        self.substitute = substitute

    def one(self, word: str) -> Word:
        return _joined(self._pieces(word, False))

    def pattern(self, word: str) -> Word:
        return _joined(self._pieces(word, False), as_pattern=True)

    def arithmetic(self, text: str) -> Word:
        """Sums are not worked out, so what they assign is not known."""
        for names in re.findall(r"\b(\w+) *(?:\+\+|--|[-+*/%|&^]?=(?!=))|(?:\+\+|--)(\w+)", text):
            self.state.set("".join(names), OPAQUE)
        return OPAQUE

    def fields(self, words: Iterable[str]) -> list[Word]:
        found: list[Word] = []
        for word in words:
            for pieces in self._split(word):
                plain = _joined(pieces)
                bare = "".join(piece.text for piece in pieces if not piece.quoted)
                if re.search(r"\{[^{]*(,|\.\.)", bare):
                    plain = OPAQUE  # brace expansion
                elif not plain.doubt and re.search(r"[*?]|\[.+\]|@\(", bare[:4096]):
                    found += [Word(path) for path in self.glob(_joined(pieces, True).text)] or [plain]
                    continue
                found.append(plain)
        return found

    def glob(self, pattern: str) -> list[str]:
        state, paths = self.state, [""]
        for part in pattern.split("/"):
            if not re.search(r"[*?[(]", part):
                paths = [f"{path}{part}/" for path in paths]
                continue
            parents, paths = paths, []
            for parent in parents:
                names = state.tree.children(absolute(parent, state.cwd))
                state.spend(1 + len(names) // 8)
                visible = (name for name in names if part[0] == "." or name[0] != ".")
                paths += sorted(f"{parent}{name}/" for name in visible if matches(name, part))
        return [path[:-1] for path in paths if state.tree.lstat(absolute(path[:-1], state.cwd))]

    def _split(self, word: str) -> Iterator[list[Piece]]:
        current: list[Piece] = []
        for piece in list(self._pieces(word, False)):
            parts = [piece.text]
            if piece is _BREAK:
                parts = ["", ""]
            elif piece.splits:
                ifs = self.state.get("IFS")
                piece = piece._replace(doubt=max(piece.doubt, UNKNOWN if ifs.doubt == UNKNOWN else KNOWN))
                if separators := ifs.text if ifs.items else " \t\n":
                    parts = re.split(f"[{re.escape(separators)}]", piece.text)
            self.state.spend(len(parts) // 2)
            for position, part in enumerate(parts):
                if position and current:
                    yield current
                    current = []
                if part or piece.quoted or piece.doubt:
                    current.append(piece._replace(text=part))
        if current:
            yield current

    def _pieces(self, text: str, quoted: bool) -> Iterator[Piece]:
        start = 0
        self.state.spend(len(text) // 256)
        while match := _TOKEN.match(text, start):
            token, start = match[0], match.end()
            self.state.spend()
            if token in _CLOSERS and token != "(" and not (quoted and token[-1] == "'"):
                end = _closing(text, start, _CLOSERS[token])
                inside, start = text[start:end], end + 1
                if token == "${":
                    yield from self._parameter(inside, quoted)
                elif token == '"':
                    yield from self._pieces(inside, True) if inside else [Piece("")]
                elif token[-1] == "'":
                    yield Piece(inside, UNKNOWN if token == "$'" and "\\" in inside else KNOWN)
                else:
                    output = self.arithmetic(inside) if inside.startswith("(") else self.substitute(inside)
                    yield Piece(*output, quoted, not quoted)
            elif token[0] == "$" and token[1:] not in ("", "'"):
                yield from self._parameter(token[1:], quoted)
            elif token[0] == "\\" and token[1:]:
                if token[1] != "\n":
                    yield Piece(token if quoted and token[1] not in '$`"\\' else token[1])
            elif not quoted and "~" in token:
                for position, part in enumerate(re.split(r"(?<![^:=])~(?![^/:])", token)):
                    if position:
                        yield from self._parameter("HOME", True)
                    yield Piece(part, KNOWN, False)
            else:
                yield Piece(token, KNOWN, quoted)

    def _parameter(self, text: str, quoted: bool) -> Iterator[Piece]:
        match = _PARAMETER.fullmatch(text)
        if not match or match[2] in "?!$":
            yield Piece(*OPAQUE)
            return
        prefix, name, index, operator, operand = match.groups()
        if name == "#":
            prefix, name = "#", ARGUMENTS
        elif prefix == "!":
            target = self.one(f"${{{name}}}")
            if target.doubt or index or not target.text.isidentifier():
                yield Piece(*OPAQUE)
                return
            name = target.text
        if name in "@*":
            name, index = ARGUMENTS, name
        elif name.isdecimal() and name != "0":
            name, index = ARGUMENTS, str(int(name[:9]) - 1)
        variable = self.state.get(name)
        several = index in ("@", "*")
        items = self.state.items(name) if variable.items or several else []
        # An item that is not known may stand for any number of items.
        shaky = items if several else items[: int(index or 0) + 1]
        doubt = max([variable.doubt, *(item.doubt for item in shaky)])
        if not several:
            items = items[int(index or 0) :][:1]
        value = " ".join(item.text for item in items[:1024])
        self.state.spend(sum(len(item.text) for item in items) // 256)

        if prefix == "#":
            value = str(len(items) if several else len(value))
        elif operator[-1:] in ("-", "+", "=", "?"):
            present = bool(value if operator[0] == ":" else items)
            if present == (operator[-1] == "+"):
                if operator[-1] == "=":
                    word = _joined([Piece("", doubt), *self._pieces(operand, quoted)])
                    self.state.set(name, word)
                    yield Piece(*word, quoted, not quoted)
                    return
                yield Piece("", max(doubt, DOUBTFUL if operator[-1] == "?" else KNOWN), quoted)
                for piece in self._pieces(operand, quoted):
                    yield piece if piece.quoted or piece is _BREAK else piece._replace(splits=True)
                return
            if operator[-1] == "+":
                value, several = "", False
        elif operator:
            value, doubt = OPAQUE if several else self._edit(Word(value, doubt), operator, operand)
            several = False
        if several and not prefix and not (quoted and index == "*"):
            for position, item in enumerate(items):
                if position:
                    yield _BREAK
                yield Piece(*item, quoted, not quoted)
        else:
            yield Piece(value, doubt, quoted, not quoted)

    def _edit(self, value: Word, operator: str, operand: str) -> Word:
        text = value.text
        if operator == ":":
            span = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", operand)
            return value._replace(text=text[int(span[1]) :][: int(span[2] or len(text))]) if span else OPAQUE
        if operator[0] == "/":
            old, _, new = operand.replace("\\/", "\0").partition("/")
            pattern, replacement = self.pattern(old.replace("\0", "/")), self.one(new.replace("\0", "/"))
            if not pattern.text or re.search(r"[*?[]|^[#%]", pattern.text):
                return OPAQUE
            if text.count(pattern.text) * len(replacement.text) > MAX_VALUE:
                raise TooLong
            text = text.replace(pattern.text, replacement.text, -1 if operator == "//" else 1)
            return Word(text, max(value.doubt, pattern.doubt, replacement.doubt))
        pattern, front = self.pattern(operand), operator[0] == "#"
        self.state.spend(len(text) // 8 + len(text) ** 2 // 2**16)
        for cut in sorted(range(len(text) + 1), reverse=front == (len(operator) == 2)):
            if matches(text[:cut] if front else text[cut:], pattern.text):
                text = text[cut:] if front else text[:cut]
                break
        return Word(text, max(value.doubt, pattern.doubt))
