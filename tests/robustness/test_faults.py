"""Each fault gives the findings of a healthy scan, or exit status 2 with its cause."""

import json
import os
import random
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from imagelint.index.cache import LayerCache
from tests.robustness.command import (
    POOL,
    SCAN,
    SECONDS,
    children,
    faulty_sample,
    finish,
    imagelint,
    is_running,
    patience,
    scan,
    started,
    wait_for,
)
from tests.support import proxy
from tests.support.images import read_layout, write_layout
from tests.support.proxy import Reply

WORKERS = {"prelude": POOL + patience(), "env": {"IMAGELINT_JOBS": "2"}}


@pytest.fixture(scope="module")
def image(registry, tmp_path_factory):
    """The faulty sample with a larger layer, as a layout and in the registry, and its healthy results."""
    layers, env = faulty_sample()
    bulk = {"data": random.Random(1).randbytes(200_000)}
    layout = write_layout(tmp_path_factory.mktemp("faults"), [*layers, bulk], env=env)
    registry.push(layout, "faults:1")
    done = scan(layout, "--no-cache")
    assert done.status == 1
    return layout, done.results


@pytest.fixture
def front(registry, image):
    """A proxy whose `fault(request, healthy reply)` answers for the large layer."""

    def answer(request):
        reply = server.forward(request)
        return server.fault(request, reply) if server.digest in request.path else reply

    with proxy.serve(answer) as server:
        server.forward = lambda request, **options: proxy.forward(registry.host, request, **options)
        server.digest = read_layout(image[0])[1]["layers"][-1]["digest"]
        server.name, server.fault = f"{server.host}/faults:1", lambda _, reply: reply
        yield server


def cut(reply, after, stall=0):
    return Reply(reply.status, reply.headers, reply.body, after, stall)


def test_one_download_survives_every_passing_fault_in_turn(image, front):
    tokens = set()

    def with_tokens(request, inner=front.answer):
        if request.path.startswith("/token"):
            tokens.add(f"Bearer {(token := os.urandom(8).hex())}")
            return Reply(body=json.dumps({"token": token}).encode())
        if request.headers.get("Authorization") in tokens:
            return inner(request)
        return Reply(401, {"WWW-Authenticate": f'Bearer realm="http://{front.host}/token"'})

    def expire(_, reply):
        tokens.clear()
        return cut(reply, 10_000)

    with proxy.serve(lambda request: cut(front.forward(request), 10_000)) as storage:
        faults = [
            lambda _, reply: cut(reply, 10_000),
            lambda *_: Reply(429, {"Retry-After": "1"}),
            lambda _, reply: cut(reply, 10_000, stall=SECONDS),
            lambda *_: Reply(500),
            lambda *_: Reply(503),
            expire,
            lambda request, _: Reply(307, {"Location": f"http://{storage.host}{request.path}"}),
            lambda request, _: cut(front.forward(request, without=["Range"]), 100_000),
        ]
        front.answer = with_tokens
        front.fault = lambda request, reply: faults.pop(0)(request, reply) if faults else reply
        done = scan(front.name, "--jobs", 2, prelude=POOL + patience(stall_seconds=3))
    assert (done.status, done.results, faults) == (1, image[1], [])
    assert storage.requests[0].headers["Range"].startswith("bytes=30000-")
    assert "Authorization" not in storage.requests[0].headers


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda _, reply: cut(reply, 0), "broke"),
        (lambda *_: Reply(502), "502"),
        (lambda *_: Reply(429, {"Retry-After": "86400"}), "asks to wait 86400 seconds"),
        (lambda *_: Reply(401, {"WWW-Authenticate": 'Basic realm="x"'}), "needs a login"),
        (lambda request, _: Reply(302, {"Location": request.path}), "redirected more than"),
    ],
    ids=["cut", "5xx", "429", "login", "redirects"],
)
def test_a_lasting_fault_is_named_with_its_layer(front, fault, cause):
    front.fault = fault
    scan(front.name, **WORKERS).refused(front.digest, cause)


def test_a_lasting_stall_times_out(image, front):
    front.fault = lambda _, reply: cut(reply, 0, stall=SECONDS)
    # Only the stalled layer gets the short limit, since a busy machine can stall the others.
    prelude = f"""
from imagelint.image import registry, transport
def opened(blob, real=registry.RegistryBlob.open):
    if blob.digest == {front.digest!r}:
        blob.session.transport = transport.Transport(True, False, transport.Patience(0.1, 2, 0))
    return real(blob)
registry.RegistryBlob.open = opened
"""
    scan(front.name, prelude=prelude).refused(front.digest, "stalled")


def test_wrong_bytes_are_refused_and_poison_no_later_scan(image, front):
    front.fault = lambda _, reply: Reply(body=reply.body[:-100] + bytes(100))
    scan(front.name, **WORKERS).refused(front.digest, "does not match its digest")
    assert scan(image[0]).results == image[1]


