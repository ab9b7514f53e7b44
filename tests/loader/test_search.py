"""Which file glibc picks. The real loader confirms each case."""

import os

import pytest

from imagelint.loader.model import Fault, Via
from tests.support.compile import program


def test_loading_is_breadth_first(world):
    world.program(needed=["liba.so", "libb.so"])
    world.library("/lib/liba.so", needed=["libdeep.so"])
    world.library("/lib/libb.so", "/lib/libdeep.so")
    names = [os.path.basename(loaded.path) for loaded in world.run()[0].loaded]
    assert names == ["app", "liba.so", "libb.so", "libc.so.6", "libdeep.so", "ld-linux-x86-64.so.2"]


def test_a_loaded_soname_beats_any_search_path(world):
    world.program()
    world.library("/first/file.so", "/second/libx.so", soname="libx.so")
    world.library("/lib/libuser.so", needed=["libx.so"], rpath="/second")
    assert world.loads("/first/file.so", "libuser.so") == ["/lib/libuser.so"]


def test_one_inode_loads_once_and_a_copy_twice(world):
    world.program()
    world.library("/a/libx.so", "/a/copy.so", soname=None)
    os.link(world.path("/a/libx.so"), world.path("/a/hard.so"))
    assert world.loads("/a/libx.so", "/a/hard.so") == []
    assert world.loads("/a/libx.so", "/a/copy.so") == ["/a/copy.so"]


def test_a_filter_comes_first_and_only_an_auxiliary_may_be_absent(world):
    world.program()
    world.library("/lib/libreal.so")
    world.library("/lib/libfront.so", options=["--filter", "libreal.so", "--auxiliary", "libabsent.so"])
    world.library("/lib/libbroken.so", options=["--filter", "libabsent.so"])
    assert world.loads("libfront.so") == ["/lib/libreal.so", "/lib/libfront.so"]
    assert world.fails("libbroken.so").name == "libabsent.so"


def test_preloads_of_the_variable_precede_those_of_the_file(world):
    world.program(needed=["libn.so"])
    world.library("/lib/libn.so", "/lib/libv.so", "/lib/libf.so")
    world.write("/etc/ld.so.preload", "# libn.so\nlibf.so\n")
    assert world.loads(LD_PRELOAD="libv.so") == ["/lib/libv.so", "/lib/libf.so", "/lib/libn.so"]


def test_an_absent_preload_is_ignored_but_its_absent_dependency_is_fatal(world):
    world.program()
    world.library("/lib/libp.so", needed=["libabsent.so"])
    (ignored,) = world.run(LD_PRELOAD="libabsent.so")[0].ignored_preloads
    assert "'libabsent.so' from LD_PRELOAD cannot be preloaded" in ignored.message
    assert world.fails(LD_PRELOAD="libp.so").requester.preloaded


def test_preloading_the_loader_does_not_move_it(world):
    world.program(needed=["libn.so"])
    world.library("/lib/libn.so")
    assert world.run(LD_PRELOAD="ld-linux-x86-64.so.2")[0].loaded[-1].via is Via.INTERPRETER


def test_stages_are_rpath_environment_runpath_cache_default(world):
    world.library(*(f"/{name}/libx.so" for name in ("own", "env", "cached", "lib")))
    world.program("/bin/rpath", needed=["libx.so"], rpath="/own")
    world.program("/bin/runpath", needed=["libx.so"], runpath="/own")
    world.program(needed=["libx.so"])
    world.write("/etc/ld.so.conf", "/cached")
    assert world.loads() == ["/lib/libx.so"]  # the loader never reads ld.so.conf
    world.ldconfig("/cached")
    assert world.loads() == ["/cached/libx.so"]
    assert world.loads(program="/bin/runpath") == ["/own/libx.so"]
    assert world.loads(program="/bin/runpath", LD_LIBRARY_PATH="/env") == ["/env/libx.so"]
    assert world.loads(program="/bin/rpath", LD_LIBRARY_PATH="/env") == ["/own/libx.so"]


def test_rpath_is_inherited_past_an_ancestor_with_runpath(world):
    world.program(needed=["liba.so"], rpath="/top")
    world.library("/lib/liba.so", needed=["libb.so"], runpath="/middle")
    world.library("/middle/libb.so", needed=["libx.so"])
    world.library("/top/libx.so", "/middle/libx.so", "/top/libb.so")
    loaded = {loaded.path: loaded for loaded in world.run()[0].loaded}
    assert loaded["/middle/libb.so"].path_owner.path == "/lib/liba.so"
    assert loaded["/top/libx.so"].path_owner.path == "/bin/app"


def test_an_empty_element_is_the_working_directory_but_an_empty_value_is_nothing(world):
    world.program(needed=["libx.so"])
    world.library("/work/libx.so")
    assert world.loads(cwd="/work", LD_LIBRARY_PATH="/absent;") == ["/work/libx.so"]
    assert world.fails(cwd="/work", LD_LIBRARY_PATH="").fault is Fault.MISSING_LIBRARY


def test_tokens_expand_unless_a_name_character_follows(world):
    world.program(needed=["liba.so", "libb.so"], runpath="/opt/${LIB}:/$ORIGINAL")
    paths = ["/opt/lib/x86_64-linux-gnu/liba.so", "/$ORIGINAL/libb.so"]
    world.library(*paths)
    assert world.loads() == paths


