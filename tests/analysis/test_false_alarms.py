"""What link checkers complain about, though it is healthy. Most come with the nearest real fault."""

import pytest

from tests.rules.cases import app, nccl_with_efa, new_x, old_x
from tests.support.scene import SITE, SYSTEM, Scene

ERROR = [("unreachable-library", "error")]


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_the_drivers_libraries_come_from_the_host(scene):
    scene.module("gpu", needed=["libcuda.so.1", "libnvidia-ml.so.1"], calls=["cuInit", "nvmlInit_v2"])
    assert scene.findings() == []
    scene.module("gpu", needed=["libcuda.so.1"], calls=["cuInit", "not_from_the_driver"])
    assert scene.findings() == [("missing-symbol", "error")]


def test_a_driver_library_does_not_excuse_another_librarys_symbol(scene):
    new_x(scene)
    scene.module("gpu", needed=["libnvidia-ngx.so.1", "libx.so.1"], calls=["libx.so.1:gone@X_1"])
    assert scene.findings() == [("missing-symbol", "error")]


def test_absent_path_and_cache_entries_may_be_mount_points(scene):
    scene.library("/usr/local/cuda/compat/lib/libcuda.so.1")
    scene.list_directory("00-compat", "/usr/local/cuda/compat/lib")
    scene.delete_in_next_layer("/usr/local/cuda/compat/lib")
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/cuda/compat/lib:/usr/local/nvidia/lib64"
    assert scene.findings() == []


def test_nccl_needs_no_plugin(scene):
    scene.library(f"{SYSTEM}/libnccl.so.2")
    report = scene.scan()
    assert report.findings == []
    assert [fabric.fabric for fabric in report.fabrics if fabric.problem] == ["EFA", "InfiniBand"]


def test_a_plugin_for_absent_software_is_a_hidden_note(scene):
    scene.library(f"{SYSTEM}/libucs.so.0")
    scene.library(f"{SYSTEM}/ucx/libuct_rocm.so.0", needed=["libhsa-runtime64.so.1"])
    assert (scene.findings(), scene.scan().hidden_notes) == ([], 1)
    assert scene.findings(notes=True) == [("missing-library", "note")]


def test_a_component_counts_once_it_is_selected(scene):
    scene.library(f"{SYSTEM}/libmpi.so.40", defines=["ompi_data"])
    scene.library(f"{SYSTEM}/openmpi/mca_pml_ob1.so", soname=None, reads=["ompi_data"])
    scene.library(f"{SYSTEM}/openmpi/mca_pml_ucx.so", soname=None, needed=["libucp.so.0"])
    assert scene.findings(env={"OMPI_MCA_pml": "^ucx"}) == []
    assert scene.findings(env={"OMPI_MCA_pml": "ob1,ucx"}) == [("missing-library", "error")]


@pytest.mark.parametrize(
    ("host", "module"),
    [
        ("/usr/bin/perl", f"{SYSTEM}/perl5/5.36/auto/A/B/B.so"),
        ("/usr/bin/ruby3.1", f"{SYSTEM}/ruby/3.1.0/socket.so"),
        ("/usr/local/bin/php", "/usr/local/lib/php/extensions/no-debug-non-zts-20220829/gd.so"),
        ("/usr/local/bin/node", "/app/node_modules/sharp/build/Release/sharp.node"),
        ("/usr/lib/postgresql/15/bin/postgres", "/usr/lib/postgresql/15/lib/hstore.so"),
    ],
)
def test_modules_take_symbols_from_their_host(scene, host, module):
    scene.env["PATH"] += f":{host.rpartition('/')[0]}"
    scene.library(module, soname=None, reads=["host_data"])
    scene.program(host, defines=["host_data"])
    assert scene.findings(notes=True) == []
    scene.program(host)
    assert scene.findings() == [("missing-symbol", "error")]


def test_jvm_libraries_find_libjvm_because_the_launcher_opened_it(scene):
    scene.link("/usr/bin/java", scene.program("/opt/jdk/bin/java"))
    scene.library("/opt/jdk/lib/server/libjvm.so")
    scene.library("/opt/jdk/lib/libjava.so", needed=["libjvm.so"])
    assert scene.findings(notes=True) == []
    scene.library("/opt/jdk/lib/libjava.so", needed=["libjvm.so", "libabsent.so"])
    assert scene.findings() == [("missing-library", "error")]


def test_one_global_extension_builds_on_another(scene):
    scene.program("/usr/bin/php8.2")
    scene.library("/usr/lib/php/20220829/mysqlnd.so", soname=None, defines=["mysqlnd_api"])
    scene.library("/usr/lib/php/20220829/mysqli.so", soname=None, reads=["mysqlnd_api"])
    assert scene.findings(notes=True) == []


def test_addons_for_other_platforms_are_never_opened(scene):
    scene.program("/usr/bin/node")
    for target in ("x86_64", "aarch64", "musl"):
        libc = ["libc.musl-x86_64.so.1"] if target == "musl" else []
        scene.library(
            f"/app/node_modules/x/prebuilds/{target}/x.node", soname=None, target=target, needed=libc
        )
    assert scene.findings() == []


