"""Runs the real command in a process of its own, under caps on time and memory."""

import gzip
import json
import os
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SECONDS = 120  # a hang, however busy the machine is
MEMORY = 768 << 20


_START = """
import resource, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background inherits it as ignored
resource.setrlimit(resource.RLIMIT_DATA, ({memory}, {memory}))
{prelude}
from imagelint.cli.main import main
main()
"""
POOL = "from imagelint.index import executor; executor.WORTH_A_POOL = 0\n"  # small jobs go to workers too


def patience(stall_seconds=30):
    return f"from imagelint.image import transport as t; t.PATIENCE = t.Patience({stall_seconds}, 6, 0.001)\n"


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def images(self):
        return json.loads(self.out)["images"]

    @property
    def results(self):
        """What each image's report says, whatever the image was called."""
        return [{key: value for key, value in image.items() if key != "source"} for image in self.images]

    def refused(self, *causes):
        assert (self.status, self.out) == (2, ""), self
        assert all(cause in self.err.splitlines()[-1] for cause in causes), self.err


@contextmanager
def started(*arguments, prelude="", env=None):
    """The command leads a process group, as it does at a terminal."""
    code = _START.format(memory=MEMORY, prelude=prelude)
    with subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | (env or {}),
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, text=None):
    out, err = process.communicate(text, SECONDS)
    assert "Traceback" not in err and "bug in imagelint" not in err + out, err
    return Done(process.returncode, out, err)


def imagelint(*arguments, text=None, **options):
    with started(*arguments, **options) as process:
        return finish(process, text)


SCAN = ("scan", "--quiet", "--no-config", "--format", "json")


def scan(*arguments, **options):
    return imagelint(*SCAN, *arguments, **options)


def wait_for(condition):
    deadline = time.monotonic() + SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def children(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for file in lists for pid in file.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@cache
def faulty_sample():
    """Return the plain layers of the NeMo miniature, which has one error, and its environment."""
    with tarfile.open(Path(__file__).parents[2] / "sample_images/nemo-mini.tar") as archive:
        (entry,) = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(entry["Config"]))["config"]
        layers = [gzip.decompress(archive.extractfile(name).read()) for name in entry["Layers"]]
    return layers, dict(item.split("=", 1) for item in config["Env"])
