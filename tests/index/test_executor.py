import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from imagelint.errors import ImagelintError, LayerError
from imagelint.index.cache import LayerCache
from imagelint.index.executor import WORTH_A_POOL, LocalExecutor
from imagelint.index.resources import default_jobs
from imagelint.progress import Progress
from tests.index.layers import Counter, MemoryBlob, stored, tree_of
from tests.support.images import write_layout


@dataclass
class Act:
    action: str = "answer"
    cost: int = WORTH_A_POOL
    label = "layer sha256:abc"
    size = 1

    def __call__(self, advance):
        print("stray output")
        if self.action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        advance(os.getpid())
        if self.action == "hang":
            time.sleep(60)
        return b"%d" % os.getpid()


def processes(jobs, workers=2):
    return {int(result) for _, result in LocalExecutor(workers).run(jobs, lambda _: None)}


def test_a_pool_is_used_only_where_it_pays():
    assert os.getpid() not in processes([Act()] * 3)
    assert processes([Act()]) == processes([Act(), Act(cost=9)]) == processes([Act()] * 2, 1) == {os.getpid()}


def test_the_largest_job_goes_first():
    results = LocalExecutor(1).run([Act(cost=cost) for cost in (1, 3, 2)], lambda _: None)
    assert [position for position, _ in results] == [1, 2, 0]


def test_a_job_that_cannot_be_pickled_runs_here():
    assert os.getpid() in processes([Act(), Act(action=lambda: None)])


def test_a_killed_worker_is_a_clear_error():
    with pytest.raises(ImagelintError, match="reading layer sha256:abc was killed by signal 9"):
        processes([Act("die"), Act("hang")])


def test_an_interrupt_ends_every_worker():
    workers = []

    def advance(pid):
        workers.append(pid)
        if len(workers) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(LocalExecutor(2).run([Act("hang")] * 3, advance))
    assert not [pid for pid in workers if Path(f"/proc/{pid}").exists()]


def unsized(name):
    """A layer of unknown size is worth a worker."""
    return replace(stored({name: name}), size=None)


def test_layers_come_back_from_workers_in_order_with_progress():
    layers = [unsized(name) for name in "abc"]
    progress = Counter()
    tree = tree_of(*layers, jobs=2, progress=progress)
    assert [tree.layer_of(f"/{name}") for name in "abc"] == [0, 1, 2]
    assert not any(layer.content.opened for layer in layers)
    assert progress.done == sum(len(layer.content.data) for layer in layers)
    with pytest.raises(LayerError, match=layers[1].digest):
        tree_of(layers[0], replace(layers[1], content=MemoryBlob(b"")), jobs=2)


def test_finished_layers_stay_cached_after_an_interrupt(tmp_path):
    cache = LayerCache(tmp_path)

    class Impatient(Progress):
        def advance(self, byte_count):
            if cache.info().layers:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tree_of(*map(unsized, "abcdef"), jobs=2, cache=cache, progress=Impatient())
    assert 0 < cache.info().layers < 6


def test_a_script_needs_no_main_guard_and_its_directory_is_not_imported_from(tmp_path):
    write_layout(tmp_path / "image", [{name: bytes(13 << 20)} for name in "ab"], compression=None)
    (tmp_path / "image" / "signal.py").write_text("raise SystemExit(3)")
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from imagelint.image.sources import open_image\n"
        "from imagelint.rootfs.build import build_tree\n"
        "from imagelint.index.model import CaptureRules\n"
        "with open_image('oci-dir:.') as image:\n"
        "    print(*build_tree(image, CaptureRules(), cache=None, jobs=2).children('/'))\n"
        "print(os.times().children_user > 0)\n"
    )
    done = subprocess.run(
        [sys.executable, "../script.py"], cwd=tmp_path / "image", capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("a b\nTrue\n", "")


@pytest.mark.parametrize(
    ("membership", "files", "jobs"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/memory.max": str(512 << 20)}, 2),
        ("0::/", {"memory.max": str(64 << 20)}, 1),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            2,
        ),
        ("4:memory:/x", {"memory/x/memory.limit_in_bytes": str(1 << 30)}, 4),
    ],
)
def test_container_limits_bound_the_workers(tmp_path, monkeypatch, membership, files, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        path = Path(os.path.normpath(tmp_path / "sys/fs/cgroup" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert default_jobs(tmp_path) == jobs
