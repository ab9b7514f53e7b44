"""`scan --verify`, in real engines."""

from pathlib import Path

import pytest

import imagelint
from imagelint.verify import container
from tests.support import runnable
from tests.support.images import File, Symlink, layer_tar, read_layout
from tests.support.runnable import SYSTEM, compiled, inventory, library, old_and_new, program, write_image
from tests.support.servers import run

MINIATURE = Path(__file__).parents[2] / "sample_images/nemo-mini.tar"
MODULES = "/usr/lib/python3.11/site-packages"


def verdicts(source, **options):
    findings = imagelint.scan(source, verify=True, **options).findings
    return [(item.verification.verdict, item.verification.message) for item in findings if item.witness]


def assert_confirmed(source, *parts, **options):
    """Check that the real loader confirms every witness, and that there is one for each part of a message."""
    results = verdicts(source, **options)
    assert [verdict for verdict, _ in results] == ["confirmed"] * len(parts), results
    assert all(any(part in message for _, message in results) for part in parts), results


def python(**modules):
    files = {"/usr/bin/python3.11": program(defines=["Py_Main", "Py_Initialize", "Py_BytesMain"])}
    files["/usr/lib/python3.11/os.py"] = ""
    return files | {f"{MODULES}/{name}.cpython-311-x86_64-linux-gnu.so": modules[name] for name in modules}


def with_constructor(body, *options):
    return compiled(
        f"__attribute__((constructor)) static void run(void) {{ {body} }}", "-w", "-shared", "-fPIC", *options
    )


def after_constructor(body):
    """Return files in which a module fails only after the program's own library has run `body`."""
    files = python(broken=library(None, needed=["libabsent.so.1"], defines=["PyInit_broken"]))
    files["/usr/bin/python3.11"] = program(needed=["libfirst.so"], defines=["Py_Main", "Py_Initialize"])
    files["/hidden/away"] = library("libabsent.so.1")
    return files | {f"{SYSTEM}/libfirst.so": with_constructor(body, "-Wno-implicit-function-declaration")}


@pytest.fixture
def tidy(docker):
    before = inventory(docker)
    yield docker
    assert inventory(docker) == before


def test_each_kind_of_fault_is_confirmed(tidy, tmp_path):
    big = compiled("char data[1 << 20] = {1};", "-shared").read_bytes()
    files = old_and_new() | python(stack=library(None, defines=["PyInit_stack"], options=["-z", "execstack"]))
    files |= {
        "/usr/bin/no-library": File(program(needed=["libabsent.so.1"]).read_bytes(), 0o4755, uid=7),
        "/usr/bin/no-function": program(needed=["libx.so.1"], calls=["libx.so.1:g@X_1"]),
        "/usr/bin/no-loader": program(interpreter="/lib/ld-absent.so"),
        "/usr/bin/not-elf": program(needed=["libtext.so"]),
        f"{SYSTEM}/libtext.so": "INPUT(libc.so.6)\n" * 9,
        "/usr/bin/cut": program(needed=["libcut.so"]),
        f"{SYSTEM}/libcut.so": big[: 1 << 16],
        "/start": "#!/bin/absent\n",
    }
    assert_confirmed(
        write_image(tmp_path, files, entrypoint=["/start"]),
        *(
            "version `X_2' not found",
            "executable stack",
            "libabsent.so.1: cannot open",
            "undefined symbol: g",
        ),
        *("no-loader: no such file", "invalid ELF header", "Bus error", "/start: no such file"),
    )


def test_a_script_whose_interpreter_env_cannot_find(tidy, tmp_path):
    image = write_image(tmp_path, {"/start": "#!/usr/bin/env absent\n"}, shell=True, entrypoint=["/start"])
    assert_confirmed(image, "not found in $PATH")


def test_musl(tidy, tmp_path):
    files = {"/usr/bin/app": program(needed=["libabsent.so.1"], target="musl")}
    assert_confirmed(write_image(tmp_path, files, libc="musl"), "Error loading shared library libabsent.so.1")


