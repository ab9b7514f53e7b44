"""Versions, symbols and dlopen under glibc. The real loader confirms each case."""

import pytest

from imagelint.loader.model import Fault
from tests.support.compile import gcc


def test_a_missing_version_is_fatal_even_for_a_lazy_call(world):
    world.program(needed=["libx.so", "liby.so"], calls=["libx.so:f@X_2"])
    world.library("/lib/libx.so", defines=["f@@X_10"])
    world.library("/lib/liby.so", defines=["f@@X_2"])
    failure = world.fails()
    assert (failure.fault, failure.name, failure.version) == (Fault.MISSING_VERSION, "libx.so", "X_2")
    assert (failure.requester.path, failure.provider.path) == ("/bin/app", "/lib/libx.so")


def test_a_provider_that_defines_no_versions_passes(world):
    world.program(needed=["libx.so"], reads=["libx.so:f@X_1"])
    world.library("/lib/libx.so", defines=["f"], needed=["libc.so.6"], calls=["libc.so.6:puts@GLIBC_2.2.5"])
    assert world.loads() == ["/lib/libx.so"]


@pytest.mark.parametrize(("system", "aborts"), [("glibc-2.36", True), ("glibc-2.41", False)])
def test_a_provider_without_a_version_table_aborts_older_glibc(make_world, system, aborts):
    world = make_world(system)
    world.program(needed=["libx.so"], reads=["libx.so:f@X_1"])
    world.library("/lib/libx.so", defines=["f"])
    assert bool(world.run()[0].failure) == aborts


def test_a_version_required_of_no_loaded_file_aborts(world):
    world.program()
    world.library("/lib/liba.so", needed=["libx.so"], weak=["libx.so:f@X_1"])
    data = world.path("/lib/liba.so").read_bytes()
    name = data.index(b"libx.so") - data.index(b"\0f\0")
    world.patch("/lib/liba.so", data.index(bytes([1, *[0] * 7, name, *[0] * 7]), 0x200), b"\x15")  # DT_DEBUG
    assert world.fails("liba.so").message.startswith("Inconsistency detected by ld.so")


def test_relr_needs_its_marker_version(world):
    world.program()
    options = ["-shared", "-fPIC", "-Wl,-z,pack-relative-relocs"]
    path = gcc(world.path("/lib/libx.so"), "int puts(); int f() { return puts(); }", *options)
    assert world.loads("libx.so") == ["/lib/libx.so"]
    data = path.read_bytes()
    need = data.index((0xFD0E42).to_bytes(4, "little"))  # the hash of GLIBC_ABI_DT_RELR
    world.patch("/lib/libx.so", need, data[need + 16 : need + 28])  # now the next requirement, twice
    assert "DT_RELR without" in world.fails("libx.so").message


def test_any_object_in_scope_may_supply_a_versioned_symbol(world):
    world.program(needed=["libx.so", "liby.so"], reads=["libx.so:f@X_1", "libx.so:g@X_1"])
    world.library("/lib/libx.so", versions=["X_1"])
    world.library("/lib/liby.so", defines=["f@X_1", "g"])
    assert world.loads() == ["/lib/libx.so", "/lib/liby.so"]


def test_a_symbol_in_another_version_does_not_serve(world):
    world.program(needed=["libx.so"], reads=["libx.so:f@X_1", "libx.so:g@X_1"])
    world.library("/lib/libx.so", versions=["X_1"], defines=["f@@X_2"])
    failure = world.fails()
    assert (failure.fault, failure.version, failure.provider.path) == (
        "missing-symbol",
        "X_1",
        "/lib/libx.so",
    )
    assert sorted(failure.symbols) == [b"f", b"g"]


def test_a_plain_reference_takes_a_hidden_version_only_if_it_is_the_oldest(world):
    world.program(needed=["libx.so"], reads=["old", "new"])
    world.library("/lib/libx.so", defines=["old@X_1", "new@X_2"])
    failure = world.fails()
    assert (failure.symbols, failure.name, failure.provider) == ((b"new",), "", None)


def test_a_weak_reference_may_stay_undefined(world):
    world.program()
    world.library("/lib/libx.so", weak=["absent"])
    assert world.run("libx.so")[1].deferred == ()


def test_a_copy_relocation_needs_a_provider_outside_the_program(world):
    library = gcc(world.path("/lib/libx.so"), "int value;", "-shared", "-fPIC", "-Wl,-soname,libx.so")
    gcc(
        world.path("/bin/app"),
        "extern int value; int main() { return value; }",
        "-no-pie",
        "-fno-pic",
        library,
    )
    assert world.loads() == ["/lib/libx.so"]
    world.library("/lib/libx.so")
    assert world.fails().symbols == (b"value",)


