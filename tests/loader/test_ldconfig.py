"""The cache's formats, and ldconfig. The real ldconfig confirms each case."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.loader.ldcache import CacheEntry, LdCache
from imagelint.loader.ldconfig import ldconfig
from imagelint.text import decode
from tests.loader import judge
from tests.support import real_loader

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def confirmed(world, *first):
    result, difference = judge.ldconfig_difference(world.system, world.root, first)
    assert difference is None, difference
    return result


def paths(result, name):
    return [entry.path for entry in result.cache.named(name)]


def test_directories_are_command_line_then_conf_then_built_in(world):
    places = ["/first", "/upper", "/lower", "/main", "/usr/lib"]
    world.library(*(f"{place}/libx.so" for place in [*places, "/ignored"]))
    world.link("/alias", "upper")
    world.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n  /main/ # why\r\n/alias\n/absent")
    world.write("/etc/ld.so.conf.d/a.conf", "/lower\r\n")
    world.write("/etc/ld.so.conf.d/Z.conf", "/upper")
    world.write("/etc/ld.so.conf.d/.hidden.conf", "/ignored")
    world.write("/etc/ld.so.conf.d/mark.conf", "\ufeff/ignored")  # ldconfig knows no byte order mark
    result = confirmed(world, "/first")
    assert paths(result, "libx.so") == [f"{place}/libx.so" for place in places]
    sources = [None, "/etc/ld.so.conf.d/Z.conf", "/etc/ld.so.conf.d/a.conf", "/etc/ld.so.conf"]
    assert [directory.source for directory in result.directories[:4]] == sources


def test_includes_may_be_relative_or_circular(world):
    world.library("/a/libx.so")
    world.write("/etc/ld.so.conf", "include more/*.conf")
    world.write("/etc/more/a.conf", "include ../ld.so.conf\n/a")
    assert paths(ldconfig(judge.tree_of(world.root)), "libx.so") == ["/a/libx.so"]


def test_the_newest_file_gets_the_soname_link(world):
    world.library("/lib/libx.so.1.9", "/lib/libx.so.1.10", soname="libx.so.1")
    world.library("/lib/liby.so.1.0", soname="liby.so.1")
    world.link("/lib/libx.so.1", "libx.so.1.9")
    assert confirmed(world).links == {"/lib/libx.so.1": "libx.so.1.10", "/lib/liby.so.1": "liby.so.1.0"}


def test_a_regular_file_at_the_soname_stays(world):
    world.library("/lib/libx.so.1", "/lib/libx.so.1.2", soname="libx.so.1")
    assert confirmed(world).links == {}


def test_only_the_linkers_alias_gets_its_own_entry(world):
    world.library("/lib/libx.so.1", "/lib/notlib.so", "/lib/below/libz.so")
    world.link("/lib/libx.so", "libx.so.1")
    world.link("/lib/libalias.so", "libx.so.1")
    assert [entry.name for entry in confirmed(world).cache.entries] == ["libx.so.1", "libx.so", "libc.so.6"]


def test_dangling_versioned_links_are_removed(world):
    world.link("/lib/libx.so.1", "absent")
    world.link("/lib/libx.so", "absent")
    assert confirmed(world).removed_links == ["/lib/libx.so.1"]


@pytest.mark.parametrize("system", ["glibc-2.36", "glibc-2.41", "arm64"])
def test_odd_names_and_foreign_files(make_world, system):
    world = make_world(system)
    names = [
        "lib9.so",
        "lib10.so",
        "liba.so",
        "libé.so",
        "lib.so.",
        "lib.so.é",
        "lib_.so",
        "ld-x.so",
        "lib\udce9.so",
    ]
    world.library(*(f"/lib/{name}" for name in [*names, "libt.so.dpkg-new", "libt.so;1"]), soname=None)
    world.library("/usr/lib/lib9.so", target="i386")
    world.library("/usr/lib/lib10.so", target="i386", needed=["libc.so.6"])
    world.library("/usr/lib/liba.so", target="x86_64" if system == "arm64" else "aarch64")
    assert len(confirmed(world).cache.entries) > len(names)


@pytest.mark.parametrize("system", ["glibc-2.36", "glibc-2.41", "arm64"])
def test_the_real_tools_accept_our_bytes(make_world, system):
    world = make_world(system)
    world.program(needed=["libx.so"])
    world.library("/opt/libx.so", "/opt/glibc-hwcaps/other/libx.so", "/opt/tls/liby.so")
    cache = confirmed(world, "/opt").cache
    theirs = world.system.ldconfig(world.root, "-p").splitlines()
    world.write("/etc/ld.so.cache", cache.to_bytes())
    assert world.system.ldconfig(world.root, "-p").splitlines() == theirs[:-1]  # that names the generator
    assert world.loads() == ["/opt/libx.so"]


@pytest.mark.parametrize("form", ["old", "compat", "new"])
def test_every_format_is_read(world, form):
    world.program(needed=["libx.so"])
    world.library("/opt/libx.so", "/opt/liby.so")
    world.system.ldconfig(world.root, "-c", form, "/opt")
    assert world.loads() == ["/opt/libx.so"]


def test_a_damaged_cache_is_ignored(world):
    world.program(needed=["libx.so"])
    world.library("/opt/libx.so", "/lib/libx.so")
    world.ldconfig("/opt")
    world.patch("/etc/ld.so.cache", 20, struct.pack("<I", 9999))
    assert world.loads() == ["/lib/libx.so"]
    assert real_loader.run(world.root, ["/bin/app"]).returncode == 0


names = st.binary(min_size=1, max_size=9).filter(lambda name: not {0, 92} & set(name)).map(decode)
plain = st.builds(
    CacheEntry, names, names, st.integers(0, 0xFFFF), st.sampled_from([0, 2, 1 << 63]), st.none()
)
tuned = st.builds(CacheEntry, names, names, st.integers(0, 0xFFFF), st.just(0), names)
caches = st.builds(LdCache, st.lists(plain | tuned, max_size=6), st.booleans())


@seeded
@given(caches)
def test_what_is_written_reads_back(cache):
    again = LdCache.parse(cache.to_bytes())
    assert (again.entries, again.little_endian) == (cache.entries, cache.little_endian)


@seeded
@given(caches, st.integers(0, 300), st.binary(max_size=4), st.booleans())
def test_damage_never_raises_or_invents_more_than_fits(cache, offset, noise, cut):
    data = cache.to_bytes()
    data = data[:offset] + noise + (b"" if cut else data[offset + len(noise) :])
    assert len(LdCache.parse(data).entries) <= len(data) // 24