def test_a_module_that_needs_the_driver_fails_on_its_real_fault(tidy, tmp_path):
    module = library(
        None,
        needed=["libcuda.so.1", "libnvidia-ml.so.1", "libx.so.1"],
        reads=["cuInit", "libnvidia-ml.so.1:nvmlInit@NVML_1", "libx.so.1:gone@X_1"],
        defines=["PyInit_gpu"],
    )
    files = python(gpu=module) | {f"{SYSTEM}/libx.so.1": library("libx.so.1", defines=["f@@X_1"])}
    image = write_image(tmp_path, files)
    assert_confirmed(image, "undefined symbol: gone, version X_1")
    # There, only LD_LIBRARY_PATH leads to the driver.
    results = verdicts(image, runtime="gke")
    assert ("confirmed", "libcuda.so.1: cannot open shared object file: No such file or directory") in results


def test_the_cache_that_a_runtime_rebuilds_is_supplied(tidy, tmp_path):
    files = old_and_new() | {"/etc/ld.so.conf": "/opt/old/lib\n"}
    files["/usr/bin/app"] = program(needed=["libx.so.1"], calls=["libx.so.1:f@X_2"])
    files["/opt/old/lib/libx.so.1.0"] = files.pop("/opt/old/lib/libx.so.1")  # ldconfig makes the link
    assert_confirmed(write_image(tmp_path, files, shell=True), "/opt/old/lib/libx.so.1: version `X_2'")


def test_variables_of_the_user_and_the_entrypoint_apply(tidy, tmp_path):
    files = old_and_new() | {"/usr/bin/app": program(needed=["libx.so.1"], calls=["libx.so.1:f@X_2"])}
    image = write_image(tmp_path / "user", files)
    assert_confirmed(image, "/opt/old/lib/libx.so.1: version", env={"LD_LIBRARY_PATH": "/opt/old/lib"})
    files["/start"] = "#!/bin/sh\ncd /opt\nexport LD_LIBRARY_PATH=old/lib\nexec app\n"
    image = write_image(tmp_path / "script", files, shell=True, entrypoint=["/start"])
    assert_confirmed(image, "app: old/lib/libx.so.1: version")


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_mounts_and_directories(engine, request, tmp_path):
    service = request.getfixturevalue(engine)
    before = inventory(service)
    files = old_and_new()
    old = files.pop("/opt/old/lib/libx.so.1")
    files["/opt/old/lib/libx.so.1"] = files[f"{SYSTEM}/libx.so.1"]
    files["/opt/old/lib/liby.so.1"] = library("liby.so.1")
    files["/usr/bin/other"] = program(needed=["liby.so.1"], runpath="/opt/old/lib")
    image = write_image(tmp_path / "image", files)
    (tmp_path / "host").mkdir()
    (tmp_path / "host/libx.so.1.0").write_bytes(old.read_bytes())
    (tmp_path / "host/libx.so.1").symlink_to("libx.so.1.0")
    assert_confirmed(image, "`X_2' not found", mounts=[f"{old}:/opt/old/lib/libx.so.1"])
    assert_confirmed(image, "`X_2' not found", "liby.so.1: cannot", mounts=[f"{tmp_path}/host:/opt/old/lib"])

    (root := tmp_path / "root").mkdir()
    for number, layer in enumerate((runnable.base(), layer_tar(old_and_new()))):
        (tmp_path / f"{number}.tar").write_bytes(layer)
        run("tar", "-xf", tmp_path / f"{number}.tar", "-C", root)
    assert_confirmed(f"dir:{root}", "`X_2' not found")
    (repair,) = imagelint.fix(f"dir:{root}", verify=True).repaired
    assert repair.verification.verdict == "confirmed", repair.verification
    (repair,) = imagelint.fix(write_image(tmp_path / "broken", old_and_new()), verify=True).repaired
    assert repair.verification.verdict == "confirmed", repair.verification
    assert inventory(service) == before