def test_origin_follows_links_for_the_program_but_not_for_a_library(world):
    world.program("/opt/bin/app", needed=["liba.so"], runpath="$ORIGIN/../lib")
    world.link("/bin/app", "/opt/bin/app")
    world.library("/store/liba.so", needed=["libx.so"], runpath="$ORIGIN")
    world.link("/opt/lib/liba.so", "/store/liba.so")
    world.library("/store/libx.so", "/opt/lib/libx.so")
    assert world.loads() == ["/store/liba.so", "/opt/lib/libx.so"]


def test_nodeflib_rejects_default_directories_also_through_the_cache(world):
    world.program()
    world.library("/lib/libsystem.so", "/opt/libother.so")
    world.library("/opt/liba.so", needed=["libother.so", "libsystem.so"], options=["-z", "nodefaultlib"])
    world.ldconfig("/opt")
    assert world.fails("liba.so").name == "libsystem.so"


@pytest.mark.parametrize(("system", "legacy"), [("glibc-2.36", True), ("glibc-2.41", False)])
@pytest.mark.parametrize("cached", [False, True])
def test_hwcaps_subdirectories_come_first(make_world, system, legacy, cached):
    world = make_world(system)
    world.program(needed=["liba.so", "libb.so"])
    world.library("/lib/liba.so", "/lib/glibc-hwcaps/x86-64-v2/liba.so", "/lib/libb.so", "/lib/tls/libb.so")
    if cached:
        world.ldconfig()
    expected = ["/lib/glibc-hwcaps/x86-64-v2/liba.so", "/lib/tls/libb.so" if legacy else "/lib/libb.so"]
    assert world.loads() == expected


def test_the_cache_offers_one_path_only(world):
    world.program(needed=["libx.so"])
    world.library("/a/libx.so", "/b/libx.so")
    world.ldconfig("/a", "/b")
    world.path("/a/libx.so").unlink()
    assert world.fails().fault is Fault.MISSING_LIBRARY


@pytest.mark.parametrize(("target", "text"), [("i386", "wrong ELF class"), ("aarch64", "No such file")])
def test_a_foreign_file_is_skipped(world, target, text):
    world.program(needed=["libx.so"], rpath="/foreign")
    world.library("/foreign/libx.so", target=target)
    failure = world.fails()
    assert (failure.fault, failure.candidate) == (Fault.WRONG_ARCHITECTURE, "/foreign/libx.so")
    assert text in failure.message
    world.library("/lib/libx.so")
    assert world.loads() == ["/lib/libx.so"]


def test_a_link_loop_abandons_the_rest_of_its_list(world):
    world.program(needed=["libx.so"], rpath="/loop:/good")
    world.link("/loop/libx.so", "libx.so")
    world.library("/good/libx.so", "/lib/libx.so")
    assert world.loads() == ["/lib/libx.so"]


@pytest.mark.parametrize(("system", "winner"), [("glibc-2.36", "/lib"), ("glibc-2.41", "/good")])
def test_a_relative_element_that_is_a_file_abandons_its_list_in_older_glibc(make_world, system, winner):
    world = make_world(system)
    world.program(needed=["libx.so"], rpath="bin/app:/good")
    world.library("/good/libx.so", "/lib/libx.so")
    assert world.loads() == [f"{winner}/libx.so"]


BAD = "/bad/libx.so"
FATAL = {
    "file too short": lambda world: world.write(BAD, ""),
    "invalid ELF header": lambda world: world.write(BAD, "INPUT(libx.so.1)\n" * 9),
    "cannot read file data": lambda world: (world.path(BAD).unlink(), world.path(BAD).mkdir()),
    "load position-independent executable": lambda world: program(world.path(BAD)),
    "cannot dynamically load executable": lambda world: program(world.path(BAD), pie=False),
    "only ET_DYN and ET_EXEC": lambda world: world.patch(BAD, 16, b"\1"),
    "encoding not little-endian": lambda world: world.patch(BAD, 5, b"\2"),
    "OS ABI invalid": lambda world: world.patch(BAD, 7, b"\x09"),
    "no dynamic section": lambda world: world.patch(BAD, 56, b"\2"),
    "not page-aligned": lambda world: world.patch(BAD, 64 + 16, b"\x10"),
    "truncated": lambda world: os.truncate(world.path(BAD), 600),
}


@pytest.mark.parametrize("reason", FATAL)
@pytest.mark.parametrize("system", ["glibc-2.36", "glibc-2.41"])
def test_a_bad_candidate_is_fatal_despite_a_good_copy(make_world, system, reason):
    world = make_world(system)
    world.program("/bin/linked", needed=["libx.so"], rpath="/bad")
    world.program(rpath="/bad")
    world.library(BAD, "/lib/libx.so", options=["-z", "separate-code"] if reason == "truncated" else [])
    FATAL[reason](world)
    for failure in (world.fails(program="/bin/linked"), world.fails("libx.so")):
        assert (failure.fault, failure.candidate) == (Fault.UNLOADABLE, BAD)
        assert reason in failure.message


@pytest.mark.parametrize("content", [None, "", "text" * 99, "foreign", "not executable"])
def test_an_interpreter_that_the_kernel_cannot_run(world, content):
    world.program(interpreter="/ld.so")
    if content in ("foreign", "not executable"):
        world.library("/ld.so", target="aarch64" if content == "foreign" else "x86_64")
    elif content is not None:
        world.write("/ld.so", content)
    if content is not None:
        world.path("/ld.so").chmod(0o644 if content == "not executable" else 0o755)
    failure = world.fails()
    assert (failure.fault, failure.name) == (Fault.MISSING_INTERPRETER, "/ld.so")


def test_a_link_loop_in_the_last_list_is_named(world):
    world.program()
    world.link("/lib/libx.so", "libx.so")
    assert world.fails("libx.so").message.endswith("Too many levels of symbolic links")
