import gzip
import json
import lzma
import tracemalloc

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.cli.main import cli
from imagelint.triage.search import MOST_COUNTED, survey
from imagelint.triage.signatures import load_signatures
from sample_images.miniature import ARCHIVE
from tests.support.real_loader import run
from tests.support.scene import SYSTEM, Scene
from tests.triage import logs
from tests.triage.logs import job

SIGNATURES = load_signatures()


def triage(log, *options):
    return CliRunner().invoke(cli, ["triage", "-", *map(str, options)], input=log)


def causes(log, *options):
    result = triage(log, "--format", "json", *options)
    assert result.stdout, result.output
    found = json.loads(result.stdout)["causes"]
    assert result.exit_code == bool(found)
    return found


# Each: the log, its root cause's position and category, whether that is a guess, and what is said.
ROWS = {
    "plugin": (logs.PLUGIN, 1, "library-conflict", False, ["failed to load", "sockets", "misleading"]),
    "import": (logs.IMPORT, 2, "library-conflict", False, ["/opt/venv/flash.so", "_ZN3c104cuda9SetDeviceEi"]),
    "link-local": (logs.LINK_LOCAL, 1, "network", False, ["link-local", "UCX_NET_DEVICES"]),
    "mpi group": (logs.MPI_GROUP, 1, "launcher", False, ["mpirun or srun", "torchrun started it"]),
    "invalid usage": (logs.INVALID_USAGE, 2, "configuration", True, ["Possibly", "NCCL_DEBUG=WARN", "vLLM"]),
    "memory": (logs.OUT_OF_MEMORY, 0, "resource", False, ["came first", "TCPStore", "rendezvous"]),
}


@pytest.mark.parametrize("prefix", logs.PREFIXES)
@pytest.mark.parametrize("row", ROWS)
def test_each_failure_has_its_root_cause(row, prefix):
    lines, position, category, guess, words = ROWS[row]
    for ending, ranks in (("\n", 2), ("\r\n", 5)):
        root, *others = causes(job(lines, prefix, ending, ranks))
        assert (root["category"], root["guess"], root["count"]) == (category, guess, ranks)
        assert root["weight"] == ("slow" if row == "plugin" else "fatal")
        assert root["line"] == (position + 1) * ranks + 1
        assert all(word in root["message"] + root["advice"] for word in words)
        assert [cause["advice"] for cause in others] == ["The usual remedy is PMIX_MCA_gds=hash."] * (
            row == "link-local"
        )


@pytest.mark.parametrize("prefix", logs.PREFIXES)
def test_a_healthy_log_has_no_cause(prefix):
    assert causes(job(logs.HEALTHY, prefix)) == []
    assert causes(job([*logs.HEALTHY, f"{logs.NCCL} Using network Socket"], prefix)) == []


def test_errors_without_a_known_cause_are_not_called_clean():
    result = triage(job([logs.STORE_ERROR]))
    assert result.exit_code == 0
    assert "No known cause in 8 lines" in result.stdout
    assert "unexplained: TCPStore errors (line 5 and 3 more)" in result.stdout


def test_the_root_cause_outranks_what_stands_before_it():
    warning = "UserWarning: Failed to load extension: /opt/image.so: undefined symbol: jpeg_abort"
    found = causes(job([warning, logs.STORE_ERROR, *logs.PLUGIN, *logs.OUT_OF_MEMORY]))
    assert [cause["weight"] for cause in found] == ["fatal", "slow", "minor"]
    assert found[0]["signature"] == "gpu-out-of-memory"


