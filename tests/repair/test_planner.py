"""The known ways in which a fix makes an image worse, and what the planner does instead."""

import subprocess

import pytest

import imagelint
from imagelint.loader.ldcache import LdCache
from tests.rules.cases import app, nccl_with_efa, new_x, old_x, rdma_core
from tests.support.real_loader import replay
from tests.support.scene import PYTHON, SYSTEM, Scene, unpack


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def fix(scene, **options):
    """Return the report, and the root and environment of the image that was written."""
    layout = scene.directory / "fixed"
    report = imagelint.fix(scene.image(), to=f"oci-dir:{layout}", **options)
    return report, *(unpack(layout, scene.directory / "unpacked") if report.written else (None, None))


def starts(root, program, env):
    return replay(root, program, env | {"LD_BIND_NOW": "1"})[0].error is None


def second_rdma_core(scene):
    nccl_with_efa(scene)
    private = rdma_core(scene, "/srv/verbs/lib", 60, 59, ["ibv_new@@IBVERBS_1.15"], runpath="$ORIGIN")
    scene.module("dispatch", needed=["libibverbs.so.1", "libmlx5.so.1"], runpath="/srv/verbs/lib")
    return private


def test_entries_that_do_not_exist_stay_on_the_path(scene):
    app(scene)
    new_x(scene)
    old_x(scene, "/opt/old")
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64:/opt/old/:/opt/later"
    report, _, env = fix(scene)
    assert (
        env["LD_LIBRARY_PATH"]
        == report.run_time_env["LD_LIBRARY_PATH"]
        == "/usr/local/nvidia/lib64:/opt/later"
    )


def test_a_stub_is_never_offered_for_a_missing_library(scene):
    scene.program("/usr/bin/app", needed=["libcublas.so.12"])
    scene.library("/usr/local/cuda/lib64/stubs/libcublas.so", soname="libcublas.so.12")
    report, root, _ = fix(scene, unsafe=True)
    assert (report.errors_remain, root) == (True, None)
    assert "libcublas" in report.remaining[0].finding.advice


def test_one_major_version_is_not_linked_to_another(scene):
    scene.program("/usr/bin/app", needed=["libssl.so.1.1"])
    scene.library(f"{SYSTEM}/libssl.so.3")
    report, root, _ = fix(scene, unsafe=True)
    assert (report.errors_remain, root) == (True, None)


def test_the_older_private_copy_wins_if_it_serves_everyone(scene):
    scene.library(f"{SYSTEM}/libx.so.1.9", defines=["f@@X_1"])
    scene.library("/opt/old/libx.so.1.2", defines=["f@@X_1", "g@@X_LEGACY"])
    scene.module("plain", needed=["libx.so.1"], calls=["libx.so.1:f@X_1"])
    legacy = scene.module("legacy", needed=["libx.so.1"], calls=["libx.so.1:g@X_LEGACY"], runpath="/opt/old")
    report, root, env = fix(scene)
    steps = replay(root, PYTHON, env, [report.repaired[0].finding.witness.dlopen[0], legacy])
    assert [step.error for step in steps] == [None] * 3
    assert "/opt/old/libx.so.1.2" in steps[1].loaded


def test_changing_what_an_unrelated_program_loads_needs_unsafe(scene):
    app(scene)
    new_x(scene)
    old_x(scene, "/opt/old")
    scene.program("/usr/bin/bystander", needed=["libx.so.1"])
    scene.env["LD_LIBRARY_PATH"] = "/opt/old"
    report, root, _ = fix(scene)
    assert root is None
    assert report.remaining[0].fix.safe is False


def test_a_reordered_cache_survives_ldconfig(scene):
    app(scene)
    new_x(scene, "/opt/vendor")
    old_x(scene, "/opt/apt")
    scene.list_directory("vendor", "/opt/vendor")
    scene.list_directory("apt", "/opt/apt")
    scene.program("/usr/bin/legacy", needed=["libx.so.1"], runpath="/opt/apt")
    _, root, env = fix(scene)
    ours = LdCache.parse((root / "etc/ld.so.cache").read_bytes())
    assert starts(root, "/usr/bin/app", env)
    subprocess.run(["/sbin/ldconfig", "-r", root], check=True)
    assert starts(root, "/usr/bin/app", env)
    assert LdCache.parse((root / "etc/ld.so.cache").read_bytes()).entries == ours.entries


