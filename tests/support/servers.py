"""Real registries and engines, each private to the test run that starts it."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.missing_tools import require_root

DOCKER = "/usr/bin/docker"  # the distribution's client, which matches its dockerd and has BuildKit built in


def run(*command, env=None, check=True, **options):
    """Run a tool. A failure shows its output."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **options,
    )
    assert not (check and done.returncode), f"{command} failed:\n{done.stdout}{done.stderr}"
    return done


def skopeo(*arguments, **options):
    return run("skopeo", "--insecure-policy", *arguments, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _listens(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        return probe.connect_ex(address) == 0


@contextmanager
def _serving(command, address, log):
    env = {
        key: value for key, value in os.environ.items() if key != "CONTAINER_HOST"
    }  # makes podman a client
    with open(log, "wb") as output:
        process = subprocess.Popen([str(word) for word in command], env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _listens(address):
            assert process.poll() is None and time.monotonic() < deadline, Path(log).read_text()
            time.sleep(0.02)
        yield
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def _short_directory():
    """pytest's own directories are too long for the path of a socket."""
    path = Path(tempfile.mkdtemp(prefix="il-", dir="/tmp"))
    try:
        yield path
    finally:
        mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
        for mount in sorted((mount for mount in mounts if Path(mount).is_relative_to(path)), reverse=True):
            run("umount", mount, check=False)
        shutil.rmtree(path, ignore_errors=True)


@dataclass(frozen=True)
class Registry:
    host: str  # 127.0.0.1:PORT
    storage: Path

    def push(self, layout, name, *options):
        """Copy an OCI layout in with skopeo, and return its full name."""
        full = f"{self.host}/{name}"
        skopeo(
            "copy", "-q", "--all", "--dest-tls-verify=false", *options, f"oci:{layout}", f"docker://{full}"
        )
        return full

    def blob_file(self, digest):
        algorithm, value = digest.split(":")
        return self.storage / "docker/registry/v2/blobs" / algorithm / value[:2] / value / "data"


@contextmanager
def run_registry(directory, *, storage=None, auth=None, tls=None):
    """Serve `storage` with docker-registry. `auth` and `tls` are those sections of its configuration."""
    port, storage = free_port(), storage or directory / "storage"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": f"127.0.0.1:{port}", "relativeurls": True} | ({"tls": tls} if tls else {}),
    } | ({"auth": auth} if auth else {})
    file = directory / f"registry-{port}.yml"
    file.write_text(json.dumps(config))
    with _serving(["docker-registry", "serve", file], ("127.0.0.1", port), file.with_suffix(".log")):
        yield Registry(f"127.0.0.1:{port}", storage)


@dataclass(frozen=True)
class Engine:
    url: str  # for DOCKER_HOST

    def docker(self, *arguments, env=None, **options):
        """Run the docker command against this engine. Build and run with `--network none`."""
        return run(DOCKER, *arguments, env={"DOCKER_HOST": self.url} | (env or {}), **options)

    def load(self, layout, name):
        """Copy an OCI layout in with skopeo."""
        skopeo("copy", "-q", "--dest-daemon-host", self.url, f"oci:{layout}", f"docker-daemon:{name}")
        self.docker("image", "inspect", name)  # skopeo succeeds even where the engine refuses the image
        return name


@contextmanager
def run_dockerd():
    require_root()
    with _short_directory() as home:
        address = str(home / "docker.sock")
        # A containerd namespace and a key of its own keep it apart from any other engine on the machine.
        (home / "daemon.json").write_text(json.dumps({"deprecated-key-path": str(home / "key.json")}))
        command = [
            *("dockerd", "--config-file", home / "daemon.json", "--host", f"unix://{address}"),
            *("--data-root", home / "data", "--exec-root", home / "exec", "--pidfile", home / "pid"),
            *("--containerd-namespace", home.name.replace("_", "0")),
            *("--iptables=false", "--ip6tables=false", "--bridge=none", "--ip-forward=false"),
        ]
        with _serving(command, address, home / "log"):
            engine = Engine(f"unix://{address}")
            engine.docker("version")  # the socket opens before the engine is ready
            yield engine


@contextmanager
def run_podman():
    require_root()
    with _short_directory() as home:
        address = str(home / "podman.sock")
        command = [
            *("podman", "--root", home / "data", "--runroot", home / "run", "--tmpdir", home / "tmp"),
            *("--storage-driver", "vfs", "--events-backend", "none", "--cgroup-manager", "cgroupfs"),
            *("--network-config-dir", home / "net", "system", "service", "--time", "0", f"unix://{address}"),
        ]
        with _serving(command, address, home / "log"):
            yield Engine(f"unix://{address}")