def test_a_guess_gives_way_to_proof():
    proof = "init.cc:943 NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 4b000"
    (cause,) = causes(job([*logs.INVALID_USAGE, proof]))
    assert (cause["signature"], cause["guess"]) == ("two-ranks-on-one-gpu", False)
    assert causes(job(logs.MPI_GROUP[:3]))[0]["guess"]
    assert causes(job([*logs.MPI_GROUP[:3], "mpirun noticed that process rank 1 exited on signal 11"])) == []


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("app: error while loading shared libraries: libz.so.1: wrong ELF class: ELFCLASS32", "libz.so.1"),
        ("app: error while loading shared libraries: libz.so.1: some new reason", "some new reason"),
        ("OSError: /opt/libz.so: invalid ELF header", "/opt/libz.so"),
        ("ImportError: /lib/libgomp.so.1: cannot allocate memory in static TLS block", "libgomp.so.1"),
        ("ImportError: libct.so.4: cannot enable executable stack as shared object requires", "libct.so.4"),
        ("a: relocation error: /l/b.so: symbol f version V_1 not defined in file libv.so.1 with link", "V_1"),
        (
            "ERROR: ld.so: object 'libtc.so' from LD_PRELOAD cannot be preloaded (cannot open shared object"
            " file): ignored.",
            "libtc.so",
        ),
        (
            "Error loading shared library libssl.so.3: No such file or directory (needed by /app)",
            "libssl.so.3",
        ),
        ("ImportError: Error relocating /opt/m.so: __strdup: symbol not found", "__strdup"),
        ("Error relocating /m.so: v: initial-exec TLS resolves to dynamic definition in /m.so", "/m.so"),
        (
            r"""ImportError('/lib/libc.so.6: version `GLIBC_2.38\' not found (required by /m.so)')""",
            "GLIBC_2.38",
        ),
        (r'{"log":"\u001b[31mlibfoo.so.2\u001b[0m: cannot open shared object file\n"}', "libfoo.so.2"),
        ("\x1b[1mImportError\x1b[0m: /m.so: undefined \x1b[31msymbol\x1b[0m: f, version V_2", "symbol f"),
        ("ImportError: libcuda.so.1: cannot open shared object file: No such file", "driver did not reach"),
        ("NCCL INFO NET/Plugin : dlerror=libfabric.so.1: cannot open shared object file", "plugin failed"),
        ("NCCL INFO NET/Plugin: version IBVERBS_PRIVATE_34 not found", "plugin failed"),
        ("exec /usr/bin/app: no such file or directory", "/usr/bin/app"),
    ],
)
def test_loader_messages(line, named):
    (cause,) = causes(line)
    assert cause["category"] == "library-conflict"
    assert named in cause["message"]


def test_the_real_loaders_words_lead_to_the_right_finding(tmp_path):
    scene = Scene(tmp_path)
    scene.library(f"{SYSTEM}/libv.so.1", defines=["f@@V1"])
    scene.write(f"{SYSTEM}/libtext.so.1", "a pointer to a large file\n" * 9)
    programs = [
        scene.program("/usr/bin/lost", needed=["libgone.so.3"]),
        scene.program("/usr/bin/newer", needed=["libv.so.1"], calls=["libv.so.1:f@V2"]),
        scene.program("/usr/bin/unbound", needed=["libv.so.1"], reads=["absent"]),
        scene.program("/usr/bin/text", needed=["libtext.so.1"]),
    ]
    image = scene.image()
    for program in programs:
        (cause,) = causes(run(scene.root, [program]).stderr, "--image", image)
        assert program in cause["finding"]["affected"]


def test_the_image_gives_the_finding_and_its_fix():
    for lines in (logs.PLUGIN, logs.PLUGIN[2:]):
        (cause,) = causes(job(lines), "--image", ARCHIVE)
        assert cause["finding"]["rule"] == "load-order-conflict"
        assert cause["finding"]["fix"]["summary"] in cause["advice"]
    assert "error[load-order-conflict]" in triage(job(logs.PLUGIN), "--image", ARCHIVE).stdout


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (logs.IMPORT, "The image alone does not explain it. It has no /opt/venv/flash.so"),
        (
            [logs.VERSION_ERROR.replace("/opt/rdma-core/build", "/host")],
            "It has no /host/lib/libibverbs.so.1",
        ),
        ([logs.VERSION_ERROR.replace("_34", "_25")], "It has 2 builds of libibverbs.so.1"),
        (logs.OUT_OF_MEMORY, "The image is not the likely cause."),
        (logs.INVALID_USAGE, "It has only one libnccl.so.2"),
    ],
)
def test_what_the_image_does_not_explain(lines, verdict):
    (cause,) = causes(job(lines), "--image", ARCHIVE)
    assert cause["finding"] is None
    assert verdict in cause["image"]


def test_two_nccls_are_named(tmp_path):
    scene = Scene(tmp_path)
    copies = [scene.library(f"{place}/libnccl.so.2", defines=[place[1:4]]) for place in (SYSTEM, "/opt/venv")]
    (cause,) = causes(job(logs.INVALID_USAGE), "--image", scene.image())
    assert all(text in cause["image"] for text in ("2 builds of libnccl.so.2", *copies))


