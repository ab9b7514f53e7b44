import re
import struct
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.elf.facts import ET_REL
from imagelint.elf.reader import ElfError, parse_elf
from sample_images.build import ensure
from tests.elf.crafted import library
from tests.elf.oracle import assert_agrees, elf_files

SOURCES = {
    "base.c": """
        int counter = 1; __thread int shared; int called(void) { return 1; }
        int old(void) { return 1; } int new(void) { return 2; } int gone(void) { return 3; }
        __asm__(".symver old,both@V1; .symver new,both@@V2; .symver gone,retired@V2");
    """,
    "base.map": "V1 { global: counter; shared; called; both; local: *; }; V2 { global: retired; } V1;",
    "user.c": """
        extern int counter, called(void), both(void), optional(void) __attribute__((weak));
        extern __thread int shared; static __thread int own[8];
        int use(int n) { return counter + called() + both() + (optional ? 1 : 0) + shared + own[n]++; }
    """,
    "main.c": "extern int counter, called(void); int _start(void) { return counter + called(); }",
    "ppc.s": ".globl use; use: bl called@plt; .data; .long counter",
}
COMPILERS = {
    "x86-64": "gcc",
    "i386": "gcc -m32",
    "arm64": "aarch64-linux-gnu-gcc",
    "arm64-big-endian": "aarch64-linux-gnu-gcc -mbig-endian",
}


@pytest.fixture
def build(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text + "\n")

    def run(command, output):
        subprocess.run([*command.split(), "-o", output], cwd=tmp_path, check=True)
        return (tmp_path / output).read_bytes()

    return run


def names(elf, **traits):
    groups = [group for group in elf.imports if traits.items() <= group._asdict().items()]
    return {name for group in groups for name in group.names}


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("target", COMPILERS)
def test_versions_and_relocations_on_each_architecture(build, target, hash_style):
    cc = f"{COMPILERS[target]} -nostdlib -fno-stack-protector -Wl,--hash-style={hash_style}"
    shared = f"{cc} -shared -fPIC -ftls-model=initial-exec"
    base = assert_agrees(build(f"{shared} base.c -Wl,--version-script=base.map,-soname,libb.so", "libb.so"))
    user = assert_agrees(build(f"{shared} user.c libb.so -Wl,-rpath,$ORIGIN,-z,nodelete", "user.so"))
    main = assert_agrees(build(f"{cc} -no-pie -fno-pic main.c libb.so", "main"))

    assert base.defined_versions == ("libb.so", "V1", "V2")
    assert base.defines(b"retired") and not base.defines(b"retire")
    assert b"retired" in base.exports.versioned["V2"] - base.exports.default - base.visible_exports
    assert names(user, lazy=True) == {b"called", b"both"}
    assert names(user, weak=True) == {b"optional"}
    assert names(user, version="V2", file="libb.so") == {b"both"}
    assert (user.static_tls, user.static_tls_imports, user.tls_size) == (True, (b"shared",), 32)
    assert names(main, copy=True) == {b"counter"}


def test_32_bits_big_endian(build):
    build("powerpc-linux-gnu-as ppc.s", "ppc.o")
    elf = parse_elf(build("powerpc-linux-gnu-ld -shared --no-warn-rwx-segments ppc.o -soname p.so", "p.so"))
    assert (elf.bits, elf.little_endian, elf.soname) == (32, False, "p.so")
    assert (names(elf, lazy=True), names(elf, lazy=False)) == ({b"called"}, {b"counter"})
    assert b"use" in elf.exports.default


def test_a_sample_of_a_real_image_agrees_with_pyelftools():
    """`python -m tests.elf.oracle` checks all of it."""
    files = [path for path in elf_files(ensure("hpc") / "root") if path.stat().st_size < 500_000]
    assert len(files) > 500
    for path in files[::16]:
        assert_agrees(path.read_bytes())


