"""Each way in which an image selects a plugin, and each way in which an opener names one."""

import pytest

from tests.rules.cases import nccl_with_efa, rdma_core
from tests.support.scene import SITE, SYSTEM, Scene, is_confirmed

BROKEN = {"needed": ["libgone.so.1"]}


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def assert_one_true_error(scene):
    (finding,) = scene.scan().findings
    assert finding.severity == "error"
    assert is_confirmed(scene.root, finding.witness, scene.env)


@pytest.mark.parametrize(
    ("opener", "plugin", "env"),
    [
        (
            "libmpi.so.40",
            "/opt/p/mca_btl_x.so",
            {"OMPI_MCA_btl": "self,x", "OMPI_MCA_mca_base_component_path": "/opt/p"},
        ),
        ("libfabric.so.1", "/opt/p/libx-fi.so", {"FI_PROVIDER": "x;ofi_rxm", "FI_PROVIDER_PATH": "@/opt/p"}),
        ("libfabric.so.1", "/opt/p/libx-fi.so", {"FI_PROVIDER": "x", "LD_LIBRARY_PATH": "/opt/p"}),
        ("libucs.so.0", "/opt/p/libuct_x.so.0", {"UCX_MODULES": "x", "UCX_MODULE_DIR": "/opt/p"}),
        ("libnvshmem_host.so.3", f"{SYSTEM}/nvshmem_transport_ibgda.so.3", {"NVSHMEM_IB_ENABLE_IBGDA": "1"}),
        ("libnccl.so.2", f"{SYSTEM}/libnccl-env-x.so", {"NCCL_ENV_PLUGIN": "x"}),
    ],
)
def test_variables(scene, opener, plugin, env):
    scene.library(f"{SYSTEM}/{opener}")
    scene.library(plugin, **BROKEN)
    assert scene.findings() == []
    scene.env |= env
    assert_one_true_error(scene)


@pytest.mark.parametrize(
    ("directory", "file"),
    [
        ("/opt/mpi/lib", "/opt/mpi/etc/openmpi-mca-params.conf"),
        (SYSTEM, "/etc/openmpi/openmpi-mca-params.conf"),
        (SYSTEM, "/root/.openmpi/mca-params.conf"),
    ],
)
def test_open_mpis_parameter_files(scene, directory, file):
    scene.library(f"{directory}/libmpi.so.40")
    scene.library(f"{directory}/openmpi/mca_pml_ucx.so", **BROKEN)
    scene.list_directory("mpi", directory)
    scene.write(file, "# pml = ucx\npml = ^ucx\n")
    assert scene.findings() == []
    scene.write(file, "pml = ucx\n")
    assert_one_true_error(scene)


def test_old_nccl_takes_no_file_name(scene):
    scene.library(f"{SYSTEM}/libnccl-net-x.so", defines=["ncclNetPlugin_v6"])
    scene.env["NCCL_NET_PLUGIN"] = "libnccl-net-x.so"
    scene.library(f"{SYSTEM}/libnccl.so.2", text="NCCL version 2.21.5+cuda12")
    assert scene.findings() == []
    scene.library(f"{SYSTEM}/libnccl.so.2", text="NCCL version 2.20.5+cuda12")
    assert_one_true_error(scene)


def test_the_network_plugin_may_hold_the_tuner(scene):
    scene.library(f"{SITE}/nvidia/nccl/lib/libnccl.so.2")
    scene.env |= {"NCCL_NET_PLUGIN": "x", "NCCL_TUNER_PLUGIN": "x"}
    scene.library(f"{SYSTEM}/libnccl-net-x.so", defines=["ncclNetPlugin_v10", "ncclTunerPlugin_v3"])
    assert scene.findings() == []
    scene.library(f"{SYSTEM}/libnccl-net-x.so", defines=["ncclNetPlugin_v10"])
    assert_one_true_error(scene)


def test_the_default_plugin_is_beside_the_listed_directory(scene):
    scene.library(f"{SYSTEM}/libnccl.so.2")
    scene.library("/opt/ofi/lib/x86_64-linux-gnu/libnccl-net.so", defines=["ncclNetPlugin_v10"])
    assert scene.findings() == []
    scene.list_directory("ofi", "/opt/ofi/lib")
    assert scene.findings() == [("unreachable-library", "warning")]


def test_cudnn_needs_every_part(scene):
    scene.library(f"{SYSTEM}/libcudnn.so.9")
    scene.library(f"{SYSTEM}/libcudnn_heuristic.so.9", **BROKEN)
    assert_one_true_error(scene)


def test_an_addon_takes_one_of_its_prebuilt_files(scene):
    scene.program("/usr/bin/node")
    scene.library("/app/node_modules/x/prebuilds/linux-x64/electron.node", reads=["only_in_electron"])
    assert_one_true_error(scene)
    scene.library("/app/node_modules/x/prebuilds/linux-x64/node.node")
    assert scene.findings() == []


def test_a_library_that_ctypes_opens_breaks_a_plugin(scene):
    nccl_with_efa(scene)
    rdma_core(scene, "/srv/verbs", 60, 59)
    scene.library(f"{SITE}/pkg/libcore.so", needed=["libibverbs.so.1"], runpath="/srv/verbs")
    scene.write(f"{SITE}/pkg/__init__.py", "import ctypes\nctypes.CDLL(here + '/libcore.so')\n")
    assert_one_true_error(scene)


def test_a_plugin_that_only_a_program_off_path_breaks(scene):
    nccl_with_efa(scene)
    rdma_core(scene, "/srv/verbs", 60, 59)
    scene.env["NCCL_NET_PLUGIN"] = "ofi"
    scene.program("/srv/build/perf", needed=["libnccl.so.2", "libibverbs.so.1"], runpath="/srv/verbs")
    assert scene.findings() == []
    scene.env["PATH"] += ":/srv/build"
    assert_one_true_error(scene)


def test_a_plugin_that_is_cut_within_its_headers(scene):
    scene.library(f"{SYSTEM}/libnccl.so.2")
    plugin = scene.library(f"{SYSTEM}/libnccl-net.so")
    scene.write(plugin, scene.at(plugin).read_bytes()[:200])
    assert_one_true_error(scene)