def test_gzip_bad_bytes_and_huge_lines(tmp_path):
    log = (
        b"\xef\xbb\xbfstart\n\xff\xfe\0\0\n"
        + b"\xc3x" * 1_500_000
        + b" libq.so.1: cannot open shared object \x80"
    )
    log += b"y" * 3_000_000 + b"\x1b]0;title\x07 CUDA out of memory \x1b]0;title\x07"
    (tmp_path / "job.log").write_bytes(gzip.compress(log, 1))
    from_file = CliRunner().invoke(cli, ["triage", str(tmp_path / "job.log")])
    assert from_file.stdout == triage(log).stdout == triage(gzip.compress(log, 1)).stdout
    assert "\x1b" not in from_file.stdout and len(from_file.stdout) < 3000
    assert [(cause["line"], cause["category"]) for cause in causes(log)] == [
        (3, "library-conflict"),
        (3, "resource"),
    ]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("CUDA out of memory".encode("utf-16"), "UTF-16"),
        ("CUDA out of memory".encode("utf-16-le"), "UTF-16"),
        (lzma.compress(b"CUDA out of memory"), "compressed"),
        (gzip.compress(job(logs.HEALTHY))[:-40], "cut or damaged"),
        (ARCHIVE.read_bytes(), "--image"),
    ],
    ids=["utf-16", "utf-16-le", "xz", "cut", "tar"],
)
def test_what_cannot_be_read_is_not_called_clean(log, reason):
    result = triage(log)
    assert result.exit_code == 2
    assert reason in result.stderr


def test_a_missing_log():
    result = CliRunner().invoke(cli, ["triage", "absent.log"])
    assert (result.exit_code, result.stderr) == (
        2,
        "error: cannot read absent.log: No such file or directory\n",
    )


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 5000), st.sampled_from(list(logs.PREFIXES)), st.integers(0, 4500))
def test_where_the_pieces_end_changes_nothing(size, prefix, padding):
    lines = [*logs.PLUGIN, "x" * padding + " " + logs.IMPORT[2] + " " + "y" * padding, *logs.LINK_LOCAL]
    log = job(lines, prefix, "\r\n", ranks=1)

    def facts(chunks):
        found = survey(chunks, SIGNATURES)
        return found.lines, [(item.signature, item.groups, item.line) for item in found.sightings]

    assert facts(log[start : start + size] for start in range(0, len(log), size)) == facts([log])


def test_a_flood_hides_nothing_and_takes_no_memory():
    flood = job([logs.STORE_ERROR, logs.HEALTHY[8], logs.IMPORT[2]] * 400)
    last = b"ImportError: libnvinfer.so.7: cannot open shared object file\n"
    tracemalloc.start()
    found = survey([*[flood] * 20, last], SIGNATURES)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    *repeated, news = found.sightings
    assert all(MOST_COUNTED <= item.count < 3 * MOST_COUNTED for item in repeated)
    assert (news.line, news.context) == (flood.count(b"\n") * 20 + 1, None)
    assert peak < 10 * len(flood)


SITE = """
[[signatures]]
name = "licence"
contains = ["no licence for"]
pattern = 'no licence for (?P<tool>\\w+)'
category = "configuration"
message = "{tool} has no licence."
advice = "Load its module."
"""


def test_a_policy_adds_signatures(tmp_path):
    (policy := tmp_path / "site.toml").write_text(SITE)
    assert causes("no licence for solver") == []
    assert causes("no licence for solver", "--policy", policy)[0]["message"] == "solver has no licence."


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("{tool}", "{tools}", "no group named 'tools'"),
        ("(?P<tool>", "(?P<tool", "regular expression"),
        ('"configuration"', '"other"', "category"),
        ('advice = "Load its module."', "", "needs `advice`"),
        ("category =", 'needs = ["segfalt"]\ncategory =', "did you mean 'segfault'"),
    ],
)
def test_a_wrong_signature_is_refused(tmp_path, old, new, reason):
    (policy := tmp_path / "site.toml").write_text(SITE.replace(old, new))
    result = triage("", "--policy", policy)
    assert result.exit_code == 2
    assert reason in result.stderr
