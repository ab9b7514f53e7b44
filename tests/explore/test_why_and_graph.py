import json
import subprocess
import sys
from xml.etree import ElementTree

import networkx
import pytest
from click.testing import CliRunner

from imagelint.cli.main import cli
from sample_images.miniature import ARCHIVE
from tests.support.real_loader import run
from tests.support.scene import SYSTEM, Scene

OLD, NEW = f"{SYSTEM}/libibverbs.so.1.14.56.0", "/opt/rdma-core/build/lib/libibverbs.so.1.15.60.0"
EFA = f"{SYSTEM}/libefa.so.1.3.56.0"


def output(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def why(source, query):
    return json.loads(output("why", source, query, "--format", "json"))


def graph(source, *options):
    data = json.loads(output("graph", source, "--format", "json", *options))
    return networkx.node_link_graph(data, edges="edges")


@pytest.mark.parametrize(
    "query",
    [
        "libibverbs.so.1",
        "libibverbs.so",
        "IBVerbs",
        "/lib/x86_64-linux-gnu/libibverbs.so.1",
        "ibv_open_device",
    ],
)
def test_every_provider_is_listed(query):
    found = {
        item["path"]: (item["version"], item["layer"]["number"]) for item in why(ARCHIVE, query)["providers"]
    }
    assert found == {OLD: ("rdma-core 56.0", 2), NEW: ("rdma-core 60.0", 3)}


def test_who_gets_which_and_why():
    answer = why(ARCHIVE, "libibverbs.so.1")
    reasons = {
        (user["path"], item["path"]): user["reason"] for item in answer["providers"] for user in item["users"]
    }
    assert reasons["/usr/bin/ibv_devinfo", OLD].startswith("through ld.so.cache, from /etc/ld.so.conf.d/")
    assert reasons["/opt/rdma-core/build/bin/ibv_devinfo", NEW] == "through its own RUNPATH"
    assert "when Python module hybrid_ep_cpp comes first" in reasons[EFA, NEW]
    assert [item["rule"] for item in answer["findings"]] == ["load-order-conflict"]
    assert "2 providers" in output("why", ARCHIVE, "libibverbs.so.1")


@pytest.mark.parametrize("query", ["IBVERBS_PRIVATE_34", "ibv_cmd_query_device_any@IBVERBS_PRIVATE_34"])
def test_a_version_narrows_the_providers(query):
    (provider,) = why(ARCHIVE, query)["providers"]
    assert provider["path"] == OLD
    assert EFA in [user["path"] for user in provider["users"]]


def test_a_removal_breaks_what_the_real_loader_then_refuses(tmp_path):
    scene = Scene(tmp_path)
    first = scene.library("/opt/new/libv.so.1.2", defines=["f@@V1", "g@@V2"])
    second = scene.library(f"{SYSTEM}/libv.so.1.1", defines=["f@@V1"])
    scene.list_directory("000-new", "/opt/new")
    scene.deb("libv1", [second])
    programs = [
        scene.program("/usr/bin/modest", needed=["libv.so.1"], calls=["libv.so.1:f@V1"]),
        scene.program("/usr/bin/demanding", needed=["libv.so.1"], calls=["libv.so.1:g@V2"]),
    ]
    used, spare = why(scene.image(), "libv.so.1")["providers"]
    assert (used["path"], spare["users"], spare["packages"]) == (first, [], ["libv1 1 (dpkg)"])
    assert used["without"]["successors"] == {second: 1}

    scene.at(first).unlink()
    scene.ldconfig()
    real = {
        path: result.stderr.strip() for path in programs if (result := run(scene.root, [path])).returncode
    }
    assert real and {item["path"]: item["error"] for item in used["without"]["breaks"]} == real


def test_a_symbol_goes_to_the_first_definition_in_scope(tmp_path):
    scene = Scene(tmp_path)
    scene.library(f"{SYSTEM}/libown.so", defines=["shared"])
    first = scene.library(f"{SYSTEM}/libfirst.so", defines=["shared"])
    user = scene.library(f"{SYSTEM}/libuser.so", needed=["libown.so"], calls=["shared"])
    scene.program("/usr/bin/app", needed=["libfirst.so", "libuser.so"])
    winner, loser = why(scene.image(), "shared")["providers"]
    assert (winner["path"], winner["users"][0]["path"], loser["users"]) == (first, user, [])
    assert graph(scene.image(), "--symbols").edges[user, first] == {
        "kind": "binds",
        "versions": {"": 1},
        "symbols": {"": ["shared"]},
    }


def test_what_is_needed_but_absent(tmp_path):
    scene = Scene(tmp_path)
    scene.program("/usr/bin/app", needed=["libgone.so.3"])
    scene.program("/usr/bin/gpu", needed=["libcuda.so.1"])
    image = scene.image()
    answer = why(image, "libgone.so.3")
    assert (answer["providers"], [item["title"] for item in answer["unmet"]]) == ([], ["/usr/bin/app"])
    assert [user["path"] for user in why(image, "libcuda.so.1")["host_users"]] == ["/usr/bin/gpu"]
    for options in (["--finding", "missing-library"], ["--library", "libgone.so.3"]):
        part = graph(image, *options)
        assert part.nodes["libgone.so.3"]["role"] == "missing"
        assert "cannot open shared object" in part.edges["/usr/bin/app", "libgone.so.3"]["error"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["why", "libibverb.so.1"], "did you mean 'libibverbs.so.1'"),
        (["why", ""], "nothing in the image"),
        (["why", "/etc/ld.so.conf"], "not an ELF file"),
        (["why", "/nowhere/libc.so.6"], "no such file"),
        (["graph", "--finding", "9"], "its fingerprint"),
        (["graph", "--depth", "2"], "needs --library or --finding"),
    ],
)
def test_a_wrong_question(arguments, reason):
    result = CliRunner().invoke(cli, [arguments[0], str(ARCHIVE), *arguments[1:]])
    assert result.exit_code == 2
    assert reason in result.stderr


