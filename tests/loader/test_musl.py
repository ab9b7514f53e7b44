"""Where musl differs from glibc. The real loader confirms each case."""

import shutil

from imagelint.loader.model import Fault, Via


def test_the_environment_beats_rpath(musl):
    musl.program(needed=["libx.so"], rpath="/own")
    musl.library("/own/libx.so", "/env/libx.so")
    assert musl.loads(LD_LIBRARY_PATH="/env") == ["/env/libx.so"]


def test_runpath_is_inherited(musl):
    musl.program(needed=["liba.so"], runpath="$ORIGIN/../own")
    musl.library("/own/liba.so", needed=["libb.so"])
    musl.library("/own/libb.so")
    last = musl.run()[0].loaded[-1]
    assert (last.path, last.via, last.path_owner.path) == ("/own/libb.so", Via.RUNPATH, "/bin/app")


def test_the_path_file_replaces_the_defaults(musl):
    musl.program()
    musl.library("/usr/local/lib/liba.so", "/opt/libb.so")
    assert musl.loads("liba.so") == ["/usr/local/lib/liba.so"]
    musl.write("/etc/ld-musl-x86_64.path", "/absent:\n/opt\n")
    assert musl.loads("libb.so") == ["/opt/libb.so"]
    assert musl.fails("liba.so").fault is Fault.MISSING_LIBRARY


def test_another_token_voids_the_whole_rpath(musl):
    musl.program(needed=["libx.so"], rpath="/own:/$LIB")
    musl.library("/own/libx.so")
    assert musl.fails().message.endswith("No such file or directory (needed by /bin/app)")


def test_a_soname_does_not_match(musl):
    musl.program()
    musl.library("/a/libx.so", "/lib/libx.so")
    assert musl.loads("/a/libx.so", "libx.so") == ["/lib/libx.so"]


def test_the_names_of_libc_and_its_copies_mean_musl_itself(musl):
    musl.program(needed=["libc.so.6", "libpthread.so.0", "libm.so.6"])
    shutil.copy(musl.path(musl.system.interpreter), musl.path("/lib/libcopy.so"))
    assert musl.loads() == musl.loads("libcopy.so") == []


def test_the_first_file_is_final_even_if_foreign(musl):
    musl.program(needed=["libx.so"], rpath="/foreign")
    musl.library("/foreign/libx.so", target="aarch64", reads=["puts"])
    musl.library("/lib/libx.so")
    assert musl.fails().fault is Fault.WRONG_ARCHITECTURE


def test_versions_are_ignored_and_hidden_ones_invisible(musl):
    musl.program(needed=["libx.so"], calls=["libx.so:f@X_9", "g"])
    musl.library("/lib/libx.so", defines=["g@X_1", "f@@X_1"])
    assert musl.fails().symbols == (b"g",)


def test_rtld_lazy_defers_data_too(musl):
    musl.program()
    musl.library("/lib/libx.so", reads=["absent"])
    assert musl.fails("libx.so").fault is Fault.MISSING_SYMBOL
    assert musl.run("libx.so:lazy")[1].deferred[0].symbols == (b"absent",)


def test_initial_exec_tls_cannot_be_opened(musl):
    musl.program()
    musl.library("/lib/libx.so", static_tls=8)
    assert musl.fails("libx.so").fault is Fault.STATIC_TLS
    assert musl.loads(LD_PRELOAD="libx.so") == ["/lib/libx.so"]
