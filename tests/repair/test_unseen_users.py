"""Code that no analysis sees may open any library by name or by path. A fix must leave that working."""

import shutil
import subprocess

import pytest

import imagelint
from imagelint.report.fix_text import render_fix
from sample_images.build import ensure
from tests.repair.test_planner import fix, second_rdma_core, starts
from tests.rules.cases import app, new_x, old_x, rdma_core
from tests.support.real_loader import real_path, replay
from tests.support.scene import SYSTEM, Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def opens(root, env, name):
    return replay(root, "/usr/bin/true", env, [name])[-1].error is None


def test_neighbours_of_an_intruder_stay_reachable(scene):
    app(scene)
    new_x(scene)
    old_x(scene, "/opt/old")
    scene.library("/opt/old/libcodec.so.3")
    scene.env["LD_LIBRARY_PATH"] = "/opt/old"
    report, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    assert opens(root, env, "libcodec.so.3")
    assert opens(scene.root, report.run_time_env, "libcodec.so.3")


def test_a_new_cache_keeps_what_ldconfig_was_once_given(scene):
    scene.library("/opt/once/libcodec.so.3")
    subprocess.run(["/sbin/ldconfig", "-r", scene.root, "/opt/once"], check=True)
    app(scene)
    new_x(scene, "/opt/x")
    _, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    assert opens(root, env, "libcodec.so.3")


def test_a_poorer_copy_of_a_neighbour_does_not_take_over(scene):
    app(scene)
    new_x(scene, "/opt/vendor")
    old_x(scene, "/opt/apt")
    full = scene.library("/opt/apt/libq.so.1", defines=["a", "b"])
    scene.library("/opt/vendor/libq.so.1", defines=["a"])
    scene.list_directory("vendor", "/opt/vendor")
    scene.list_directory("apt", "/opt/apt")
    _, root, env = fix(scene)
    subprocess.run(["/sbin/ldconfig", "-r", root], check=True)
    assert starts(root, "/usr/bin/app", env)
    assert replay(root, "/usr/bin/true", env, ["libq.so.1"])[-1].loaded == [full]


def test_every_path_of_the_losing_install_still_opens(scene):
    private = second_rdma_core(scene)
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    twinless = scene.library("/srv/verbs/lib/libibumad.so.3.2")
    stranded = scene.library("/srv/verbs/lib/libmana.so.1", runpath="$ORIGIN", **private)
    scene.link("/opt/view/libibverbs.so.1", "/srv/verbs/lib/libibverbs.so.1.14.60.0")
    report, root, env = fix(scene)
    assert not report.remaining
    assert [opens(root, env, path) for path in (twinless, "/opt/view/libibverbs.so.1")] == [True, True]
    assert not (root / stranded[1:]).exists()


def test_ucx_finds_modules_beside_its_link_and_open_mpi_stays(scene):
    for directory, symbols in ((SYSTEM, ["old"]), ("/opt/hpcx/ucx/lib", ["old", "new"])):
        scene.library(f"{directory}/libucs.so.0.0.0", defines=symbols)
        scene.library(f"{directory}/ucx/libuct_cma.so.0", needed=["libucs.so.0"], calls=symbols)
    scene.library(f"{SYSTEM}/libmpi.so.40")
    scene.module("collectives", needed=["libucs.so.0"], reads=["new"])
    scene.list_directory("zz-hpcx", "/opt/hpcx/ucx/lib")
    report, root, env = fix(scene)
    assert not report.remaining
    assert opens(root, env, "libmpi.so.40")
    assert real_path(root, f"{SYSTEM}/ucx/libuct_cma.so.0") == "/opt/hpcx/ucx/lib/ucx/libuct_cma.so.0"


def test_tools_in_other_places_go_with_their_family(scene):
    private = second_rdma_core(scene)
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    for path in ("/srv/verbs/libexec/rdma/helper", "/srv/tools/ibv_devinfo"):
        scene.program(path, runpath="/srv/verbs/lib", **private)
    report, root, env = fix(scene)
    assert not report.remaining
    assert starts(root, "/srv/tools/ibv_devinfo", env)


def test_an_application_is_not_replaced_by_a_namesake(scene):
    second_rdma_core(scene)
    scene.program("/usr/bin/server")
    needs = {"needed": ["libibverbs.so.1"], "calls": ["libibverbs.so.1:ibv_new@IBVERBS_1.15"]}
    server = scene.program("/srv/verbs/bin/server", runpath="$ORIGIN/../lib", **needs)
    _, root, env = fix(scene, unsafe=True)
    assert real_path(root, server) == server
    assert starts(root, server, env)