def test_the_loader_tells_its_directories_and_version():
    loader = parse_elf(open("/bin/sh", "rb").read()).interpreter  # noqa: SIM115
    said = subprocess.run([loader, "--help"], capture_output=True, text=True).stdout
    version = subprocess.run([loader, "--version"], capture_output=True, text=True).stdout
    with open(loader, "rb") as file:
        elf = parse_elf(file.read())
    assert list(elf.default_dirs) == re.findall(r"(\S+) \(system search path\)", said)
    assert "version {}.{}".format(*elf.glibc_version) in version


def test_files_that_no_loader_maps_give_header_facts(build, tmp_path):
    assert parse_elf(build("gcc -c main.c", "main.o")).type == ET_REL
    assert not parse_elf(build("gcc -nostdlib -static main.c base.c", "static")).dynamic
    whole = build("gcc -g -shared -fPIC main.c", "main.so")
    subprocess.run(["objcopy", "--only-keep-debug", "main.so", "debug"], cwd=tmp_path, check=True)
    debug = (tmp_path / "debug").read_bytes()
    # elfutils keeps the original program headers.
    (count,) = struct.unpack_from("<H", debug, 56)
    for data in debug, debug[:64] + whole[64 : 64 + 56 * count] + debug[64 + 56 * count :]:
        elf = parse_elf(data)
        assert not (elf.dynamic or elf.truncated or elf.interpreter)


def test_identity_without_a_build_id_tells_builds_apart(build):
    cc = "gcc -shared -fPIC -nostdlib -Wl,--build-id=none main.c"
    first, again, other = (parse_elf(build(f"{cc} {flag}", "a.so")) for flag in ("", "", "-O2"))
    assert first.identity == again.identity != other.identity


def test_a_cut_file_keeps_its_header_facts():
    with pytest.raises(ElfError, match="cut short") as caught:
        parse_elf(library()[:1000])
    assert (caught.value.facts.machine, caught.value.facts.truncated) == (62, True)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        pytest.param(b"\x7fELF\2\1", "shorter than", id="short"),
        pytest.param(b"\x7fELF" + bytes(60), "word size", id="class"),
        pytest.param(library(tags={10: 1 << 40}), "larger than the limit", id="huge"),
        pytest.param(library(tags={6: 1 << 40}), "outside its loadable", id="far"),
        pytest.param(library(tags={14: (1 << 64) - 1}), "outside its string table", id="name"),
        pytest.param(
            library(tags={0x6FFFFFFE: lambda at: at}, extra=struct.pack("<4I", 0, 0, 0, 16) * 70_000),
            "version chains",
            id="chains",
        ),
        pytest.param(
            library(
                [b"x" * 100_000],
                tags={0x6FFFFFFE: lambda at: at},
                extra=struct.pack("<4I", 0, 15, 16, 16) * 9999,
            ),
            "expand",
            id="overlap",
        ),
    ],
)
def test_impossible_files_are_refused_with_the_reason(data, reason):
    with pytest.raises(ElfError, match=reason):
        parse_elf(data)


@pytest.fixture(scope="module")
def seed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("seed")
    (directory / "a.c").write_text("int puts(const char *); int f(void) { return puts(0); }")
    command = "gcc -shared -fPIC -s -nostartfiles a.c -Wl,--default-symver,-z,noseparate-code,-z,norelro"
    subprocess.run(command.split(), cwd=directory, check=True)
    return (directory / "a.out").read_bytes()


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.randoms(use_true_random=True), st.integers(1, 12))
def test_damage_never_escapes_as_another_error(seed, rng, count):
    data = bytearray(seed)
    for _ in range(count):
        at, width = rng.randrange(4, len(data) - 8), rng.choice([1, 1, 2, 4, 8])
        data[at : at + width] = rng.choice([bytes(width), b"\xff" * width, rng.randbytes(width)])
    with suppress(ElfError):
        elf = parse_elf(bytes(data))
        assert all(map(elf.defines, elf.exports.default))
        assert all(elf.import_rank(name) < 1 << 32 for group in elf.imports for name in group.names)
