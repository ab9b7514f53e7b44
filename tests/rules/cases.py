"""For each rule, images that are broken in its way. With `broken` false, each builds its healthy twin."""

from typing import NamedTuple

from tests.support.scene import SITE, SYSTEM


class Case(NamedTuple):
    build: object
    rule: str
    severity: str
    fix: str | None  # "safe", "unsafe", or None if nothing in the image repairs it
    says: tuple  # parts of the finding
    base: str
    replayable: bool  # the broken image and its twin can be told apart by the witness alone


CASES = {}


def case(rule, severity, fix=None, says=(), base="hpc", replayable=True):
    def register(build):
        CASES[build.__name__] = Case(build, rule, severity, fix, tuple(says), base, replayable)

    return register


def app(scene, version="X_2", **description):
    return scene.program(
        "/usr/bin/app", needed=["libx.so.1"], calls=[f"libx.so.1:new@{version}"], **description
    )


def new_x(scene, directory=SYSTEM, **description):
    return scene.library(f"{directory}/libx.so.1.2", defines=["old@@X_1", "new@@X_2"], **description)


def old_x(scene, directory):
    return scene.library(f"{directory}/libx.so.1.1", defines=["old@@X_1"])


def rdma_core(scene, directory, release, abi, extra=(), **description):
    verbs = ["ibv_open_device@@IBVERBS_1.1", f"verbs_register@@IBVERBS_PRIVATE_{abi}", *extra]
    scene.library(f"{directory}/libibverbs.so.1.14.{release}.0", defines=verbs)
    private = {
        "needed": ["libibverbs.so.1"],
        "calls": [f"libibverbs.so.1:verbs_register@IBVERBS_PRIVATE_{abi}"],
    }
    for name in ("efa", "mlx5"):
        scene.library(f"{directory}/lib{name}.so.1.1.{release}.0", **private, **description)
        scene.link(f"{directory}/libibverbs/lib{name}-rdmav{abi}.so", f"../lib{name}.so.1")
    return private


def nccl_with_efa(scene, plugin="/opt/ofi/lib/libnccl-net-ofi.so", **description):
    rdma_core(scene, SYSTEM, 44, 34)
    scene.library(f"{SYSTEM}/libfabric.so.1", needed=["libefa.so.1", "libibverbs.so.1"])
    scene.library(f"{SYSTEM}/libnccl.so.2.28.9")
    scene.module("collectives", needed=["libnccl.so.2"])
    scene.library(plugin, **{"needed": ["libfabric.so.1"], "defines": ["ncclNetPlugin_v10"]} | description)
    scene.list_directory("ofi", "/opt/ofi/lib")


@case(
    "load-order-conflict",
    "error",
    "safe",
    ["IBVERBS_PRIVATE_34", "/srv/verbs/lib/libibverbs.so.1.14.60.0", "sockets"],
)
def second_rdma_core_breaks_the_efa_plugin(scene, broken):
    nccl_with_efa(scene)
    rdma_core(scene, "/srv/verbs/lib", 60, 59 if broken else 34, runpath="$ORIGIN")
    scene.module("dispatch", needed=["libibverbs.so.1", "libmlx5.so.1"], runpath="/srv/verbs/lib")


@case("load-order-conflict", "error", "unsafe", ["IBVERBS_PRIVATE_34"])
def second_rdma_core_that_the_module_really_needs(scene, broken):
    nccl_with_efa(scene)
    private = rdma_core(scene, "/srv/verbs/lib", 60, 59, ["ibv_alloc_dmah@@IBVERBS_1.15"], runpath="$ORIGIN")
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    scene.program("/srv/verbs/bin/ibv_devinfo", runpath="$ORIGIN/../lib", **private)
    needs = {"needed": ["libibverbs.so.1"], "calls": ["libibverbs.so.1:ibv_alloc_dmah@IBVERBS_1.15"]}
    scene.module("dispatch", runpath="/srv/verbs/lib", **needs if broken else {})


