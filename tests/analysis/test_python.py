"""Which modules each interpreter can import."""

import pytest

from imagelint.inspection import inspect_source
from sample_images.build import ensure
from tests.mutation.specimen import Specimen
from tests.support.scene import SITE, Scene

BROKEN = [("missing-library", "error")]


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    scene.python()
    return scene


def broken_module(scene, site=SITE, name="pkg.core", **description):
    scene.module(name, site=site, needed=["libabsent.so.1"], **description)


def venv(scene, path, system_site):
    scene.write(f"{path}/pyvenv.cfg", f"home = /usr/bin\r\nInclude-System-Site-Packages = {system_site}\r\n")
    scene.link(f"{path}/bin/python", "/usr/bin/python3")
    return f"{path}/lib/python3.11/site-packages"


def test_the_modules_are_those_that_the_real_python_lists(tmp_path):
    with inspect_source(ensure("nemo-efa") / "oci", {}) as inspection:
        (host,) = inspection.analysis.main.pythons
        names = {module.name for package in host.packages.by_name.values() for module in package.modules}
    assert names == set(Specimen.list_modules(ensure("nemo-efa") / "root", "/usr/bin/python3", {}))
    assert {"hybrid_ep_cpp", "mpi4py.MPI", "_ssl"} <= names


@pytest.mark.parametrize(
    "site",
    [
        "/usr/lib/python3/dist-packages",
        "/usr/local/lib/python3.11/dist-packages",
        "/root/.local/lib/python3.11/site-packages",
        "/usr/lib/python3.11/lib-dynload",
    ],
)
def test_standard_directories(scene, site):
    broken_module(scene, site)
    assert scene.findings() == BROKEN


@pytest.mark.parametrize(
    "tag", [".cpython-310-x86_64-linux-gnu.so", ".cpython-311d-x86_64-linux-gnu.so", ".pypy39-pp73.so.bak"]
)
def test_modules_for_another_interpreter_do_not_count(scene, tag):
    broken_module(scene, tag=tag)
    assert scene.findings() == []


def test_pythonpath(scene):
    broken_module(scene, "/src")
    assert scene.findings() == []
    assert scene.findings(env={"PYTHONPATH": "/none:/src"}) == BROKEN


def test_pth_files(scene):
    broken_module(scene, "/src")
    scene.write(f"{SITE}/extra.pth", "# comment\r\nimport os\r\n\r\n../../../../src\r\n")
    assert scene.findings() == BROKEN


def test_editable_installs(scene):
    broken_module(scene, "/src")
    scene.write(f"{SITE}/__editable___pkg_1_finder.py", "MAPPING: dict[str, str] = {'pkg': '/src/pkg'}\n")
    assert scene.findings() == BROKEN


def test_the_directory_of_the_images_own_script(scene):
    broken_module(scene, "/app")
    scene.write("/app/main.py")
    scene.config = {"cmd": ["python3", "main.py"], "workdir": "/app"}
    assert scene.findings() == BROKEN


def test_an_earlier_package_hides_a_later_one(scene):
    broken_module(scene)
    scene.module("pkg.core", site="/override")
    assert scene.findings(env={"PYTHONPATH": "/override"}) == []


@pytest.mark.parametrize("system_site", ["true", "false"])
def test_a_venv_meets_system_modules_only_if_it_includes_them(scene, system_site):
    scene.library("/opt/a/libx.so.1", defines=["a@@A"])
    scene.library("/opt/b/libx.so.1", defines=["b@@B"])
    scene.module("outer", needed=["libx.so.1"], calls=["libx.so.1:a@A"], runpath="/opt/a")
    site = venv(scene, "/opt/venv", system_site)
    scene.module("inner", site=site, needed=["libx.so.1"], calls=["libx.so.1:b@B"], runpath="/opt/b")
    assert scene.findings() == [("load-order-conflict", "error")] * (system_site == "true")


def test_environments_count_unless_they_lie_in_a_cache(scene):
    broken_module(scene, venv(scene, "/root/.cache/uv/builds-v0/tmp1", "false"))
    assert scene.findings() == []
    scene.python("/opt/conda/envs/ml", rpath="$ORIGIN/../lib")
    broken_module(scene, "/opt/conda/envs/ml/lib/python3.11/site-packages")
    assert scene.findings() == []  # so far only some tool's own Python
    scene.write("/opt/conda/envs/ml/conda-meta/history")
    assert scene.findings() == BROKEN
    scene.library("/opt/conda/envs/ml/lib/libabsent.so.1")  # found through the interpreter's RPATH
    assert scene.findings() == []


