"""The ELF files that imagelint writes, under each real loader. arm64 runs in qemu."""

import os

import pytest
from elftools.elf.elffile import ELFFile

from imagelint.elf.reader import parse_elf
from imagelint.loader.model import Request
from imagelint.verify.machines import machine_of
from imagelint.verify.probe import Probe
from imagelint.verify.shared_object import SharedObject
from sample_images.build import ensure
from tests.support import compile
from tests.support.missing_tools import require
from tests.support.servers import run

LOADERS = {
    "glibc-2.36": ("hpc", "usr/lib/x86_64-linux-gnu", "ld-linux-x86-64.so.2", "gcc", "x86_64", (2, 36)),
    # As for a glibc in which dlopen is still in libdl.
    "libdl": ("hpc", "usr/lib/x86_64-linux-gnu", "ld-linux-x86-64.so.2", "gcc", "x86_64", (2, 28)),
    "glibc-2.41": (
        "glibc-2.41",
        "usr/lib/x86_64-linux-gnu",
        "ld-linux-x86-64.so.2",
        "gcc",
        "x86_64",
        (2, 41),
    ),
    "musl": ("musl", "usr/lib/x86_64-linux-musl", "libc.so", "musl-gcc", "musl", None),
    "arm64": (
        "arm64",
        "lib/aarch64-linux-gnu",
        "ld-linux-aarch64.so.1",
        "aarch64-linux-gnu-gcc",
        "aarch64",
        (2, 36),
    ),
}


class Bench:
    def __init__(self, name, directory):
        image, libraries, loader, self.compiler, self.target, self.glibc = LOADERS[name]
        self.directory = directory
        system = ensure(image) / "root" / libraries
        emulator = [require("qemu-aarch64-static")] * (name == "arm64")
        self.command = [*emulator, system / loader, "--library-path", f"{system}:{directory}/host"]
        self.app = self.build("app", 'int puts(); int main() { puts("main ran"); }', "-Wl,-rpath,$ORIGIN/own")
        self.machine = machine_of(parse_elf(self.app.read_bytes()))

    def build(self, name, source, *options):
        return compile.gcc(self.directory / name, source, "-w", *options, compiler=self.compiler)

    def library(self, name, **description):
        return compile.library(self.directory / name, target=self.target, **description)

    def probe(self, *requests):
        probe, path = Probe([Request.parse(str(text)) for text in requests]), self.directory / "probe.so"
        path.write_bytes(probe.build(self.machine, self.glibc, str(path)))
        done = run(*self.command, "--preload", path, self.app)
        assert "main ran" not in done.stdout
        return probe.read(done.stderr, os.getpid())


@pytest.fixture(params=LOADERS)
def bench(request, tmp_path):
    return Bench(request.param, tmp_path)


def test_calls_are_made_in_order_on_behalf_of_the_program(bench):
    bench.library("own/libprovider.so", defines=["f"])  # only the program's RUNPATH leads here
    user = bench.library("lib%s user.so", reads=["f"])
    assert bench.probe() == (True, 0, None)
    assert bench.probe("libprovider.so:global", user) == (True, 2, None)
    failed = bench.probe("libprovider.so", user)
    musl = f"Error relocating {user}: f: symbol not found"
    assert failed.error == (f"{user}: undefined symbol: f" if bench.glibc else musl)


def test_lazy_calls_defer_functions(bench):
    caller = bench.library("libcaller.so", calls=["absent"])
    assert "absent" in bench.probe(caller).error
    assert bench.probe(f"{caller}:lazy").error is None


def test_a_long_witness_fits(bench):
    path = bench.library(f"{'d' * 200}/liba.so")
    assert bench.probe(*[path] * 400) == (True, 400, None)


def test_a_stand_in_links_by_version_and_returns_its_value(bench):
    names = ["cuOld@V_1", "cuNew@@V_2", "cuPlain"]
    linked = bench.library("link/libcuda.so.1", defines=names)
    source = """
        int cuOld(), cuNew(), cuPlain(); __asm__(".symver cuOld, cuOld@V_1");
        int main() { return cuOld() + cuNew() + cuPlain(); }"""
    app = bench.build("user", source, linked)
    exports = [(b"cuOld", "V_1"), (b"cuNew", "V_2"), (b"cuPlain", None)]
    exports += [(b"cuOther%d" % number, None) for number in range(3000)]  # more than one page of tables
    file = bench.directory / "host/libcuda.so.1"
    file.parent.mkdir()
    made = SharedObject(bench.machine, soname=file.name)
    file.write_bytes(made.finish(lambda _: bench.machine.returning(14), exports=exports))
    done = run(*bench.command, app, check=False)
    assert (done.returncode, done.stderr) == (42, "")
    with file.open("rb") as stream:
        assert next(ELFFile(stream).iter_segments("PT_DYNAMIC")).num_symbols() == len(exports) + 1
