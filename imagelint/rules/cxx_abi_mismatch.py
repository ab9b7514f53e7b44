"""Two C++ binaries were built with different settings of `_GLIBCXX_USE_CXX11_ABI`.

libstdc++ has two forms of `std::string` and `std::list`, and a function that uses them has a different
symbol in each. The function is there, under the other name. PyTorch has been built both ways, so this
often hits a prebuilt extension.

To fix it, rebuild the extension with the setting of the library that it links, or install the build
made for that library. No change to a search path helps.
"""

from __future__ import annotations

import re

from imagelint.elf.demangle import demangle
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem

_TAG = b"B5cxx11"
_OLD_TYPES = re.compile(rb"S[sb]|St4list")


def cause(case: Diagnosis) -> Problem | None:
    failure = case.failure
    if failure.requester is None or not case.load.subject.live:
        return None
    objects = dict.fromkeys((*failure.requester.dependencies.values(), *case.load.state.process.objects))
    for symbol in failure.symbols[:5]:
        stem = _function_name(symbol)
        for loaded in objects if stem else ():
            if loaded.elf and any(
                _are_twins(symbol, name, stem) for name in loaded.elf.exports.default if name.startswith(stem)
            ):
                theirs = int(b"cxx11" not in symbol)
                return Problem(
                    (("provider", loaded.path),),
                    f"{case.fails}: {case.needer} was built for the other C++ ABI than {loaded.path}, "
                    f"and finds no {demangle(symbol)}",
                    {
                        failure.requester.path: f"_GLIBCXX_USE_CXX11_ABI={1 - theirs}",
                        loaded.path: f"_GLIBCXX_USE_CXX11_ABI={theirs}",
                    },
                    advice=f"rebuild {failure.requester.path} with -D_GLIBCXX_USE_CXX11_ABI={theirs}",
                )
    return None


def _function_name(symbol: bytes) -> bytes:
    """Return the start of a mangled name, up to its ABI tag or its parameters."""
    start = re.match(rb"_Z(N[KVRO]*)?", symbol)
    if start is None:
        return b""
    end = start.end()
    while length := re.match(rb"\d{1,4}", symbol[end:]):
        end += length.end() + int(length[0])
        if not start[1]:  # not nested: what follows is a parameter
            break
    return symbol[:end] if end > start.end() else b""


def _are_twins(symbol: bytes, other: bytes, stem: bytes) -> bool:
    new, old = (symbol, other) if b"cxx11" in symbol else (other, symbol)
    if b"cxx11" not in new or b"cxx11" in old or _function_name(other) != stem:
        return False
    return new.replace(_TAG, b"") == old or _OLD_TYPES.search(old, len(stem)) is not None
