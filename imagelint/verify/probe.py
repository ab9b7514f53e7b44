"""A library that makes a witness's dlopen calls from inside any dynamic program.

It is preloaded, so it runs once the real loader has started the program. It reports each call and exits,
and the program's main never runs. It exports nothing and has no thread-local data, so the process loads
what it would have loaded without it.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from imagelint.loader.model import Request
from imagelint.verify.machines import Call, Machine, Operand, Word
from imagelint.verify.shared_object import SharedObject

DIRECTORY = "/.imagelint"
PATH = f"{DIRECTORY}/probe.so"

_LAZY, _NOW, _GLOBAL = 1, 2, 0x100
_STDERR, _READ_EXECUTE, _PRIVATE = 2, 5, 2
_PAGE = 1 << 16


class Account(NamedTuple):
    """How far a process got, by the probe's account."""

    started: bool
    calls_made: int
    error: str | None  # what dlerror said of the first call that failed


@dataclass(frozen=True)
class Probe:
    requests: Sequence[Request]
    # Sets the probe's lines apart from whatever else the process prints.
    mark: str = field(default_factory=lambda: f"imagelint-{secrets.token_hex(8)}")

    def build(self, machine: Machine, glibc: tuple[int, int] | None, path: str = PATH) -> bytes:
        """Return the library that is to be preloaded from `path`. `glibc` is None for musl."""
        needed = [] if glibc is None else ["libc.so.6"] if glibc >= (2, 34) else ["libdl.so.2", "libc.so.6"]
        library, calls = SharedObject(machine, needed=needed), []

        def call(function: bytes | Word, *arguments: Operand | bytes) -> Word:
            target = library.imported(function) if isinstance(function, bytes) else function
            operands = [library.text(item) if isinstance(item, bytes) else item for item in arguments]
            calls.append(Call(target, operands, library.word()))
            return calls[-1].result

        names = [request.name.encode(errors="surrogateescape") for request in self.requests]
        code_at = _PAGE * (2 + sum(len(name) + 512 for name in names) // _PAGE)
        mark = self.mark.encode()
        result_format = b"\n" + mark + b" %d %lx %s " + mark + b"\n"
        # A library's constructor may start other programs, which would report too.
        parent = call(b"getppid")
        call(b"unsetenv", b"LD_PRELOAD")
        call(b"dprintf", _STDERR, b"\n%s %d started\n", mark, parent)
        # glibc searches on behalf of the object that calls dlopen, and code in no object counts as the
        # program's. So the calls go through a second mapping of the relay.
        file = call(b"open", path.encode(), 0)
        relay = call(b"mmap", 0, len(machine.relay), _READ_EXECUTE, _PRIVATE, file, code_at)
        for name, request in zip(names, self.requests, strict=True):
            mode = (_LAZY if request.lazy else _NOW) | _GLOBAL * request.is_global
            handle = call(relay, name, mode, library.imported(b"dlopen"))
            call(b"dprintf", _STDERR, result_format, parent, handle, call(b"dlerror"))
        call(b"_exit", 0)
        return library.finish(
            lambda at: machine.relay + machine.calling(calls, at + len(machine.relay)),
            constructor=len(machine.relay),
            code_at=code_at,
        )

    def read(self, output: str, parent: int = 0) -> Account:
        """`parent` is the ID of the process's parent. A container's first process has none."""
        results = re.findall(rf"^{self.mark} {parent} ([0-9a-f]+) (.*?) {self.mark}$", output, re.M | re.S)
        error = next((message for handle, message in results if handle == "0"), None)
        return Account(bool(results) or f"{self.mark} {parent} started" in output, len(results), error)

    def others(self, output: str) -> str:
        """Return the output without the probe's own lines."""
        return re.sub(rf"{self.mark} ([0-9]+ started|.*? {self.mark})", "", output, flags=re.S)