def test_the_user_site_is_that_of_the_images_user(scene):
    broken_module(scene, "/home/app/.local/lib/python3.11/site-packages")
    scene.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n")
    assert scene.findings() == []
    scene.config["user"] = "1000:1000"
    assert scene.findings() == BROKEN


def test_files_hard_linked_from_a_cache_are_still_in_use(scene):
    scene.library(f"{SITE}/nvidia/lib/libnccl.so.2")
    scene.module("collectives", needed=["libnccl.so.2"], runpath="$ORIGIN/nvidia/lib")
    scene.at("/var/.cache/uv/libnccl.so.2").hardlink_to(scene.at(f"{SITE}/nvidia/lib/libnccl.so.2"))
    assert {fabric.origin for fabric in scene.scan().fabrics} == {f"{SITE}/nvidia/lib/libnccl.so.2"}


def severities(scene):
    return [severity for _, severity in scene.findings()]


@pytest.mark.parametrize("command", [["/app/run"], ["python3", "-X", "dev", "/app/run", "-c"], ["python3"]])
def test_the_command_need_not_name_a_py_file(scene, command):
    broken_module(scene, "/app")
    scene.write("/app/run", "#!/usr/bin/python3\n", 0o755)
    scene.config = {"cmd": command, "workdir": "/app" if command == ["python3"] else "/"}
    assert severities(scene) == ["error"]


def test_the_root_directory_holds_no_namespaces(scene):
    broken_module(scene, "/srv/build")
    scene.config = {"cmd": ["python3"]}
    assert scene.findings() == []


def test_the_interpreter_of_a_script_on_path_is_in_use(scene):
    scene.program("/opt/tool/interpreter", needed=["libgone.so.1"])
    assert scene.findings() == []
    scene.write("/usr/bin/tool", "#!/opt/tool/interpreter\n", 0o755)
    assert severities(scene) == ["error"]


def test_a_more_specific_tag_hides_a_file(scene):
    broken_module(scene, tag=".abi3.so")
    assert severities(scene) == ["error"]
    scene.module("pkg.core")
    assert scene.findings() == []


def test_the_parts_of_a_namespace_are_not_siblings(scene):
    scene.module("space.one.core")
    broken_module(scene, name="space.two.core")
    assert severities(scene) == ["warning"]
    scene.at(f"{SITE}/space/__init__.py").unlink()
    assert severities(scene) == ["error"]


def test_any_file_of_a_package_may_import_what_loads_a_library(scene):
    scene.library(f"{SITE}/base/lib/libcore.so")
    scene.module("base._impl", needed=["libcore.so"], runpath="$ORIGIN/lib")
    scene.module("addon._ops", needed=["libcore.so"])
    scene.write(f"{SITE}/addon/api/ops.py", "import baseline\n")
    assert severities(scene) == ["error"]
    scene.write(f"{SITE}/addon/api/ops.py", "import os, base\n")
    assert scene.findings() == []


@pytest.mark.parametrize(
    ("directory", "spelled"), [("/opt/k/lib", "'/opt/k/lib'"), (f"{SITE}/vendor/k", "site, 'vendor', 'k'")]
)
def test_ctypes_may_open_a_library_outside_the_package(scene, directory, spelled):
    scene.library(f"{directory}/libk.so.1")
    scene.module("pkg.core", needed=["libk.so.1"])
    scene.write(f"{SITE}/pkg/__init__.py", "CDLL('libk.so.1')\nfrom . import core\n")
    assert severities(scene) == ["error"]
    scene.write(f"{SITE}/pkg/__init__.py", f"CDLL(join({spelled}, 'libk.so.1'))\nfrom . import core\n")
    assert scene.findings() == []


def test_what_torch_opens_globally_serves_those_who_import_it(scene):
    scene.library(f"{SITE}/torch/lib/libtorch_global_deps.so", needed=["libcudart.so.12"])
    scene.library("/usr/lib/libcudart.so.12", defines=["cudaMalloc"])
    scene.module("torch._C")
    scene.module("addon._ops", calls=["cudaMalloc"])
    assert severities(scene) == ["error"]
    scene.write(f"{SITE}/addon/__init__.py", "import torch\n")
    assert scene.findings() == []


def test_a_version_managers_shims_lead_to_its_interpreters(scene):
    scene.python("/opt/pyenv/versions/3.11.9")
    broken_module(scene, "/opt/pyenv/versions/3.11.9/lib/python3.11/site-packages")
    scene.write("/opt/pyenv/shims/python", "#!/usr/bin/true\n", 0o755)
    assert scene.findings() == []
    scene.env["PATH"] += ":/opt/pyenv/shims"
    assert severities(scene) == ["error"]