def torch(scene):
    scene.library(f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12")
    scene.library(f"{SITE}/torch/lib/libtorch_global_deps.so", needed=["libcudart.so.12"])
    scene.library(f"{SITE}/torch/lib/libc10.so")
    scene.module("torch._C", needed=["libc10.so"], runpath="$ORIGIN/lib")


def test_torch_preloads_wheels_and_serves_its_extensions(scene):
    torch(scene)
    scene.module("flash_attn_cuda", needed=["libc10.so", "libcudart.so.12"])
    assert scene.findings() == []
    scene.at(f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12").unlink()
    (finding,) = scene.scan().findings
    assert (finding.rule, finding.severity, len(finding.affected)) == ("missing-library", "error", 2)


def test_a_plugin_may_use_what_torch_loaded(scene):
    nccl_with_efa(scene, needed=["libfabric.so.1", "libcudart.so.12"])
    torch(scene)
    scene.library(f"{SITE}/torch/lib/libc10.so", needed=["libnccl.so.2"])
    assert scene.findings(env={"NCCL_NET_PLUGIN": "ofi"}) == []


@pytest.mark.parametrize("evidence", ["import", "requirement", None])
def test_a_module_may_use_what_its_requirement_loads(scene, evidence):
    scene.library(f"{SITE}/base/libs/libcore.so")
    scene.module("base._impl", needed=["libcore.so"], runpath="$ORIGIN/libs")
    scene.module("addon._ops", needed=["libcore.so"])
    scene.write(f"{SITE}/addon/__init__.py", "import os, base\n" if evidence == "import" else "")
    scene.distribution("base-lib", ["base/__init__.py"])
    extra = "" if evidence == "requirement" else '; extra == "all"'
    scene.distribution("addon", ["addon/__init__.py"], requires=[f"Base.Lib>=1{extra}"])
    assert scene.findings() == ([] if evidence else ERROR)


def test_a_package_may_open_its_library_with_ctypes(scene):
    scene.library(f"{SITE}/blas/lib/libblas.so.3", defines=["dgemm"])
    scene.module("blas._linked", needed=["libblas.so.3"])
    scene.module("blas._unlinked", calls=["dgemm"])
    assert ERROR[0] in scene.findings()
    scene.write(f"{SITE}/blas/_init.py", "import ctypes\nctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)\n")
    assert scene.findings() == []


def test_a_library_that_is_a_packages_whole_binary_part_is_checked(scene):
    scene.python()
    scene.library(f"{SITE}/boost/lib/lib_boost.so", needed=["libgomp.so.1"])
    scene.write(f"{SITE}/boost/__init__.py", 'ctypes.cdll.LoadLibrary(here / "lib_boost.so")\n')
    assert scene.findings() == [("missing-library", "warning")]


def test_a_package_picks_one_backend(scene):
    for backend, library in (("openmpi", "libmpi.so.40"), ("mpich", "libmpi.so.12")):
        scene.module("mpi4py.MPI", tag=f".{backend}.cpython-311-x86_64-linux-gnu.so", needed=[library])
    assert ("missing-library", "error") in scene.findings()
    scene.library(f"{SYSTEM}/libmpi.so.40")
    assert scene.findings() == []


def test_private_libraries_resolve_through_their_modules_rpath(scene):
    scene.library(f"{SITE}/wheel.libs/libinner-abc123.so.1")
    scene.library(f"{SITE}/wheel.libs/libouter-abc123.so.1", needed=["libinner-abc123.so.1"])
    scene.module("wheel.core", needed=["libouter-abc123.so.1"], rpath="$ORIGIN/../wheel.libs")
    assert scene.findings(notes=True) == []


def test_a_provider_without_versions_only_makes_the_loader_grumble(scene):
    scene.program("/usr/bin/app", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"])
    scene.library(
        f"{SYSTEM}/libx.so.1", defines=["new"], needed=["libc.so.6"], calls=["libc.so.6:puts@GLIBC_2.2.5"]
    )
    assert scene.findings() == []


def test_two_copies_that_never_meet(scene):
    new_x(scene)
    scene.module("user", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"])
    old_x(scene, "/opt/tool/lib")
    scene.program("/usr/bin/tool", needed=["libx.so.1"], runpath="/opt/tool/lib")
    assert scene.findings() == []
    assert scene.findings(notes=True) == [("duplicate-provider", "note")]


def test_an_order_that_an_import_rules_out(scene):
    old_x(scene, SYSTEM)
    new_x(scene, f"{SITE}/base/lib")
    scene.module("base._impl", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"], runpath="$ORIGIN/lib")
    scene.module("addon._ops", needed=["libx.so.1"])
    assert scene.findings() == [("load-order-conflict", "error")]
    scene.write(f"{SITE}/addon/__init__.py", "import base\n")
    assert scene.findings() == []


def test_programs_off_path_and_caches_are_notes(scene):
    scene.python()
    scene.program("/opt/profiler/bin/viewer", needed=["libQt6Gui.so.6"])
    scene.module("pkg.core", site="/root/.cache/uv/archive-v0/abc", needed=["libabsent.so.1"])
    assert scene.findings(notes=True) == [("missing-library", "note")] * 2


def test_a_copy_in_a_cache_does_not_make_an_optional_part_an_error(scene):
    scene.module("numeric.core")
    scene.module("numeric.tbb", needed=["libtbb.so.12"])
    scene.library("/root/.cache/uv/archive-v0/abc/libtbb.so.12")
    assert scene.findings() == [("missing-library", "warning")]
    scene.library("/opt/intel/lib/libtbb.so.12")
    assert scene.findings() == ERROR


def script(scene, text):
    scene.link("/usr/bin/bash", "true")
    scene.write("/start.sh", f'#!/usr/bin/bash\n{text}\nexec "$@"\n', 0o755)
    scene.config = {"entrypoint": ["/start.sh"], "cmd": ["app"]}
    app(scene)
    new_x(scene, "/opt/x/lib")


def test_a_path_that_only_the_entrypoint_sets(scene):
    script(scene, "export LD_LIBRARY_PATH=/opt/x/lib")
    (finding,) = scene.scan().findings
    assert (finding.severity, finding.witness.scenario) == ("warning", "exec")
    assert "skips the entrypoint" in finding.message
    assert scene.findings(runtime="pyxis") == scene.findings(runtime="apptainer") == ERROR


def test_an_entrypoint_that_breaks_what_the_bare_image_runs(scene):
    script(scene, "export LD_LIBRARY_PATH=/opt/old:$LD_LIBRARY_PATH")
    old_x(scene, "/opt/old")
    scene.env["LD_LIBRARY_PATH"] = "/opt/x/lib"
    (finding,) = scene.scan().findings
    assert (finding.rule, finding.severity) == ("shadowed-library", "error")
    assert finding.witness.env == {"LD_LIBRARY_PATH": "/opt/old:/opt/x/lib"}


@pytest.mark.parametrize(
    "text",
    ["if nvidia-smi; then export LD_LIBRARY_PATH=/opt/x/lib; fi", "export LD_LIBRARY_PATH=$(find-libs)"],
)
def test_a_script_that_cannot_be_followed_is_said_so(scene, text):
    script(scene, text)
    report = scene.scan()
    assert [finding.severity for finding in report.findings] == ["warning"]
    caveats = [*report.assumptions, *(item.reason for item in report.unchecked)]
    assert any("start-up script" in caveat for caveat in caveats)


@pytest.mark.parametrize(("prefix", "expected"), [("", ERROR), ("LD_LIBRARY_PATH=/opt/y ", [])])
def test_a_program_that_the_entrypoint_runs_on_the_way(scene, prefix, expected):
    script(scene, f"{prefix}/opt/tools/migrate")
    scene.env["LD_LIBRARY_PATH"] = "/opt/x/lib"
    scene.library("/opt/y/liby.so.1")
    scene.program("/opt/tools/migrate", needed=["liby.so.1"])
    assert scene.findings() == expected


def test_scripts_are_inert_in_an_image_without_a_shell(scene):
    scene.write("/usr/bin/ldd", "#!/bin/bash\n", 0o755)
    assert scene.findings() == []
    scene.link("/bin/sh", "/usr/bin/true")
    assert scene.findings() == [("missing-interpreter", "warning")]


def test_a_path_that_only_a_shell_sets(scene):
    app(scene)
    new_x(scene)
    old_x(scene, "/opt/old")
    scene.write("/etc/shinit", "export LD_LIBRARY_PATH=/opt/old\n")
    scene.env["BASH_ENV"] = "/etc/shinit"
    assert scene.findings() == [("shadowed-library", "warning")]
    assert scene.findings(runtime="shell") == [("shadowed-library", "error")]


def test_a_fault_that_only_a_rebuilt_cache_has(scene):
    app(scene)
    new_x(scene)
    scene.ldconfig()
    old_x(scene, "/opt/old")
    scene.write("/etc/ld.so.conf.d/old.conf", "/opt/old\n")
    assert scene.findings() == [("shadowed-library", "warning")]
    assert scene.findings(runtime="kubernetes") == [("shadowed-library", "error")]


def test_a_mount_supplies_a_directory_and_hides_what_was_there(scene, tmp_path):
    site = Scene(tmp_path / "site")
    new_x(site, "/amazon/lib")
    app(scene)
    scene.env["LD_LIBRARY_PATH"] = "/opt/amazon/lib"
    assert scene.findings() == [("missing-library", "error")]
    assert scene.findings(mounts=[f"{site.root}/amazon:/opt/amazon"]) == []
    new_x(scene, "/opt/amazon/lib")
    (finding,) = scene.scan(mounts=[f"{site.root}/etc:/opt/amazon:ro"]).findings
    assert "a mount hides" in finding.message
