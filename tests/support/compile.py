"""Builds tiny real shared objects and programs with `as` and `ld`, in a few milliseconds each.

    library(root / "opt/lib/libx.so.1", defines=["new@@X_2", "old@X_1", "plain"], runpath="$ORIGIN")
    program(root / "bin/app", needed=["libx.so.1"], calls=["libx.so.1:new@X_2", "plain"])

Nothing that a file names has to exist: it is linked against stand-ins. A program exits 0 without
using what it imports.
"""

import atexit
import functools
import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Target(NamedTuple):
    assembler: tuple
    linker: tuple
    interpreter: str
    libc: str
    call: str
    read: str
    start: str = ""
    initial_exec: str = ""


_X86_64 = Target(
    ("as",),
    ("ld",),
    "/lib64/ld-linux-x86-64.so.2",
    "libc.so.6",
    call="call {}@PLT",
    read="movq {}@GOTPCREL(%rip), %rax",
    start="""
        mov %rdx, %r9; pop %rsi; mov %rsp, %rdx; and $-16, %rsp; push %rax; push %rsp
        xor %r8d, %r8d; xor %ecx, %ecx; lea 1f(%rip), %rdi; call __libc_start_main@PLT
        1: xor %eax, %eax; ret""",
    initial_exec="movq {}@gottpoff(%rip), %rax",
)
TARGETS = {
    "x86_64": _X86_64,
    "musl": _X86_64._replace(interpreter="/lib/ld-musl-x86_64.so.1", libc="libc.so"),
    "aarch64": Target(
        ("aarch64-linux-gnu-as",),
        ("aarch64-linux-gnu-ld",),
        "/lib/ld-linux-aarch64.so.1",
        "libc.so.6",
        call="bl {}",
        read="adrp x0, :got:{0}; ldr x0, [x0, :got_lo12:{0}]",
        start="""
            mov x5, x0; ldr x1, [sp]; add x2, sp, 8; mov x6, sp; adr x0, 1f; mov x3, 0; mov x4, 0
            bl __libc_start_main
            1: mov w0, 0; ret""",
        initial_exec="adrp x0, :gottprel:{0}; ldr x0, [x0, :gottprel_lo12:{0}]",
    ),
    # For libraries only.
    "i386": Target(
        ("as", "--32"), ("ld", "-melf_i386"), "", "", call="call {}@PLT", read="movl {}@GOT(%ebx), %eax"
    ),
}
_numbers = itertools.count()


def library(path, soname=..., **description):
    """Write a shared object. Its soname is its file name unless given; None leaves it without one.

    needed          DT_NEEDED names, in order
    rpath, runpath  one or the other
    defines         functions: "f", "f@@V" (default version) or "f@V" (hidden version)
    versions        version names in order, with or without symbols; by default those in `defines`
    calls           imports that can bind lazily: "f", or "libx.so.1:f@V" for a version of a needed library
    reads           imports that bind at once, in the same form
    weak            the same, but weak
    static_tls      size of a thread-local block with the initial-exec model
    options         more for ld, such as ["-z", "now"] or ["-z", "execstack"]
    target          a key of TARGETS
    """
    soname = Path(path).name if soname is ... else soname
    return _link(path, ["-shared", *(["-soname", soname] if soname else [])], **description)


def program(path, *, interpreter=None, pie=True, needed=(), target="x86_64", **description):
    """Write a program, described like a library. It needs libc last, and exports what it defines."""
    tools = TARGETS[target]
    kind = ["-pie" if pie else "-no-pie", "--export-dynamic", "-I", interpreter or tools.interpreter]
    needed = dict.fromkeys([*needed, tools.libc])
    return _link(path, kind, needed=needed, target=target, is_program=True, **description)


def gcc(path, source, *options, compiler="gcc"):
    """Write what a C compiler makes of `source`, for whatever the two functions above cannot describe."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    _run([compiler, "-o", path, "-x", "c", "-", "-x", "none", *options], source)
    return Path(path)


def _link(
    path,
    kind,
    *,
    needed=(),
    rpath=None,
    runpath=None,
    defines=(),
    versions=(),
    calls=(),
    reads=(),
    weak=(),
    static_tls=0,
    options=(),
    target="x86_64",
    is_program=False,
):
    assert rpath is None or runpath is None, "ld writes only one of the two"
    tools = TARGETS[target]
    lines, supplied = [".text"], {name: [] for name in needed}
    if is_program:
        lines += [".globl _start", "_start:", tools.start]
        supplied[tools.libc].append("__libc_start_main")
    for position, reference in enumerate([*calls, *reads, *weak]):
        file, _, symbol = reference.rpartition(":")
        if file or is_program:
            supplied[file or tools.libc].append(symbol)
        if "@" in symbol:
            alias = symbol.replace("@", "_at_")
            lines.append(f".symver {alias}, {symbol}")
            symbol = alias
        if reference in weak:
            lines.append(f".weak {symbol}")
        lines.append((tools.call if position < len(calls) else tools.read).format(symbol))
    for position, symbol in enumerate(defines):
        label = f"definition{position}" if "@" in symbol else symbol
        lines += [f".globl {label}", f".type {label}, %function", f"{label}: ret"]
        lines += [f".symver {label}, {symbol}, remove"] if "@" in symbol else []
    if static_tls:
        lines += [tools.initial_exec.format("block"), '.section .tbss, "awT", %nobits']
        lines += [".balign 8", f"block: .zero {static_tls}"]

    command = [*tools.linker, *kind, "-s", "-z", "noexecstack", "-z", "noseparate-code", "--no-relax"]
    command += ["-z", "max-page-size=4096", "--build-id", *options, "-o", path]
    if rpath is not None:
        command += ["--disable-new-dtags", f"-rpath={rpath}"]
    if runpath is not None:
        command += ["--enable-new-dtags", f"-rpath={runpath}"]
    named = [symbol.rpartition("@")[2] for symbol in defines if "@" in symbol]
    if versions := tuple(dict.fromkeys([*versions, *named])):
        command += ["--version-script", _version_script(versions)]
    command.append(_assemble(target, "\n".join(lines) + "\n"))
    command += [_stand_in(target, name, tuple(sorted(set(symbols)))) for name, symbols in supplied.items()]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).unlink(missing_ok=True)
    _run(command)
    return Path(path)


def _run(command, source=None):
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, f"{command}: {result.stderr}"


@functools.cache
def _directory():
    directory = tempfile.mkdtemp(prefix="imagelint-compile-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def scratch_file():
    """Return a new path in a directory that lasts as long as this process."""
    return _directory() / str(next(_numbers))


@functools.cache
def _version_script(versions):
    path = scratch_file()
    path.write_text("".join(f"{version} {{}};\n" for version in versions))
    return path


@functools.cache
def _assemble(target, source):
    path = scratch_file()
    _run([*TARGETS[target].assembler, "-o", path], source)
    return path


@functools.cache
def _stand_in(target, name, symbols):
    return library(scratch_file(), name, defines=symbols, target=target)