@case("load-order-conflict", "error", "safe", ["Python module second", "X_2"])
def one_module_brings_an_older_copy_for_another(scene, broken):
    new_x(scene)
    (old_x if broken else new_x)(scene, "/opt/private")
    scene.module("first", needed=["libx.so.1"], runpath="/opt/private")
    scene.module("second", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"])


@case("shadowed-library", "error", "safe", ["/opt/old/libx.so.1.1", f"{SYSTEM}/libx.so.1.2", "never reached"])
def older_copy_on_the_library_path(scene, broken):
    app(scene)
    new_x(scene)
    old_x(scene, "/opt/old")
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64" + ":/opt/old" * broken


@case("shadowed-library", "error", "safe", ["/etc/ld.so.conf.d/apt.conf"])
def conf_file_that_sorts_first(scene, broken):
    app(scene)
    new_x(scene, "/opt/vendor/lib")
    old_x(scene, "/opt/apt/lib")
    scene.list_directory("vendor", "/opt/vendor/lib")
    scene.list_directory("apt" if broken else "zz-apt", "/opt/apt/lib")


@case("shadowed-library", "error", "safe", ["symbol added"])
def toolkit_beats_a_wheels_runpath_by_one_symbol(scene, broken):
    scene.library(f"{SITE}/wheel/lib/libjit.so.12", defines=["first@@V12", "added@@V12"])
    scene.library("/usr/local/cuda/lib64/libjit.so.12", defines=["first@@V12"])
    scene.module(
        "wheel.core", needed=["libjit.so.12"], calls=["libjit.so.12:added@V12"], runpath="$ORIGIN/lib"
    )
    scene.env |= {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"} if broken else {}


@case("shadowed-library", "error", "safe", ["will fail at a call", "LD_BIND_NOW"])
def older_copy_lacks_a_function_that_binds_lazily(scene, broken):
    scene.program("/usr/bin/app", needed=["liby.so.1"], calls=["liby.so.1:later"])
    scene.library(f"{SYSTEM}/liby.so.1", defines=["early", "later"])
    scene.library("/opt/old/liby.so.1", defines=["early"])
    scene.env |= {"LD_LIBRARY_PATH": "/opt/old"} if broken else {}


@case("shadowed-library", "error", "unsafe")
def two_programs_need_different_copies(scene, broken):
    app(scene, **{} if broken else {"rpath": SYSTEM})
    new_x(scene)
    scene.library("/opt/other/libx.so.1", defines=["odd@@X_ODD"])
    scene.program("/usr/bin/other", needed=["libx.so.1"], calls=["libx.so.1:odd@X_ODD"])
    scene.env["LD_LIBRARY_PATH"] = "/opt/other"


@case("shadowed-library", "error", "safe", ["libgone.so.1"])
def intruder_that_cannot_load_itself(scene, broken):
    app(scene)
    new_x(scene)
    new_x(scene, "/opt/stray", needed=["libgone.so.1"])
    scene.env |= {"LD_LIBRARY_PATH": "/opt/stray"} if broken else {}


@case("missing-library", "error", None, ["libnuma.so.1", "libnuma1"])
def program_lacks_a_general_library(scene, broken):
    scene.program("/usr/bin/app", needed=["libnuma.so.1"])
    if not broken:
        scene.library(f"{SYSTEM}/libnuma.so.1")


@case("missing-library", "error", None, ["libGL.so.1"])
def only_module_of_a_package_lacks_a_library(scene, broken):
    scene.module("cv.cv", needed=["libGL.so.1"])
    if not broken:
        scene.library(f"{SYSTEM}/libGL.so.1")


@case("missing-library", "warning", None, ["optional"])
def optional_module_lacks_a_library(scene, broken):
    scene.module("numeric.core")
    scene.module("numeric.tbb", needed=["libtbb.so.12"])
    if not broken:
        scene.library(f"{SYSTEM}/libtbb.so.12")


@case("missing-library", "error")
def module_that_the_package_always_imports_lacks_a_library(scene, broken):
    scene.module("numeric.extra")
    scene.module("numeric._core", needed=["libblas.so.3"])
    scene.write(f"{SITE}/numeric/__init__.py", "from ._core import *\n")
    if not broken:
        scene.library(f"{SYSTEM}/libblas.so.3")


@case("missing-library", "warning", None, ["does not declare"])
def packaged_program_with_an_undeclared_dependency(scene, broken):
    scene.deb("tools", [scene.program("/usr/bin/plot", needed=["libgd.so.3"])])
    if not broken:
        scene.library(f"{SYSTEM}/libgd.so.3")


@case("missing-library", "error", None, ["dpkg package libgd3"])
def packaged_library_is_gone_behind_the_databases_back(scene, broken):
    scene.deb("tools", [scene.program("/usr/bin/plot", needed=["libgd.so.3"])], depends="libgd3")
    scene.deb("libgd3", [f"{SYSTEM}/libgd.so.3"])
    if not broken:
        scene.library(f"{SYSTEM}/libgd.so.3")


@case("missing-library", "warning", None, ["libhwloc.so.15"])
def unselected_network_plugin_lacks_a_library(scene, broken):
    nccl_with_efa(scene, needed=["libfabric.so.1", *["libhwloc.so.15"] * broken])


@case("missing-library", "error", None, ["libhwloc.so.15"])
def plugin_selected_in_nccl_conf_lacks_a_library(scene, broken):
    nccl_with_efa(scene, needed=["libfabric.so.1", *["libhwloc.so.15"] * broken])
    scene.write("/etc/nccl.conf", "# site settings\r\nNCCL_NET_PLUGIN=ofi\r\n")


@case("missing-library", "error", None, ["libhwloc.so.15", "aws-efa"])
def plugin_that_a_target_demands_lacks_a_library(scene, broken):
    nccl_with_efa(scene, needed=["libfabric.so.1", *["libhwloc.so.15"] * broken])
    scene.options["policies"] = ["aws-efa"]


@case("missing-version", "error", None, ["X_2", "the newest that it has is X_1"])
def only_copy_is_too_old(scene, broken):
    app(scene)
    (old_x if broken else new_x)(scene, SYSTEM)


@case("missing-version", "error", "safe", ["on no search path"])
def right_copy_was_left_off_the_path(scene, broken):
    app(scene, **{} if broken else {"runpath": "/opt/new"})
    old_x(scene, SYSTEM)
    new_x(scene, "/opt/new")


@case("missing-version", "warning", None, ["UCX module"])
def unselected_plugin_lacks_a_version(scene, broken):
    scene.library(f"{SYSTEM}/libucs.so.0")
    scene.library(f"{SYSTEM}/ucx/libuct_ib.so.0", needed=["libx.so.1"], calls=["libx.so.1:new@X_2"])
    (old_x if broken else new_x)(scene, SYSTEM)


@case("missing-symbol", "error", None, ["mkl_sparse_old", "libmkl.so.2"])
def newer_library_dropped_a_symbol(scene, broken):
    scene.library(f"{SYSTEM}/libmkl.so.2", defines=["mkl_sparse_new", *["mkl_sparse_old"] * (not broken)])
    for name in ("one", "two"):
        scene.module(f"solver.{name}", needed=["libmkl.so.2"], calls=["mkl_sparse_old"])
    scene.module("solver.plain")


@case("missing-symbol", "error", None, ["PyLong_AsInt"])
def module_for_a_newer_python(scene, broken):
    scene.module("fast.plain")
    scene.module("fast.core", tag=".abi3.so", calls=["PyLong_AsInt" if broken else "PyLong_AsLong"])


@case("missing-symbol", "error", None, ["Perl module"])
def perl_module_for_another_perl(scene, broken):
    scene.program("/usr/bin/perl", defines=["PL_thr_key"])
    scene.library(
        f"{SYSTEM}/perl5/5.36/auto/Foo/Foo.so", soname=None, reads=["PL_gone" if broken else "PL_thr_key"]
    )


@case("missing-interpreter", "error", None, ["ld-musl"])
def program_from_a_musl_stage(scene, broken):
    scene.program("/usr/bin/app", target="musl" if broken else "x86_64")


@case("missing-interpreter", "error", None, ["Windows"], replayable=False)
def entrypoint_saved_on_windows(scene, broken):
    scene.write("/start.sh", "#!/usr/bin/true\r\n" if broken else "#!/usr/bin/true\n", 0o755)
    scene.config["entrypoint"] = ["/start.sh"]


@case("missing-command", "warning", None, ["serve"])
def command_is_not_on_path(scene, broken):
    scene.program("/opt/app/serve" if broken else "/usr/bin/serve")
    scene.config["cmd"] = ["serve"]


@case("unloadable-library", "error", "safe", ["empty", "never reaches"])
def empty_file_hides_a_good_copy(scene, broken):
    app(scene)
    new_x(scene)
    scene.env["LD_LIBRARY_PATH"] = "/opt/lib"
    scene.write("/opt/lib/libx.so.1" if broken else "/opt/lib/README")


@case("unloadable-library", "error", None, ["invalid ELF header"])
def lfs_pointer_in_place_of_a_module(scene, broken):
    path = scene.module("model")
    if broken:
        scene.write(path, "version 1\noid sha256:" + "0" * 64 + "\nsize 123456\n")


@case("wrong-architecture", "error", None, ["aarch64"])
def library_for_another_machine(scene, broken):
    app(scene)
    new_x(scene, target="aarch64" if broken else "x86_64")


@case("wrong-architecture", "error", None, ["musl"])
def musl_module_on_glibc(scene, broken):
    scene.module("wheel", tag=".abi3.so", needed=["libc.musl-x86_64.so.1" if broken else "libc.so.6"])


@case("wrong-architecture", "warning", None, ["aarch64"])
def wheel_for_another_machine(scene, broken):
    machine = "aarch64" if broken else "x86_64"
    scene.module("wheel.core", tag=f".cpython-311-{machine}-linux-gnu.so", target=machine)


@case("broken-preload", "warning", "safe", ["libtcmalloc"])
def preload_that_does_not_exist(scene, broken):
    scene.env["LD_PRELOAD"] = "/usr/lib/libtcmalloc.so.4"
    if not broken:
        scene.library("/usr/lib/libtcmalloc.so.4")


@case("broken-preload", "error", "safe", ["libunwind.so.8"])
def preload_whose_own_need_is_unmet(scene, broken):
    scene.write("/etc/ld.so.preload", "/usr/lib/libtcmalloc.so.4\n")
    scene.library("/usr/lib/libtcmalloc.so.4", needed=["libunwind.so.8"] * broken)


@case("executable-stack", "error", "unsafe", base="glibc-2.41")
def module_asks_for_an_executable_stack(scene, broken):
    scene.library(f"{SYSTEM}/libasm.so.1", options=["-z", "execstack"] * broken)
    scene.module("fast", needed=["libasm.so.1"])


@case("static-tls", "warning", "unsafe", ["once other modules have loaded"])
def modules_together_exhaust_static_tls(scene, broken):
    for name in ("one", "two"):
        scene.library(f"{SYSTEM}/lib{name}.so.1", static_tls=1200 if broken else 64)
        scene.module(name, needed=[f"lib{name}.so.1"])


@case("deleted-library", "error", None, ["layer 2 deleted", "likewise libucp.so.0"])
def cleanup_step_deleted_an_install(scene, broken):
    for name, soname in (("mpi", "libmpi.so.40"), ("ucx", "libucp.so.0")):
        scene.library(f"/opt/hpcx/{name}/lib/{soname}")
        scene.list_directory(name, f"/opt/hpcx/{name}/lib")
        scene.module(f"uses_{name}", needed=[soname])
    scene.write("/opt/docs/README")
    scene.delete_in_next_layer("/opt/hpcx" if broken else "/opt/docs")


@case("unreachable-library", "error", "safe", ["no link named libx.so.1"])
def soname_link_is_lost(scene, broken):
    app(scene)
    new_x(scene)
    if broken:
        scene.delete_in_next_layer(f"{SYSTEM}/libx.so.1")


@case("unreachable-library", "error", "safe", ["older than the library"])
def ldconfig_did_not_run(scene, broken):
    scene.list_directory("local", "/usr/local/lib")
    app(scene)
    new_x(scene, "/usr/local/lib")
    if not broken:
        scene.ldconfig()


@case("unreachable-library", "error", "safe", ["/opt/x/lib is on no search path"])
def directory_is_on_no_path(scene, broken):
    app(scene)
    new_x(scene, "/opt/x/lib", needed=["liby.so.1"])
    scene.library("/opt/y/lib/liby.so.1")  # comes to light only once libx is found
    if not broken:
        scene.env["LD_LIBRARY_PATH"] = "/opt/x/lib:/opt/y/lib"


@case("unreachable-library", "error", "safe", ["/opt/ofi/lib/x86_64-linux-gnu"])
def selected_plugin_is_beside_the_listed_directory(scene, broken):
    nccl_with_efa(scene, f"/opt/ofi/lib/{'x86_64-linux-gnu/' * broken}libnccl-net-ofi.so")
    scene.env["NCCL_NET_PLUGIN"] = "ofi"


@case("unreachable-library", "warning", "safe", ["no link named libcudart.so"])
def unversioned_name_that_only_a_devel_package_ships(scene, broken):
    scene.library(f"{SYSTEM}/libfabric.so.1", text="libcudart.so")
    scene.library(f"{SYSTEM}/libcudart.so.12")
    if not broken:
        scene.link(f"{SYSTEM}/libcudart.so", "libcudart.so.12")


@case("unmet-target", "error", None, ["libnccl-net-ofi.so"], replayable=False)
def efa_target_without_a_plugin(scene, broken):
    nccl_with_efa(scene)
    scene.options["policies"] = ["aws-efa"]
    if broken:
        scene.at("/opt/ofi/lib/libnccl-net-ofi.so").unlink()


@case("unmet-target", "error", None, ["libibverbs"], replayable=False)
def infiniband_target_without_verbs(scene, broken):
    scene.library(f"{SYSTEM}/libnccl.so.2")
    scene.options["policies"] = ["infiniband"]
    if not broken:
        rdma_core(scene, SYSTEM, 44, 34)


@case("unmet-target", "error", "safe", ["/usr/local/nvidia/lib64"], replayable=False)
def gke_target_without_the_mount_directory(scene, broken):
    scene.module("gpu", needed=["libcuda.so.1"])
    scene.env["LD_LIBRARY_PATH"] = "/opt/lib" + ":/usr/local/nvidia/lib64" * (not broken)
    scene.options["policies"] = ["gke"]


@case("broken-plugin", "error", "unsafe", ["NCCL_NET_PLUGIN=aws-ofi"], replayable=False)
def variable_names_a_plugin_that_is_not_there(scene, broken):
    nccl_with_efa(scene)
    scene.env["NCCL_NET_PLUGIN"] = "aws-ofi" if broken else "ofi"


@case("broken-plugin", "warning", None, ["v12", "v6 to v11"])
def plugin_interface_is_too_new(scene, broken):
    nccl_with_efa(scene, defines=["ncclNetPlugin_v12", *["ncclNetPlugin_v11"] * (not broken)])


@case("broken-plugin", "warning", None, ["does not export"])
def plugin_has_no_entry_symbol(scene, broken):
    nccl_with_efa(scene, defines=["other" if broken else "ncclNetPlugin_v8"])


@case("broken-plugin", "warning", None, ["reaches no fabric"])
def verbs_without_any_provider(scene, broken):
    scene.library(f"{SYSTEM}/libnccl.so.2")
    scene.library(f"{SYSTEM}/libibverbs.so.1") if broken else rdma_core(scene, SYSTEM, 44, 34)


@case("broken-plugin", "warning", None, ["not in the image: irdma"])
def enabled_provider_is_absent(scene, broken):
    rdma_core(scene, SYSTEM, 44, 34)
    for name in ("efa", "irdma" if broken else "mlx5"):
        scene.write(f"/etc/libibverbs.d/{name}.driver", f"driver {name}\n")


@case("broken-plugin", "error", None, ["libcudnn_graph.so.9", "aborts"])
def cudnn_lacks_a_core_part(scene, broken):
    scene.library(f"{SYSTEM}/libcudnn.so.9", text="libcudnn_graph.so")
    if not broken:
        scene.library(f"{SYSTEM}/libcudnn_graph.so.9")


@case("cxx-abi-mismatch", "error", None, ["c10::warn(std::string const&)", "_GLIBCXX_USE_CXX11_ABI=1"])
def extension_for_the_other_cxx_abi(scene, broken):
    new = "_ZN3c104warnERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    scene.library(f"{SYSTEM}/libc10.so", defines=[new])
    scene.module("flash", needed=["libc10.so"], calls=["_ZN3c104warnERKSs" if broken else new])


@case("driver-stub", "warning", "safe", ["libcuda.so"])
def stubs_on_the_library_path(scene, broken):
    scene.library("/usr/local/cuda/lib64/stubs/libcuda.so", soname="libcuda.so.1")
    scene.env["LD_LIBRARY_PATH" if broken else "LIBRARY_PATH"] = "/usr/local/cuda/lib64/stubs"


@case("driver-stub", "warning", "unsafe", ["libcuda.so.1"])
def link_to_a_stub_in_the_system_directory(scene, broken):
    scene.library("/usr/local/cuda/lib64/stubs/libcuda.so", soname=None)
    scene.module("gpu", needed=["libcuda.so.1"], runpath="/usr/local/cuda/lib64")
    if broken:
        scene.link("/usr/local/cuda/lib64/libcuda.so.1", "stubs/libcuda.so")


@case("baked-driver", "warning", "safe", ["libnvidia-ml.so.1"])
def driver_files_were_committed(scene, broken):
    scene.write(f"{SYSTEM}/libnvidia-ml.so.1")
    scene.write(f"{SYSTEM}/libcuda.so.1")
    if not broken:
        scene.write("/etc/nv_tegra_release")


@case("compat-outranks-driver", "warning", None, ["803"])
def compat_libraries_are_forced_on(scene, broken):
    scene.library("/usr/local/cuda/compat/lib.real/libcuda.so.580.1", soname="libcuda.so.1")
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/cuda/compat/lib"
    if broken:
        scene.link("/usr/local/cuda/compat/lib", "lib.real")


@case("known-bad-version", "warning", None, ["1.17.2", "1.17.3"])
def leaking_efa_plugin(scene, broken):
    nccl_with_efa(scene, text=f"\0Initializing aws-ofi-nccl 1.17.{2 if broken else 3}\0")


@case("split-family", "warning", "safe", ["cuBLAS", "12.1.0", "12.4.5"])
def cublas_gets_another_releases_lt(scene, broken):
    scene.library("/opt/new/libcublas.so.12.4.5.8", needed=["libcublasLt.so.12"])
    scene.library("/opt/new/libcublasLt.so.12.4.5.8", defines=["newer"])
    scene.library("/opt/old/libcublasLt.so.12.1.0.26")
    scene.module("blas", needed=["libcublas.so.12"])
    scene.env["LD_LIBRARY_PATH"] = "/opt/old:/opt/new" if broken else "/opt/new:/opt/old"


@case("split-family", "warning", "safe", ["/opt/hpcx/ucx/lib/libucp.so.0"])
def vendors_mpi_gets_the_systems_ucx(scene, broken):
    scene.library("/opt/hpcx/ompi/lib/libmpi.so.40", needed=["libucp.so.0"])
    scene.library("/opt/hpcx/ucx/lib/libucp.so.0", defines=["vendor"])
    scene.library(f"{SYSTEM}/libucp.so.0", defines=["debian"])
    scene.module("mpi", needed=["libmpi.so.40"])
    scene.list_directory("hpcx", "/opt/hpcx/ompi/lib")
    scene.list_directory("zz-ucx" if broken else "hpcx-ucx", "/opt/hpcx/ucx/lib")


@case("outranked-library", "warning", "safe", ["newer"])
def older_system_copy_beats_a_bundled_one(scene, broken):
    new_x(scene, f"{SITE}/wheel/lib")
    (old_x if broken else new_x)(scene, "/opt/toolkit")
    scene.module("wheel.core", needed=["libx.so.1"], runpath="$ORIGIN/lib")
    scene.env["LD_LIBRARY_PATH"] = "/opt/toolkit"


@case("duplicate-instance", "warning", "safe", ["libfabric-1a2b3c4d.so.1"])
def wheel_vendors_libfabric_under_a_hashed_name(scene, broken):
    nccl_with_efa(scene)
    name = "libfabric-1a2b3c4d.so.1" if broken else "libgomp-1a2b3c4d.so.1"
    scene.library(f"{SITE}/wheel.libs/{name}")
    scene.module("wheel.core", needed=[name], rpath="$ORIGIN/../wheel.libs")


@case("duplicate-instance", "warning", "safe", ["vLLM"])
def vllm_opens_a_second_nccl_by_path(scene, broken):
    scene.library(f"{SYSTEM}/libnccl.so.2.28.9")
    scene.library("/opt/nccl/libnccl.so.2.18.1")
    scene.module("vllm._C", tag=".abi3.so", needed=["libnccl.so.2"])
    scene.env["VLLM_NCCL_SO_PATH"] = "/opt/nccl/libnccl.so.2" if broken else f"{SYSTEM}/libnccl.so.2"


def two_mpis(scene):
    for prefix in ("/opt/one", "/opt/two"):
        scene.library(f"{prefix}/lib/libopen-pal.so.40", defines=[prefix[-3:]])
        scene.library(f"{prefix}/lib/libmpi.so.40", needed=["libopen-pal.so.40"], runpath="$ORIGIN")
        scene.program(f"{prefix}/bin/mpirun", needed=["libopen-pal.so.40"], runpath="$ORIGIN/../lib")
    scene.module("mpi", needed=["libmpi.so.40"], runpath="/opt/one/lib")


@case("mixed-mpi", "warning", "unsafe", ["/opt/two/bin/mpirun", "rank 0"])
def launcher_of_another_mpi(scene, broken):
    two_mpis(scene)
    scene.env["PATH"] = f"/opt/{'two' if broken else 'one'}/bin:/usr/bin"


@case("mixed-mpi", "warning", "safe", ["OPAL_PREFIX"])
def prefix_of_another_mpi(scene, broken):
    two_mpis(scene)
    scene.env["OPAL_PREFIX"] = "/opt/two" if broken else "/opt/one"


@case("file-clash", "warning", None, ["nvidia_nccl_cu11", "nvidia_nccl_cu12"])
def two_wheels_own_one_library(scene, broken):
    scene.python()
    scene.library(f"{SITE}/nvidia/nccl/lib/libnccl.so.2")
    scene.distribution("nvidia-nccl-cu12", ["nvidia/__init__.py", "nvidia/nccl/lib/libnccl.so.2"])
    scene.distribution("nvidia-nccl-cu11", ["nvidia/__init__.py", *["nvidia/nccl/lib/libnccl.so.2"] * broken])


@case("relative-search-path", "warning", "safe", ["empty entry"])
def trailing_colon(scene, broken):
    scene.env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64" + ":" * broken


@case("relative-search-path", "warning", None, ["'lib'"])
def relative_runpath(scene, broken):
    scene.program("/usr/bin/app", runpath="lib" if broken else "$ORIGIN/lib")


@case("duplicate-provider", "warning", None, ["only the search order"])
def incompatible_verbs_later_on_the_path(scene, broken):
    scene.program("/usr/bin/ibv_devinfo", **rdma_core(scene, SYSTEM, 44, 34))
    scene.library(
        "/opt/verbs/libibverbs.so.1", defines=[f"verbs_register@@IBVERBS_PRIVATE_{59 if broken else 34}"]
    )
    scene.list_directory("zz-verbs", "/opt/verbs")
