"""Asks the real dynamic loader of a root directory, under bwrap. The root is never changed.

    start, module, plugin = replay(root, "/usr/bin/python3", {}, ["/opt/module.so", "libplugin.so:global"])
    assert same_error(predicted_message, plugin.error)

The program's own code never runs. arm64 roots run under qemu.
"""

import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tests.support.compile import gcc, scratch_file
from tests.support.missing_tools import require

CRASH = "killed by a memory fault"
_PROBE = "/dev/probe/probe.so"
_QEMU = "/dev/qemu"
_WARNING = re.compile("no version information available|weak version|cannot be preloaded|has different size")
_FATAL = re.compile(
    "error while loading|not found \\(required by|symbol lookup error|relocation error|Inconsistency detected"
    "|^Error (loading|relocating)|^exec "
)


class RealStep(NamedTuple):
    request: str
    error: str | None
    loaded: list[str]  # real paths of the objects that the step added, in order


def replay(root, program, env=None, dlopen=(), cwd="/"):
    """Start a program, then let it open each NAME[:global][:lazy], by default with RTLD_NOW.

    If the start fails, or a step kills the process, that step is the last one.
    """
    path = real_path(root, os.path.join(cwd, program))
    with open(f"{root}{path}", "rb") as file:
        elf = ELFFile(file)
        is_arm = elf["e_machine"] == "EM_AARCH64"
        if not any(elf.iter_segments("PT_INTERP")):
            return [RealStep(program, None, [path])]

    env = dict(env or {})
    env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {_PROBE}"
    with tempfile.TemporaryDirectory() as exchange:
        shutil.copy(_probe(is_arm), f"{exchange}/probe.so")
        Path(exchange, "requests").write_bytes(b"".join(map(_encode, dlopen)))
        result = run(root, [program], env, cwd, arm=is_arm, mounts={"/dev/probe": exchange})
        report = Path(exchange, "report")
        records = os.fsdecode(report.read_bytes()).split("\0")[:-1] if report.exists() else []

    requests, steps = [program, *dlopen], []
    known, objects, error = set(), [], None
    for record in records:
        kind, text = record[0], record[1:]
        assert kind != "U", f"{program} has no dlopen; before glibc 2.34 it must link libdl"
        if kind == "E":
            error = text
        elif kind == "O" and text != _PROBE:
            objects.append(text)
        elif kind == ".":
            steps.append(RealStep(requests[len(steps)], error, [p for p in objects if p not in known]))
            known, objects, error = set(objects), [], None
    if len(steps) < len(requests):
        steps.append(RealStep(requests[len(steps)], _cause_of_death(result), []))
    return steps


def same_error(predicted, real):
    """Tell whether the model gave the loader's text, apart from the parts that it cannot know."""
    if predicted is None or real is None:
        return predicted == real
    if predicted.startswith("Inconsistency detected") or predicted.endswith("unsupported relocation type"):
        return real.startswith(predicted)  # a line number or a relocation type follows
    if real == CRASH:
        return predicted.endswith("(Bus error)") or ": : initial-exec TLS" in predicted
    if real.endswith("cannot open shared object file"):
        return predicted.startswith(real)  # under -z nodefaultlib no file may have been tried to set errno
    # For a symbol without a name, musl follows whatever pointer is left in memory.
    before, unnamed, after = predicted.partition(": : initial-exec TLS")
    if unnamed:
        return real.startswith(before + ": ") and real.endswith(unnamed[2:] + after)
    return predicted == real


def run(root, command, env=None, cwd="/", *, arm=False, mounts=None):
    """Run a command in a read-only view of a root, without network. `mounts` are writable, under /dev."""
    sandbox = ["bwrap", "--unshare-net", "--die-with-parent", "--clearenv"]
    for entry in os.scandir(root):  # one by one, since the root may lack /proc and /dev
        if entry.is_symlink():
            sandbox += ["--symlink", os.readlink(entry), f"/{entry.name}"]
        elif entry.name not in ("proc", "dev"):
            sandbox += ["--ro-bind", entry.path, f"/{entry.name}"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--chdir", cwd]
    for inside, outside in (mounts or {}).items():
        sandbox += ["--bind", outside, inside]
    for key, value in (env or {}).items():
        sandbox += ["--setenv", key, value]
    if arm:
        sandbox += ["--ro-bind", qemu(), _QEMU, _QEMU]
    return subprocess.run(
        [*sandbox, *command], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=120
    )


def qemu():
    return os.path.realpath(require("qemu-aarch64-static"))


def real_path(root, path):
    """Resolve a path as if `root` were the root directory."""
    real, pending = "", path.split("/")
    for _ in range(1000):
        if not pending:
            return real or "/"
        name = pending.pop(0)
        if name == "..":
            real = real.rpartition("/")[0]
        elif os.path.islink(f"{root}{real}/{name}"):
            target = os.readlink(f"{root}{real}/{name}")
            real, pending = "" if target.startswith("/") else real, target.split("/") + pending
        elif name not in ("", "."):
            real += f"/{name}"
    raise OSError(f"{path}: too many links")


@functools.cache
def processor():
    """Return this machine's x86-64 level and its $PLATFORM, as its own loader sees them."""
    text = subprocess.check_output(["/lib64/ld-linux-x86-64.so.2", "--list-diagnostics"], text=True)
    active = int(re.search(r"^dl_hwcaps_subdirs_active=(\w+)", text, re.M)[1], 16)
    return 1 + active.bit_count(), re.search(r'^dl_platform="(\w+)"', text, re.M)[1]


@functools.cache
def _probe(is_arm):
    source = Path(__file__).with_name("loader_probe.c").read_text()
    options = ["-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-lgcc"]
    return gcc(scratch_file(), source, *options, compiler="aarch64-linux-gnu-gcc" if is_arm else "gcc")


def _encode(request):
    name, flags = re.fullmatch("(.*?)((?::global|:lazy)*)", request, re.S).groups()
    return os.fsencode(f"{'-g'[':global' in flags]}{'-l'[':lazy' in flags]}{name}\0")


def _cause_of_death(result):
    # The kernel's refusals, in the words of container runtimes.
    text = re.sub(r"^bwrap: execvp (.*): (.*)", lambda m: f"exec {m[1]}: {m[2].lower()}", result.stderr)
    for line in text.split("\n"):
        if _FATAL.search(line) and not _WARNING.search(line):
            return line
    assert not text.startswith("bwrap:"), text
    crashed = result.returncode - 128 in (
        signal.SIGBUS,
        signal.SIGSEGV,
    )  # qemu turns the first into the second
    return CRASH if crashed else f"exit status {result.returncode}: {text.strip()}"
