"""The NeMo fault on real libraries, from a real registry to a repaired image that a real engine runs."""

from types import SimpleNamespace

import pytest

from sample_images.build import ensure
from tests.support import proxy
from tests.support.delivered import BUILDERS, build, layers, start
from tests.support.images import read_layout
from tests.support.runnable import fixed, imagelint, scanned
from tests.support.servers import skopeo

MODULE = "import hybrid_ep_cpp"
PLUGIN = "import ctypes; ctypes.CDLL('/opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so')"
NCCL = "import os; os.environ['NCCL_NET_PLUGIN'] = 'ofi'; import nccl_binding; print(nccl_binding.init())"


def assert_both_orders_load(engine, name):
    script = 'python3 -c "$1" && python3 -c "$2"'
    done = start(engine, name, "sh", "-c", script, "sh", f"{PLUGIN}; {MODULE}", f"{MODULE}; {NCCL}; {PLUGIN}")
    assert done.stdout.split()[-1] == "Libfabric"


@pytest.fixture(scope="module")
def nemo(registry, dockerd, shared_cache, tmp_path_factory):
    """The image in the registry and the engine, its scan, and one run of `fix` with several outputs."""
    layout, directory = ensure("nemo-efa") / "oci", tmp_path_factory.mktemp("nemo")
    name, cache = registry.push(layout, "nemo-efa:1"), ("--cache-dir", shared_cache)
    report = scanned(name, *cache, status=1)  # the engine is not yet in play
    dockerd.docker("pull", name)
    outputs = (
        "--to",
        f"docker-archive:{directory}/fixed.tar:nemo-efa:fixed",
        "--context",
        directory / "context",
    )
    repair = fixed(f"registry:{name}", *outputs, "--verify", *cache, env={"DOCKER_HOST": dockerd.url})
    return SimpleNamespace(layout=layout, name=name, report=report, repair=repair, directory=directory)


def test_a_scan_with_no_flags_names_the_cause(nemo):
    (finding,) = nemo.report["findings"]
    assert (finding["severity"], finding["rule"]) == ("error", "load-order-conflict")
    for part in (
        "/opt/rdma-core/build/lib/libibverbs.so.1.15.60",
        "/usr/lib/x86_64-linux-gnu/libibverbs.so.1.14.44",
        "IBVERBS_PRIVATE_34",
        "RUNPATH of /usr/local/lib/python3.11/dist-packages/hybrid_ep_cpp.",
    ):
        assert part in finding["message"]
    assert finding["layer"]["number"] == 2 and "build-deepep.sh" in finding["layer"]["created_by"]


@pytest.mark.parametrize("kind", ["docker", "docker-archive", "oci-archive", "layout"])
def test_every_kind_of_source_gives_the_same_findings(kind, nemo, docker, tmp_path):
    source = {"docker": f"docker:{nemo.name}", "layout": nemo.layout}.get(kind, tmp_path / "image.tar")
    if kind == "docker-archive":
        docker.docker("save", "-o", source, nemo.name)
    elif kind == "oci-archive":
        skopeo("copy", "-q", f"oci:{nemo.layout}", f"oci-archive:{source}")
    report = scanned(source, "--no-cache", status=1)
    assert (report["findings"], report["objects"]) == (nemo.report["findings"], nemo.report["objects"])
    (tmp_path / "image.tar").unlink(missing_ok=True)


def test_other_names_do_not_hide_it():
    (finding,) = scanned(ensure("nemo-efa-renamed") / "oci", status=1)["findings"]
    assert finding["rule"] == "load-order-conflict" and finding["fix"]["safe"]
    assert all(part in finding["message"] for part in ("moe_dispatch", "/srv/third_party/verbs/out/lib"))