def test_edges_carry_versions_and_the_break():
    whole = graph(ARCHIVE)
    assert whole.edges[EFA, OLD]["versions"]["IBVERBS_PRIVATE_34"] == 1
    assert "IBVERBS_PRIVATE_34' not found" in whole.edges[EFA, NEW]["error"]
    assert whole.nodes["/usr/bin/python3.12"]["role"] in ("entrypoint", "program")

    part = graph(ARCHIVE, "--finding", "1")
    assert {OLD, NEW, EFA} < set(part) < set(whole) - {"/usr/bin/ibv_devinfo"}
    assert networkx.has_path(part, "/usr/bin/python3.12", EFA)
    fingerprint = why(ARCHIVE, "libibverbs.so.1")["findings"][0]["fingerprint"]
    assert set(graph(ARCHIVE, "--finding", fingerprint)) == set(part)
    near, far = (graph(ARCHIVE, "--library", EFA, "--depth", depth) for depth in (1, 3))
    assert set(whole.predecessors(EFA)) < set(near) < set(far)


def test_every_format_holds_the_same_graph_whatever_the_names(tmp_path):
    scene = Scene(tmp_path)
    scene.program('/usr/bin/a" -> "<b>&amp;\x01\n\\', needed=['lib"];x\\'])
    image = scene.image()
    size = (len(whole := graph(image)), whole.size())
    from_xml = networkx.parse_graphml(output("graph", image, "--format", "graphml", "--symbols"))
    assert (len(from_xml), from_xml.size()) == size

    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=output("graph", image), text=True, capture_output=True, check=True
    )
    svg = ElementTree.fromstring(drawn.stdout)
    assert tuple(len(svg.findall(f".//*[@class='{kind}']")) for kind in ("node", "edge")) == size
    assert 'a" -> "<b>&amp;\\x01\\n\\' in svg.itertext()


def test_a_scan_imports_none_of_this():
    code = f"import sys, imagelint; imagelint.scan({str(ARCHIVE)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "imagelint.api" in modules
    assert [
        name for name in modules if name.startswith(("networkx", "imagelint.explore", "imagelint.triage"))
    ] == []