def test_the_drivers_mount_point_stays_on_the_path(scene):
    app(scene)
    new_x(scene)
    old_x(scene, "/usr/local/nvidia/lib64")
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64"
    report, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    for settings in (env, report.run_time_env):
        assert "/usr/local/nvidia/lib64" in settings["LD_LIBRARY_PATH"]


@pytest.mark.parametrize("losing", ["libx.so.1.1", "libx.so.1.9"])
def test_two_copies_in_one_directory(scene, losing):
    app(scene)
    new_x(scene)
    scene.library(f"{SYSTEM}/{losing}", defines=["old@@X_1"])
    _, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    subprocess.run(["/sbin/ldconfig", "-r", root], check=True)
    assert starts(root, "/usr/bin/app", env)


def test_a_wrong_preload_is_corrected_and_unsafe_settings_say_so(scene):
    app(scene)
    right = new_x(scene)
    scene.env["LD_PRELOAD"] = old_x(scene, "/opt/old")
    report = imagelint.fix(scene.image())
    assert report.run_time_env == {"LD_PRELOAD": right}
    assert "unsafe: changes what true loads" in render_fix(report).partition("at run time")[2]


def test_a_family_in_sibling_directories_moves_together(scene):
    for ucx, mpi, new in ((SYSTEM, SYSTEM, []), ("/opt/hpcx/ucx/lib", "/opt/hpcx/ompi/lib", ["new"])):
        scene.library(f"{ucx}/libucs.so.0", defines=[f"ucs_{name}" for name in new])
        reads = [f"ucs_{name}" for name in new]
        scene.library(f"{mpi}/libmpi.so.40", needed=["libucs.so.0"], reads=reads, defines=new)
    scene.module("collectives", needed=["libmpi.so.40"], reads=["new"])
    scene.list_directory("zz-hpcx", "/opt/hpcx/ucx/lib\n/opt/hpcx/ompi/lib")
    report, root, env = fix(scene)
    assert not report.remaining
    loaded = replay(root, "/usr/bin/true", env, ["libmpi.so.40"])[-1].loaded
    assert loaded == ["/opt/hpcx/ompi/lib/libmpi.so.40", "/opt/hpcx/ucx/lib/libucs.so.0"]


def test_a_plugin_of_an_unknown_host_keeps_its_library(scene):
    app(scene, rpath="/opt/old")
    new_x(scene)
    scene.library("/opt/old/libx.so.1.1", defines=["old@@X_1", "g@@LEGACY"])
    needs = {"needed": ["libx.so.1"], "calls": ["libx.so.1:g@LEGACY"], "reads": ["from_host"]}
    plugin = scene.library("/opt/old/plugins/p.so", runpath="/opt/old", **needs)
    host = scene.program("/usr/bin/host", defines=["from_host"])
    scene.program("/usr/bin/a")
    _, root, env = fix(scene, unsafe=True)
    assert starts(root, "/usr/bin/app", env)
    assert replay(root, host, env, [plugin])[-1].error is None


def test_a_copy_in_tmp_is_not_offered_to_everyone_as_safe(scene):
    app(scene)
    new_x(scene, "/tmp/build")
    (remaining,) = imagelint.fix(scene.image()).remaining
    assert "relies on /tmp" in remaining.fix.unsafe_because[0]


def test_musl_is_not_sent_to_a_cache_that_it_never_reads(tmp_path):
    scene, musl, loader = Scene(tmp_path), ensure("musl") / "root", "/lib/ld-musl-x86_64.so.1"
    shutil.rmtree(scene.root)
    scene.copy(f"{musl}{real_path(musl, loader)}", loader)
    scene.program("/usr/bin/true", target="musl")
    scene.program("/usr/bin/app", needed=["libx.so.1"], calls=["libx.so.1:new"], target="musl")
    scene.library("/usr/lib/libx.so.1", defines=["new"], target="musl")
    for name in ("libx.so.1", "libcodec.so.3"):
        scene.library(f"/opt/old/{name}", target="musl")
    scene.env["LD_LIBRARY_PATH"] = "/opt/old"
    _, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    assert opens(root, env, "libcodec.so.3")
