"""What the analysis asks of a process, beyond what it loads."""

import re

import pytest

from imagelint.errors import SourceError
from imagelint.loader.ldcache import CacheEntry, LdCache
from imagelint.loader.loader import Loader
from imagelint.loader.model import Fault, HostLibrary, Request, Settings, Via
from tests.loader.judge import tree_of
from tests.support import real_loader
from tests.support.compile import gcc

DRIVER = HostLibrary(re.compile(r"libcuda\.so(\.1)?"), re.compile(b"cu[A-Z]"))


def test_forks_do_not_affect_each_other(world):
    world.program()
    world.library("/a/libx.so", defines=["f"])
    world.library("/lib/libx.so")
    world.library("/lib/libuser.so", reads=["f"])
    parent = world.loader().start("/bin/app")
    child = parent.fork()
    opened = child.dlopen(Request("/a/libx.so", is_global=True)).root
    assert child.find("libx.so") is child.objects[-1] is child.global_scope[-1] is opened
    assert child.dlopen(Request("libuser.so")).failure is None
    assert parent.find("libx.so") is None
    assert parent.dlopen(Request("libuser.so")).failure.fault is Fault.MISSING_SYMBOL
    assert parent.dlopen(Request("libx.so")).root.path == "/lib/libx.so"


def test_a_callers_rpath_finds_the_library_but_not_its_dependencies(world):
    source = """
        #include <dlfcn.h>
        #include <stdio.h>
        __attribute__((constructor)) static void open(void) { dlopen("libx.so", RTLD_NOW); puts(dlerror()); }
    """
    gcc(world.path("/lib/libhost.so"), source, "-shared", "-fPIC", "-Wl,--disable-new-dtags,-rpath,/own")
    world.program(needed=["libhost.so"])
    world.library("/own/libx.so", needed=["liby.so"])
    world.library("/own/liby.so")
    process = world.loader().start("/bin/app")
    step = process.dlopen(Request("libx.so"), process.find("libhost.so"))
    assert step.root.path_owner.path == "/lib/libhost.so"
    assert step.failure.name == "liby.so"
    assert step.failure.message == real_loader.run(world.root, ["/bin/app"]).stdout.strip()


def test_search_shows_every_stage_also_after_a_rollback(world):
    world.program(rpath="/top")
    world.library("/a/liba.so", needed=["libx.so"], rpath="$ORIGIN", reads=["absent"])
    world.library("/a/libx.so", "/cached/libx.so", "/lib/libx.so")
    world.ldconfig("/cached")
    process = world.loader(LD_LIBRARY_PATH="/env:").start("/bin/app")
    requester = process.dlopen(Request("/a/liba.so")).failure.requester
    assert process.search("libx.so", requester) == [
        (Via.RPATH, ("/a",), "/a/libx.so", requester),
        (Via.RPATH, ("/top",), None, process.program),
        (Via.LD_LIBRARY_PATH, ("/env", "."), None, None),
        (Via.CACHE, (), "/cached/libx.so", None),
        (Via.DEFAULT, (world.lib, f"/usr{world.lib}", "/lib", "/usr/lib"), "/lib/libx.so", None),
    ]


def test_bindings_are_those_that_the_real_loader_logs(world):
    world.program(needed=["liba.so"], defines=["hook"])
    imports = ["libb.so:f@B_1", "libb.so:g@B_1", "hook", "plain"]
    world.library("/lib/liba.so", needed=["libthief.so", "libb.so"], reads=imports)
    world.library("/lib/libthief.so", defines=["g"])
    world.library("/lib/libb.so", defines=["f@@B_1", "g@@B_1", "hook", "plain"])
    process = world.loader().start("/bin/app")
    bound = {
        (provider.path, name.decode(), version or "")
        for provider, versions in process.bindings(process.find("liba.so")).items()
        for version, names in versions.items()
        for name in names
    }
    log = real_loader.run(world.root, ["/bin/app"], {"LD_DEBUG": "bindings"}).stderr
    assert bound == set(re.findall(r"file /lib/liba.so \S+ to (\S+) .* `(\w+)'(?: \[(\w+)\])?", log))
    assert ("/lib/libthief.so", "g", "B_1") in bound


def test_a_binding_keeps_the_scope_that_it_was_made_in(world):
    world.program()
    world.library("/lib/libuser.so", needed=["libown.so"], reads=["f"])
    world.library("/lib/libown.so", "/lib/liblate.so", defines=["f"])
    process = world.loader().start("/bin/app")
    user = process.dlopen(Request("libuser.so")).root
    process.dlopen(Request("liblate.so", is_global=True))
    assert process.bindings(user) == {process.find("libown.so"): {None: {b"f"}}}