def test_the_real_loader_confirms_the_fault_and_the_repair(nemo, docker):
    (repair,) = nemo.repair["repaired"]
    error = nemo.report["findings"][0]["witness"]["error"]
    assert repair["finding"]["verification"] == {"verdict": "confirmed", "message": error}
    assert repair["verification"]["verdict"] == "confirmed" and repair["fix"]["safe"]
    assert error in start(docker, nemo.name, "python3", "-c", f"{MODULE}; {PLUGIN}", check=False).stderr


def test_the_repaired_archive_runs_and_needs_no_more_repair(nemo, docker, tmp_path):
    archive = nemo.directory / "fixed.tar"
    docker.docker("load", "-i", archive)
    assert layers(docker, "nemo-efa:fixed")[:-1] == layers(docker, nemo.name)
    assert_both_orders_load(docker, "nemo-efa:fixed")
    assert scanned(archive)["findings"] == []


@pytest.mark.parametrize("builder", BUILDERS)
def test_the_context_builds_to_the_same_effect(builder, nemo, docker):
    context, digest = nemo.directory / "context", read_layout(nemo.layout)[0]["digest"]
    assert f"\nFROM {nemo.name}@{digest}\n" in (context / "Dockerfile").read_text()
    name = build(docker, context, f"nemo-efa:{builder}", builder)
    assert layers(docker, name)[:-1] == layers(docker, nemo.name)
    assert_both_orders_load(docker, name)
    if builder == "buildkit":
        assert scanned(f"docker:{name}")["findings"] == []


def test_the_pasted_lines_repair_it(nemo, docker, tmp_path):
    (tmp_path / "Dockerfile").write_text("\n".join([f"FROM {nemo.name}", *nemo.repair["dockerfile"]]))
    assert_both_orders_load(docker, build(docker, tmp_path, "nemo-efa:pasted", "classic"))


def test_a_push_to_the_sources_registry_transfers_no_base_layer(nemo, registry, docker):
    with proxy.serve(lambda request: proxy.forward(registry.host, request)) as front:
        imagelint(
            "fix", f"registry:{front.host}/nemo-efa:1", "--to", f"registry:{front.host}/repaired/nemo:1"
        )
    base = [layer["digest"] for layer in read_layout(nemo.layout)[1]["layers"]]
    assert not [
        item.path for item in front.requests if item.method == "GET" and item.path.endswith(tuple(base))
    ]
    assert 0 < sum(len(item.body) for item in front.requests) < 20_000
    docker.docker("pull", f"{registry.host}/repaired/nemo:1")
    assert_both_orders_load(docker, f"{registry.host}/repaired/nemo:1")


def test_a_module_that_needs_the_newer_copy_is_repaired_by_rewriting_python(nemo, registry, docker):
    name = registry.push(ensure("nemo-efa-dmah") / "oci", "nemo-efa:dmah")
    docker.docker("pull", name)
    report = fixed(f"registry:{name}", "--unsafe", "--verify", "--to", "docker:nemo-efa:dmah-fixed")
    repair = report["repaired"][0]
    assert not repair["fix"]["safe"] and repair["verification"]["verdict"] == "confirmed"
    assert any(line.startswith("+ /usr/bin/python3.11: RPATH") for line in repair["fix"]["edits"])
    reasons = {option["summary"]: option["reason"] for option in repair["rejected"]}
    assert any("by links" in summary and "IBVERBS_1.15" in reason for summary, reason in reasons.items())
    assert any(
        "LD_LIBRARY_PATH" in summary and "ibv_devinfo" in reason for summary, reason in reasons.items()
    )

    assert_both_orders_load(docker, "nemo-efa:dmah-fixed")
    python = "import json, ssl, zlib; print(zlib.crc32(json.dumps(ssl.OPENSSL_VERSION).encode()))"
    script = f"ibv_devinfo; stat -c '%a %u %g' /usr/bin/python3.11; python3 -c '{python}'"
    before, after = (start(docker, image, "sh", "-c", script) for image in (name, "nemo-efa:dmah-fixed"))
    assert (after.stdout, after.stderr) == (before.stdout, before.stderr)
    assert "IB devices" in after.stderr
