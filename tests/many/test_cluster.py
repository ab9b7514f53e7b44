"""A real `dask scheduler` and worker processes, on loopback."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client

from imagelint.image.sources import open_image
from imagelint.many import cluster as dask_executor
from imagelint.progress import SILENT
from tests.robustness.command import SCAN, SECONDS, finish, scan, started, wait_for
from tests.support import proxy, servers
from tests.support.proxy import Reply

LOGIN = proxy.basic("me", "s3cret")
_DASK = "from dask.__main__ import main; main()"
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, directory, cleanup):
        self._directory, self._cleanup = directory, cleanup
        port = servers.free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        # The scheduler does not need imagelint.
        self.scheduler = self._start("sys.modules['imagelint'] = None", "scheduler", "--port", port)

    def _start(self, prelude, *arguments):
        log = self._cleanup.enter_context((self._directory / "log").open("ab"))
        process = subprocess.Popen(
            [sys.executable, "-c", f"import sys\n{prelude}\n{_DASK}", *map(str, arguments), *_LOOPBACK],
            env=os.environ
            | {"DASK_LOGGING__DISTRIBUTED": "debug", "DASK_TEMPORARY_DIRECTORY": str(self._directory)},
            cwd=self._directory,
            stdout=log,
            stderr=log,
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def add_worker(self, prelude=""):
        return self._start(prelude, "worker", self.address, "--no-nanny", "--nthreads", 1)

    def client(self):
        return Client(self.address, timeout=SECONDS, set_as_default=False)

    def wait_for_workers(self, count):
        with self.client() as client:
            wait_for(lambda: len(client.nthreads()) == count)

    @property
    def log(self):
        return (self._directory / "log").read_text(errors="replace")


@contextmanager
def two_workers(directory):
    with ExitStack() as cleanup:
        running = Cluster(directory, cleanup)
        running.workers = [running.add_worker(), running.add_worker()]
        running.wait_for_workers(2)
        yield running


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_workers(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def login(front):
    """Makes the proxy demand a login, which only the scanning process has."""
    forward = front.forward
    front.forward = front.answer = lambda request: (
        forward(request)
        if request.headers.get("Authorization") == f"Basic {LOGIN}"
        else Reply(401, {"WWW-Authenticate": 'Basic realm="x"'})
    )
    (settings := Path(os.environ["DOCKER_CONFIG"])).mkdir()
    (settings / "config.json").write_text(json.dumps({"auths": {front.host: {"auth": LOGIN}}}))


def names(front, count=20):
    return [f"{front.repository}:{number:02}" for number in range(count)]


def test_twenty_images_and_a_bad_one_with_no_login_in_any_log(cluster, fleet, front, login):
    lost = fleet.digests(19)[-1]
    front.answer = lambda request: Reply(404) if lost in request.path else front.forward(request)
    done = scan(*names(front), "--scheduler", cluster.address, "--no-cache")
    assert done.results[:19] == fleet.results[:19] and lost in done.images[19]["error"]
    assert front.downloads()[fleet.digests(0)[0]] == 1
    with cluster.client() as client:
        tasks_done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        history = client.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler.transition_log))
    assert all(tasks_done.values()) and sum(tasks_done.values()) >= 23 + 19
    seen = cluster.log + history + done.out + done.err
    assert "imagelint-" in history and "s3cret" not in seen and LOGIN not in seen


@pytest.mark.parametrize(
    ("address", "travels"), [("tcp://127.0.0.1:1", True), ("tls://node:1", True), ("tcp://node:1", False)]
)
def test_a_login_crosses_no_network_in_the_clear(front, login, address, travels):
    tasks = []
    client = SimpleNamespace(
        scheduler_info=lambda: {"address": address},
        status="running",
        submit=lambda task, key: tasks.append(task),
    )
    with open_image(names(front)[0]) as image:
        dask_executor.ClusterExecutor(client, "test", SILENT)._submit(image.layers[0])
    (packed,) = (cell.cell_contents for cell in tasks[0].__closure__ if isinstance(cell.cell_contents, bytes))
    assert (b"s3cret" in packed or LOGIN.encode() in packed) == travels
    with pickle.loads(packed).content.open() as reader:  # with the login of the machine that it is on
        assert reader.read(2) == b"\x1f\x8b"


def test_local_sources(cluster, fleet, tmp_path):
    (tmp_path / "root/usr").mkdir(parents=True)
    # This path leads to the image for the scanning process alone.
    private = f"/proc/self/cwd/{fleet.layouts[1].name}"
    prelude = f"import os; os.chdir({str(fleet.layouts[1].parent)!r})"
    done = scan(fleet.layouts[0], tmp_path / "root", private, "--scheduler", cluster.address, prelude=prelude)
    shared, directory, unseen = done.results
    assert (done.status, shared, directory["error"]) == (2, fleet.results[0], None)
    assert f"cannot see {private}" in unseen["error"] and "shared filesystem" in unseen["error"]


def test_every_option_reaches_the_workers(cluster, fleet, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY app /usr/bin/app\n")
    (tmp_path / "policy.toml").write_text('description = "ours"\n')
    options = [*("--dockerfile", tmp_path / "Dockerfile", "--baseline", fleet.layouts[1], "--notes")]
    options += [*("--policy", tmp_path / "policy.toml", "--policy", "aws-efa", "--runtime", "pyxis")]
    options += ["--env", "LD_PRELOAD=/absent.so", fleet.layouts[0]]
    assert scan(*options, "--scheduler", cluster.address).images == scan(*options).images


def test_ctrl_c_stops_the_job_on_the_cluster(cluster, fleet):
    """The jobs are made endless, so only the cancellation can free the workers."""
    endless = "from imagelint.index import indexer; indexer.IndexJob.__reduce__ = lambda _: (eval, (CODE,))"
    code = "lambda advance: [(advance(0), __import__('time').sleep(0.05)) for _ in range(10**6)]"
    prelude = f"CODE = {code!r}; {endless}"
    with (
        cluster.client() as client,
        started(*SCAN, fleet.layouts[0], "--scheduler", cluster.address, prelude=prelude) as process,
    ):

        def busy():
            return sum(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())

        wait_for(busy)
        process.send_signal(signal.SIGINT)
        assert finish(process).status == 130
        wait_for(lambda: not busy())


@contextmanager
def held_at(front, digest):
    """Yields an event for the first request of a layer, which then waits until the block ends."""
    asked, released = threading.Event(), threading.Event()

    def answer(request):
        reply = front.forward(request)
        if digest in request.path and not released.is_set():
            asked.set()
            released.wait(SECONDS)
        return reply

    front.answer = answer
    try:
        yield asked
    finally:
        released.set()


def test_a_killed_worker_then_wrong_workers_then_a_killed_scheduler(fleet, front, tmp_path):
    digest = fleet.digests(0)[0]
    with two_workers(tmp_path) as cluster:
        options = ("--scheduler", cluster.address, "--no-cache")
        with started(*SCAN, *names(front), *options) as process:
            with held_at(front, digest) as asked, cluster.client() as client:
                assert asked.wait(SECONDS)

                def longest_job(dask_worker):
                    return min(
                        (task.start_time or 1e99 for task in dask_worker.state.executing), default=1e99
                    ), os.getpid()

                wait_for(lambda: sum(front.downloads()[fleet.digests(n)[-1]] for n in range(20)) >= 10)
                _, victim = min(client.run(longest_job).values())
                assert victim in [worker.pid for worker in cluster.workers]
                os.kill(victim, signal.SIGKILL)
            assert finish(process).results == fleet.results
        assert front.downloads()[digest] == 2

        for prelude, cause in (
            ("sys.modules['imagelint'] = None", "needs imagelint"),
            ("import imagelint.version as v; v.__version__ = '0.0.0.1'", "has imagelint 0.0.0.1"),
        ):
            for worker in cluster.workers:
                worker.kill()
            cluster.wait_for_workers(0)
            with started(*SCAN, *names(front, 2), *options) as process:
                assert "has no workers" in process.stderr.readline()
                cluster.workers = [cluster.add_worker(prelude)]
                done = finish(process)
            assert done.status == 2 and all(cause in image["error"] for image in done.images)

        cluster.workers[0].kill()
        cluster.wait_for_workers(0)
        with started(*SCAN, *names(front, 2), *options) as process:
            assert "has no workers" in process.stderr.readline()
            cluster.scheduler.kill()
            done = finish(process)
        assert done.status == 2 and "was lost" in done.images[0]["error"]


def test_no_cluster_to_talk_to(fleet):
    closed = f"tcp://127.0.0.1:{servers.free_port()}"
    impatient = "from imagelint.many import cluster; cluster.CONNECT_SECONDS = 0.2"
    scan(fleet.layouts[0], "--scheduler", closed, prelude=impatient).refused("cannot reach", closed)
    scan(fleet.layouts[0], "--scheduler", "http://127.0.0.1:1").refused("tcp://HOST:8786")
    without_dask = "import sys; sys.modules['distributed'] = None"
    scan(fleet.layouts[0], "--scheduler", closed, prelude=without_dask).refused("[cluster] extra")