@pytest.mark.parametrize(
    ("path", "winner"),
    [("", None), ("/stubs", "/stubs/libcuda.so.1"), ("/lib/x86_64-linux-gnu:/stubs", None)],
)
def test_a_host_library_sits_in_the_system_directory(world, path, winner):
    world.program(needed=["libcuda.so.1"])
    world.library("/stubs/libcuda.so.1")
    world.ldconfig("/stubs")
    settings = Settings({"LD_LIBRARY_PATH": path}, host_libraries=(DRIVER,))
    driver = Loader(tree_of(world.root), settings).start("/bin/app").find("libcuda.so.1")
    assert driver.path == (winner or f"{world.lib}/libcuda.so.1")
    assert (driver.via is Via.HOST) == (driver.elf is None) == (winner is None)


def test_a_host_library_has_any_version_but_only_its_own_symbols(world):
    world.program(needed=["libcuda.so.1"], reads=["libcuda.so.1:cuNew@CUDA_9", "cuInit", "curl_init"])
    process = Loader(tree_of(world.root), Settings(host_libraries=(DRIVER,))).start("/bin/app")
    assert process.startup.failure.symbols == (b"curl_init",)


def test_an_unreadable_library_satisfies_everything(world):
    world.program(needed=["libx.so"], reads=["libx.so:f@X_1", "g"])
    world.library("/lib/libx.so")
    loader = world.loader()
    loader.tree.file("/lib/libx.so").entry.unreadable = "permission denied"
    process = loader.start("/bin/app")
    assert process.startup.failure is None
    assert process.find("libx.so").elf is None


def test_a_derived_loader_sees_its_own_cache(world):
    world.program(needed=["libx.so"], reads=["f"])
    world.library("/lib/libx.so")
    world.library("/opt/libx.so", defines=["f"])
    loader = world.loader()
    assert loader.start("/bin/app").startup.failure
    cache = LdCache([CacheEntry("libx.so", "/opt/libx.so", 0x303)])
    assert loader.derive(loader.tree, loader.settings, cache).start("/bin/app").startup.failure is None


def test_a_bare_process_has_the_libc_that_a_file_was_built_for(world, musl):
    world.library("/glibc.so", needed=["libc.so.6"], reads=["puts"])
    world.library("/musl.so", needed=["libc.musl-x86_64.so.1"], reads=["puts"])
    world.library("/arm.so", target="aarch64")
    loader = world.loader()
    glibc_file, musl_file, arm_file = (
        loader.tree.file(f"/{n}.so").entry.elf for n in ("glibc", "musl", "arm")
    )
    process = loader.bare(glibc_file)
    assert [loaded.path for loaded in process.objects] == [f"{world.lib}/libc.so.6", world.system.interpreter]
    assert process.glibc_version == (2, 36)
    assert process.dlopen(Request("/glibc.so")).failure is None
    assert loader.bare(musl_file) is loader.bare(arm_file) is musl.loader().bare(glibc_file) is None
    assert musl.loader().bare(musl_file).is_musl


def test_a_static_program_maps_only_itself(world):
    gcc(world.path("/bin/app"), "void _start() {}", "-static", "-nostdlib")
    process = world.loader(LD_PRELOAD="libc.so.6").start("/bin/app")
    assert [loaded.path for loaded in process.startup.loaded] == ["/bin/app"]
    assert not process.can_dlopen
    with pytest.raises(SourceError, match="statically linked"):
        process.dlopen(Request("libc.so.6"))


@pytest.mark.parametrize(("path", "cause"), [("/absent", "no such file"), ("/script", "not an ELF")])
def test_what_is_no_program_is_refused(world, path, cause):
    world.write("/script", "#!/bin/sh\n")
    with pytest.raises(SourceError, match=cause):
        world.loader().start(path)


def test_a_glibc_program_runs_under_musl_where_gcompat_stands_in(musl):
    musl.library("/lib64/ld-linux-x86-64.so.2")
    musl.library("/lib/libgcompat.so.0", defines=["gnu_get_libc_version"])
    imports = ["libc.so.6:gnu_get_libc_version@GLIBC_2.2.5", "libc.so.6:puts@GLIBC_2.2.5"]
    musl.program(interpreter="/lib64/ld-linux-x86-64.so.2", needed=["libc.so.6"], calls=imports)
    process = musl.loader().start("/bin/app")
    assert process.is_musl
    assert process.startup.failure is None