def test_a_lazy_call_is_deferred_unless_something_binds_it_now(world):
    world.program(calls=["absent"])
    world.program("/bin/now", calls=["absent"], options=["-z", "now"])
    (deferred,) = world.run()[0].deferred
    assert deferred.message == "/bin/app: symbol lookup error: /bin/app: undefined symbol: absent"
    assert world.fails(LD_BIND_NOW="0").message == deferred.message
    assert world.fails(program="/bin/now").fault is Fault.MISSING_SYMBOL


def test_rtld_lazy_defers_calls_but_not_data(world):
    world.program()
    world.library("/lib/libcalls.so", calls=["f"])
    world.library("/lib/libboth.so", calls=["f"], reads=["g"])
    assert world.fails("libcalls.so").symbols == (b"f",)
    assert world.loads("libcalls.so:lazy", "libcalls.so") == []  # nothing is relocated twice
    assert world.fails("libboth.so:lazy").symbols == (b"g",)


def test_dependencies_are_relocated_first(world):
    world.program()
    world.library("/lib/libtop.so", needed=["liba.so", "libb.so"], reads=["top"])
    world.library("/lib/liba.so", reads=["a"])
    world.library("/lib/libb.so", needed=["liba.so"], reads=["b"])
    assert world.fails("libtop.so").symbols == (b"a",)


def test_only_global_objects_and_the_program_serve_strangers(world):
    world.program(defines=["hook"])
    world.library("/lib/libhost.so", needed=["libapi.so"])
    world.library("/lib/libapi.so", defines=["api"])
    world.library("/lib/libplugin.so", reads=["api", "hook"])
    assert world.fails("libhost.so", "libplugin.so").symbols == (b"api",)
    assert world.loads("libhost.so", "libhost.so:global", "libplugin.so") == ["/lib/libplugin.so"]


def test_a_failed_dlopen_leaves_nothing_behind(world):
    world.program()
    world.library("/a/libbad.so", needed=["libx.so", "libabsent.so"], runpath="/a")
    world.library("/a/libx.so", "/lib/libx.so")
    _, failed, retry = world.run("/a/libbad.so:global", "libx.so")
    assert [loaded.path for loaded in failed.mapped] == ["/a/libbad.so", "/a/libx.so"]
    assert list(failed.root.dependencies) == ["libx.so"]
    assert retry.root.path == "/lib/libx.so"


def test_nodlopen_matters_only_to_dlopen(world):
    world.program()
    world.library("/lib/libx.so", options=["-z", "nodlopen"])
    assert "cannot be dlopen()ed" in world.fails("libx.so").message
    assert world.loads(LD_PRELOAD="libx.so") == ["/lib/libx.so"]


def test_an_executable_stack_cannot_be_opened_from_glibc_2_41(make_world):
    old, new = make_world("glibc-2.36"), make_world("glibc-2.41")
    for world in (old, new):
        world.program()
        world.library("/lib/libx.so", "/lib/liby.so", options=["-z", "execstack"])
    assert old.loads("libx.so") == ["/lib/libx.so"]
    assert new.fails("libx.so").fault is Fault.EXECUTABLE_STACK
    assert new.loads("libx.so", LD_PRELOAD="liby.so") == ["/lib/libx.so"]


def test_static_tls_fails_when_it_cannot_fit(world):
    world.program()
    world.library("/lib/libbig.so", static_tls=4096)
    assert world.fails("libbig.so").fault is Fault.STATIC_TLS
    assert world.loads(LD_PRELOAD="libbig.so") == ["/lib/libbig.so"]
    assert world.loads("libbig.so", GLIBC_TUNABLES="glibc.rtld.optional_static_tls=8192") == [
        "/lib/libbig.so"
    ]


def test_static_tls_near_the_limit_is_a_risk(world):
    world.program()
    world.library("/lib/liba.so", "/lib/libb.so", static_tls=840)
    _, first, second = world.run("liba.so", "libb.so")
    assert first.deferred == ()
    assert [failure.fault for failure in second.deferred] == [Fault.STATIC_TLS]


def test_static_tls_is_charged_to_the_defining_object(world):
    world.program()
    owner = gcc(world.path("/lib/libowner.so"), "__thread char block[4096];", "-shared", "-fPIC")
    source = "extern __thread char block[]; int f() { return block[0]; }"
    options = ["-shared", "-fPIC", "-ftls-model=initial-exec", f"-L{owner.parent}", "-lowner"]
    gcc(world.path("/lib/libuser.so"), source, *options)
    assert world.loads("libowner.so") == ["/lib/libowner.so"]
    assert world.fails("libuser.so").provider.path == "/lib/libowner.so"


def test_a_cycle_through_the_opened_object_does_not_change_the_order(world):
    world.program()
    world.library("/lib/libtop.so", needed=["liba.so"])
    world.library("/lib/liba.so", needed=["libb.so"], reads=["a"])
    world.library("/lib/libb.so", needed=["libtop.so"], reads=["b"])
    assert world.fails("libtop.so").symbols == (b"b",)