def test_a_new_cache_keeps_the_entry_that_awaits_the_compat_driver(scene):
    scene.library("/usr/local/cuda/compat/lib/libcuda.so.1")
    scene.list_directory("00-compat", "/usr/local/cuda/compat/lib")
    scene.at("/usr/local/cuda/compat/lib/libcuda.so.1").unlink()
    app(scene)
    new_x(scene, "/opt/x")
    _, root, env = fix(scene)
    assert starts(root, "/usr/bin/app", env)
    assert [
        entry.path for entry in LdCache.parse((root / "etc/ld.so.cache").read_bytes()).named("libcuda.so.1")
    ] == ["/usr/local/cuda/compat/lib/libcuda.so.1"]


def test_tools_and_headers_go_with_their_family(scene):
    private = second_rdma_core(scene)
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    for name in ("ibv_devinfo", "ibv_only_here"):
        scene.program(f"/srv/verbs/bin/{name}", runpath="$ORIGIN/../lib", **private)
    for prefix in ("/usr", "/srv/verbs"):
        scene.write(f"{prefix}/include/infiniband/verbs.h", prefix)
    report, root, env = fix(scene)
    assert starts(root, "/srv/verbs/bin/ibv_devinfo", env)
    assert not (root / "srv/verbs/bin/ibv_only_here").exists()
    assert str((root / "srv/verbs/include/infiniband").readlink()) == "/usr/include/infiniband"
    assert any("libmlx5-rdmav59.so (its twin takes over)" in line for line in report.repaired[0].fix.edits)


def test_an_application_in_the_losing_prefix_is_not_a_tool(scene):
    second_rdma_core(scene)
    needs = {"needed": ["libibverbs.so.1"], "calls": ["libibverbs.so.1:ibv_new@IBVERBS_1.15"]}
    server = scene.program("/srv/verbs/bin/server", runpath="$ORIGIN/../lib", **needs)
    report, root, env = fix(scene, unsafe=True)
    assert not report.errors_remain
    assert starts(root, server, env)
    assert any(server in option.reason for option in report.repaired[0].rejected)


def test_a_provider_without_a_twin_is_not_dropped_silently(scene):
    scene.library("/srv/verbs/lib/libibverbs/libionic-rdmav59.so", **second_rdma_core(scene))
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    report = imagelint.fix(scene.image())
    assert not any("replace rdma-core in /srv" in repair.fix.summary for repair in report.repaired)
    (finding,) = scene.scan().findings
    assert finding.fix.unsafe_because == ["drops the rdma-core provider for ionic"]


def test_reaching_a_plugin_does_not_change_nccls_default(scene):
    nccl_with_efa(scene, "/opt/aws/lib/libnccl-net-ofi.so")
    scene.link("/opt/aws/lib/libnccl-net.so", "libnccl-net-ofi.so")
    scene.library("/opt/hpcx/lib/libnccl-net.so", defines=["ncclNetPlugin_v10"])
    scene.list_directory("hpcx", "/opt/hpcx/lib")
    scene.env["NCCL_NET_PLUGIN"] = "ofi"
    report, root, env = fix(scene)
    _, default, chosen = replay(root, PYTHON, env, ["libnccl-net.so", "libnccl-net-ofi.so"])
    assert (default.loaded, chosen.error) == (["/opt/hpcx/lib/libnccl-net.so"], None)
    assert [bool(fabric.problem) for fabric in (report.fabrics_before[0], report.fabrics_after[0])] == [
        True,
        False,
    ]


def test_what_can_be_repaired_is_delivered_beside_what_cannot(scene):
    app(scene)
    new_x(scene, "/opt/x")
    scene.program("/usr/bin/second", needed=["liby.so.1"])
    scene.library("/opt/y/liby.so.1")
    scene.program("/usr/bin/third", needed=["libnuma.so.1"])
    report, root, env = fix(scene)
    assert (len(report.repaired), report.errors_remain) == (2, True)
    assert "libnuma1" in report.remaining[0].finding.advice
    assert [starts(root, f"/usr/bin/{name}", env) for name in ("app", "second", "third")] == [
        True,
        True,
        False,
    ]


def test_a_mounted_directory_is_never_edited(scene, tmp_path):
    site = Scene(tmp_path / "site")
    site.write("/mount/libx.so.1")
    app(scene, rpath="/opt/site")
    new_x(scene)
    report = imagelint.fix(scene.image(), mounts=[f"{site.root}/mount:/opt/site"])
    assert report.errors_remain
    assert all("mounted from the host" in option.reason for option in report.remaining[0].rejected)


def test_a_damaged_module_is_not_replaced_by_a_namesake_or_removed(scene):
    scene.module("one.fft")
    scene.write(scene.module("two.fft"))
    report, root, _ = fix(scene, unsafe=True)
    assert (report.errors_remain, root) == (True, None)
