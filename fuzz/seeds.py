"""The inputs that each fuzzer starts from. All are generated here."""

import gzip
import io
import struct
import tarfile

from fuzz.targets import NEXT_LAYER
from imagelint.loader.ldcache import CacheEntry, LdCache
from tests.elf import crafted
from tests.support.compile import library, program, scratch_file
from tests.support.images import OPAQUE, WHITEOUT, File, Hardlink, Symlink, layer_tar, zstd


def elf():
    yield crafted.library((b"one", b"two"), tables_at=256)
    compact = ["-z", "max-page-size=16", "-z", "common-page-size=16", "-z", "norelro"]
    symbols = {"needed": ["liba.so.1"], "calls": ["liba.so.1:f@A_1", "g"], "reads": ["h"], "weak": ["w"]}
    for target in ("x86_64", "aarch64", "i386"):
        for style in ("gnu", "sysv"):
            yield library(
                scratch_file(),
                "libx.so.1",
                defines=["new@@X_2", "old@X_1", "plain"],
                runpath="$ORIGIN/../lib",
                static_tls=0 if target == "i386" else 64,
                options=[*compact, f"--hash-style={style}"],
                target=target,
                **symbols,
            ).read_bytes()
    yield library(scratch_file(), "libc.so.6", defines=["f@@GLIBC_2.36"], options=compact).read_bytes()
    yield library(scratch_file(), "ld-linux-x86-64.so.2", options=compact).read_bytes()
    for pie in (True, False):
        yield program(scratch_file(), pie=pie, rpath="/opt/lib", options=compact, **symbols).read_bytes()


def ldcache():
    entries = [
        CacheEntry("libz.so.1", "/lib/glibc-hwcaps/x86-64-v3/libz.so.1", 0x303, 0, "x86-64-v3"),
        CacheEntry("libz.so.1", "/lib/tls/libz.so.1", 0x303, 1 << 63),
        CacheEntry("liba.so.10", "/usr/lib/liba.so.10", 3),
    ]
    for little_endian, order in ((True, "<"), (False, ">")):
        new = LdCache(entries, little_endian).to_bytes()
        old = b"ld.so-1.7.0\0" + struct.pack(order + "IiII", 1, 3, 5, 0)
        yield from (new, old + b"/lib/libm.so.6\0", old + bytes(4) + new)


def reference():
    digest = "sha256:" + "0123abcd" * 8
    for name in (
        *("app", "team/app:1.2-rc_3", f"example.org:5000/a/b__c:v1@{digest}", "localhost/app", "[::1]:80/a"),
        *("docker://user@example.org#team/app:1", "registry:index.docker.io/library/app", "podman:app"),
        *("oci-dir:out:tag", "user:secret@example.org/app", "linux/arm64/v8"),
    ):
        yield name.encode()


def _tar(form, *members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as tar:
        for name, content, records in members:
            member = tarfile.TarInfo(name)
            member.size, member.pax_headers = len(content), records
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _trimmed(tar):
    length = len(tar.rstrip(b"\0"))
    return tar[: length + -length % 512]


def layers():
    lower = {"a/f": File("text"), "a/b/x.conf": "x", "l": Symlink("a"), "h": Hardlink("a/f")}
    uppers = [
        {"a/f": WHITEOUT, "a/b": OPAQUE, "k": Hardlink("h")},
        {"l/g": "#!/bin/sh\n", "../up": "x", "a": Symlink("/l/.."), "o": Symlink("o")},
        {"a": "file", "h/i": crafted.library(tables_at=256), "h/j.conf": Hardlink("h/i")},
    ]
    base = _trimmed(layer_tar(lower))
    for upper in uppers:
        yield base + NEXT_LAYER + _trimmed(layer_tar(upper, parents=False))
    yield gzip.compress(base, mtime=0) + NEXT_LAYER + zstd.compress(base)
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT):
        yield _trimmed(_tar(form, ("d" * 90 + "/" + "n" * 90, b"long name", {})))
    sparse = {"GNU.sparse.major": "1", "GNU.sparse.name": "s.conf", "GNU.sparse.realsize": "900"}
    for content, records in (
        (b"1\n800\n4\n".ljust(512, b"\0") + b"data", sparse),
        (b"data", {"GNU.sparse.size": "900", "GNU.sparse.map": "0,2,800,2"}),
        (b"data", {"SCHILY.xattr.user.a": "b", "mtime": "1.5", "uid": "7", "size": "4"}),
    ):
        yield _trimmed(_tar(tarfile.PAX_FORMAT, ("file", content, records)))