@pytest.mark.parametrize("many", [False, True])
def test_ctrl_c_stops_all_workers_and_finished_layers_stay_cached(image, front, many):
    cache = LayerCache(os.environ["IMAGELINT_CACHE_DIR"])
    front.fault = lambda _, reply: cut(reply, 1000, stall=SECONDS)
    with started(*SCAN, *[front.name] * (1 + many), **WORKERS) as process:
        wait_for(lambda: cache.info().layers == 3)
        workers = children(process)
        os.killpg(process.pid, signal.SIGINT)
        done = finish(process)
    assert (done.status, done.out, done.err) == (130, "", "interrupted\n")
    assert workers and not any(map(is_running, workers))
    front.fault = lambda _, reply: reply
    front.requests.clear()
    assert scan(front.name).results == image[1]
    assert len([request for request in front.requests if "/blobs/" in request.path]) == 2  # one is the config


@pytest.mark.parametrize("victim", ["workers", "parent"])
def test_a_killed_process_leaves_no_worker_and_no_wrong_record(image, front, victim):
    asked = threading.Event()
    front.fault = lambda _, reply: asked.set() or cut(reply, 1000, stall=10 * SECONDS)
    with started(*SCAN, front.name, prelude=POOL + patience(10 * SECONDS), env=WORKERS["env"]) as process:
        assert asked.wait(SECONDS)
        workers = children(process)
        for pid in workers if victim == "workers" else [process.pid]:
            os.kill(pid, signal.SIGKILL)
        done = finish(process)  # which waits for whatever still holds the pipes
    if victim == "workers":
        done.refused("killed by signal 9")
    assert scan(image[0]).results == image[1]


def test_a_full_disk(image, tmp_path):
    # Python would leave its own bytecode half written.
    full = (
        "import sys; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    )
    spilling = "from imagelint.many import records; records.IN_MEMORY = 1\n"
    assert scan(image[0], image[0], prelude=full + spilling).results == image[1] * 2
    assert scan(image[0], prelude=full).results == image[1]
    assert not list(Path(os.environ["IMAGELINT_CACHE_DIR"]).rglob("*.partial"))
    (tmp_path / "report.json").write_text("earlier")
    done = imagelint("scan", image[0], "--format", f"json={tmp_path}/report.json", prelude=full)
    assert done.status == 2 and "cannot write" in done.err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    no_room = "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)"
    scan(image[0], prelude=no_room).refused("No space left")


def test_a_damaged_or_read_only_cache(image):
    directory = Path(os.environ["IMAGELINT_CACHE_DIR"], "layers")
    assert scan(image[0]).results == image[1]
    flipped, shortened, swapped, replaced = sorted(directory.glob("*.index"))
    swapped.write_bytes(flipped.read_bytes())
    flipped.write_bytes(flipped.read_bytes()[:-5] + b"other")
    shortened.write_bytes(shortened.read_bytes()[:50])
    replaced.unlink()
    replaced.mkdir()
    # Modes mean nothing to root, so the refusal comes from an audit hook.
    read_only = f"""
import sys
def refuse(event, arguments):
    writes = event in ("os.mkdir", "os.utime", "os.remove") or (event == "open" and arguments[1] == "x")
    if writes and str(arguments[0]).startswith({str(directory)!r}):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
    assert scan(image[0], prelude=read_only).results == image[1]
    assert shortened.stat().st_size == 50
    imagelint("cache", "prune", prelude=read_only).refused("cannot prune", "Read-only")
    assert scan(image[0]).results == image[1]


@pytest.mark.parametrize("bound", ["2G", "10K"])
def test_eight_scans_share_one_cache(image, bound):
    with ExitStack() as stack:
        scans = [stack.enter_context(started(*SCAN, image[0], "--cache-size", bound)) for _ in range(8)]
        assert [finish(process).results for process in scans] == [image[1]] * 8


def test_the_cache_is_shown_bounded_and_pruned(image):
    def cache(*arguments, **options):
        return json.loads(imagelint("cache", *arguments, "--format", "json", **options).out)

    directory = os.environ["IMAGELINT_CACHE_DIR"]
    assert imagelint("cache", "info").out == f"{directory}: 0 layers in 0 B of at most 2 GiB\n"
    scan(image[0], env={"IMAGELINT_CACHE_SIZE": "20 kb"})
    info = cache("info", env={"IMAGELINT_CACHE_SIZE": "1.5GiB"})
    assert 0 < info["size"] <= 20 << 10 and info["layers"] and info["max_size"] == 3 << 29
    assert 0 < cache("prune", "--keep", "8K")["left"]["size"] <= 8 << 10
    Path(directory, "layers/mine").touch()
    assert imagelint("cache", "prune").out.endswith("left 0 layers in 0 B\n")
    assert os.listdir(f"{directory}/layers") == ["mine"]
    imagelint("cache", "prune", "--keep", "lots").refused("a size such as 500M")