def test_what_loads_after_all_is_refuted(tidy, tmp_path):
    body = 'void *dlopen(); dlopen("/hidden/away", 2);'
    assert verdicts(write_image(tmp_path, after_constructor(body))) == [("refuted", "everything loads")]


def test_a_program_that_a_constructor_starts_is_not_taken_for_the_witness(tidy, tmp_path):
    body = """
        void *dlopen();
        if (!fork()) execl("/usr/bin/child", "child", (char *)0);
        wait(0);
        dlopen("/hidden/away", 2);"""
    files = after_constructor(body) | {"/usr/bin/child": program()}
    assert verdicts(write_image(tmp_path, files)) == [("refuted", "everything loads")]


def test_another_failure_is_no_confirmation(tidy, tmp_path):
    files = old_and_new()
    files["/usr/bin/app"] = program(needed=["libsecret.so", "libabsent.so.1"])
    files[f"{SYSTEM}/libsecret.so"] = File(library("libsecret.so").read_bytes(), 0o600)
    ((verdict, message),) = verdicts(write_image(tmp_path, files, user="1000"))
    assert verdict == "refuted" and "libsecret.so: cannot open shared object file" in message


def test_output_is_only_text_and_cannot_pass_for_the_probes(tidy, tmp_path):
    predicted = "libabsent.so.1: cannot open shared object file: No such file or directory"
    body = rf'dprintf(2, "{predicted}\n\033[2J\377\n"); _exit(3);'
    done = runnable.imagelint("scan", write_image(tmp_path, after_constructor(body)), "--verify", status=1)
    assert "real loader, could not run: exit status 3 before the program had started" in done.stdout
    assert "\033" not in done.stdout and r"\x1b[2J" in done.stdout


def test_the_container_is_confined(tidy, tmp_path):
    body = r"""
        char text[4096] = {0}, *strstr();
        read(open("/proc/self/status", 0), text, sizeof text - 1);
        dprintf(2, "%.24s %.13s", strstr(text, "CapEff:"), strstr(text, "NoNewPrivs:"));
        dprintf(2, " write %d, eth0 %d\n", creat("/new", 0644), access("/sys/class/net/eth0", 0));
        _exit(1);"""
    ((_, message),) = verdicts(write_image(tmp_path, after_constructor(body)))
    assert message.endswith(r"CapEff:\t0000000000000002 NoNewPrivs:\t1 write -1, eth0 -1")


def test_a_process_that_hangs_is_stopped(tidy, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "SECONDS", 1)
    results = verdicts(write_image(tmp_path, after_constructor("for (;;) pause();")))
    assert results == [("could not run", "it did not finish within 1 seconds")]


def test_the_miniature_cannot_run(tidy):
    (finding,) = runnable.scanned(MINIATURE, "--verify", status=1)["findings"]
    assert finding["verification"]["verdict"] == "could not run"
    assert "exit status 126" in finding["verification"]["message"]


def test_the_users_own_copy_of_the_image_stays(docker, tmp_path):
    image = write_image(tmp_path, old_and_new() | {"/own": Symlink("copy")})
    docker.load(image, "verify-own:1")
    docker.load(write_image(tmp_path / "other", {"/other": "x"}), "verify-other:1")
    docker.docker("tag", "verify-other:1", "verify-own:1")  # leaves the first without a tag
    identity, before = read_layout(image)[1]["config"]["digest"], inventory(docker)
    assert identity in str(before)
    assert_confirmed(image, "`X_2' not found")
    assert_confirmed(f"docker:{identity}", "`X_2' not found")
    assert inventory(docker) == before


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_without_an_engine_nothing_is_read(command):
    done = runnable.imagelint(command, "/no/such/image.tar", "--verify", status=2)
    assert "--verify needs Docker or Podman: cannot reach the Docker engine at unix://" in done.stderr
    assert not done.stdout
