"""Decides `test` and `[[ ]]` where the image alone can."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence

from imagelint.index.model import DIRECTORY, FILE
from imagelint.rootfs.tree import is_under
from imagelint.startup.programs import absolute
from imagelint.startup.state import State, Status, Word, negate
from imagelint.startup.words import matches

_HOST_DIRECTORIES = ("/proc", "/sys", "/dev")
_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
EQUALITY = ("=", "==", "!=")


def evaluate(state: State, words: Sequence[Word], extended: bool = False) -> Status:
    """With `extended`, the right side of an equality is a pattern."""
    state.spend(len(words))
    texts = [word.text for word in words]
    if len(words) == 3 and (texts[1] in EQUALITY or texts[1] in _NUMERIC):
        left, sign, right = texts
        if any(word.doubt for word in words):
            return None
        if sign in EQUALITY:
            return (matches(left, right) if extended else left == right) == (sign != "!=")
        numbers = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in (left, right))
        return bool(_NUMERIC[sign](int(left), int(right))) if numbers else None
    for joints, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        depth = 0
        for position, text in enumerate(texts):
            depth += (text == "(") - (text == ")")
            if text in joints and not depth and 0 < position < len(words) - 1:
                sides = [
                    evaluate(state, side, extended) for side in (words[:position], words[position + 1 :])
                ]
                return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) > 1 and texts[0] == "!":
        return negate(evaluate(state, words[1:], extended))
    if len(words) > 2 and (texts[0], texts[-1]) == ("(", ")"):
        return evaluate(state, words[1:-1], extended)
    if len(words) == 2 and texts[0] not in ("-z", "-n", "-v", "-t"):
        return _file_test(state, texts[0], words[1])
    if len(words) > 2 or any(word.doubt for word in words) or texts[:1] == ["-t"]:
        return None
    if len(words) < 2:
        return any(texts)
    if texts[0] == "-v":
        return None if state.get(texts[1]).doubt else bool(state.get(texts[1]).items)
    return bool(texts[1]) == (texts[0] == "-n")


def _file_test(state: State, flag: str, name: Word) -> Status:
    if not name.text:
        return None if name.doubt else False
    path = absolute(name.text, state.cwd)
    node = state.tree.resolve(path)
    if node is None:
        state.tested.add(path)
    if node is None or name.doubt or any(is_under(node.path, top) for top in _HOST_DIRECTORIES):
        return None
    if name.text[0] != "/" and state.get("PWD").doubt:
        return None
    entry = node.entry
    answers = {
        "-e": True,
        "-f": entry.kind == FILE,
        "-d": entry.kind == DIRECTORY,
        "-r": bool(entry.mode & 0o004) or None,  # otherwise it depends on the user
        "-x": bool(entry.mode & 0o001) or (None if entry.mode & 0o110 else False),
        "-s": entry.size > 0 or None,
    }
    return answers.get(flag)
