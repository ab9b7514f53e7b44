"""Runs one process in a container that can reach nothing, and removes the container."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from imagelint.image.directory import DirectoryFiles
from imagelint.image.engine import Engine
from imagelint.rootfs.tree import split
from imagelint.text import decode
from imagelint.verify import probe
from imagelint.verify.copies import END, loader_files, made_files
from imagelint.verify.images import LABEL

SECONDS = 60
_MEMORY = 4 << 30
_PROCESSES = 1024  # OpenBLAS starts a thread for each core as it loads
_FILE_SIZE = 64 << 20
_MOST_OUTPUT = 1 << 20


@dataclass(frozen=True)
class Job:
    program: str
    env: Mapping[str, str]
    cwd: str
    user: str
    probe: bytes
    edits: bytes  # a tar to unpack over the image, or nothing
    files: Mapping[str, bytes | str]  # what a runtime would add, by real path: content, or a link's target
    directory_mounts: Sequence[tuple[str, str]]  # each host path, with its place
    file_mounts: Sequence[tuple[str, str]]


class Exit(NamedTuple):
    status: int | None  # None if the process never ran, or was stopped
    output: str  # untrusted: the process's standard error, or what the engine said of it


def run(engine: Engine, image: str, job: Job) -> Exit:
    import docker.errors

    # The name is known beforehand, so that an interrupted creation can be undone too.
    name = f"imagelint-verify-{secrets.token_hex(8)}"
    with engine.connect(timeout=10 * SECONDS) as api:
        try:
            api.create_container_from_config(_settings(engine, image, job), name)
            _copy_in(api, name, job)
            api.start(name)
            return _wait(api, name)
        except docker.errors.APIError as error:
            return Exit(None, str(error.explanation or error))
        finally:
            with suppress(docker.errors.NotFound):
                api.remove_container(name, v=True, force=True)


def _settings(engine: Engine, image: str, job: Job) -> dict[str, Any]:
    # Keeps the NVIDIA runtime, where it is the default, from handing over the GPUs and the real driver.
    env = {**job.env, "NVIDIA_VISIBLE_DEVICES": "void"}
    places = [probe.DIRECTORY, *(place for _, place in job.directory_mounts)]
    limits = {"core": 0, "fsize": _FILE_SIZE}
    if engine.kind == "podman":  # else it asks for more of these than a confined host may grant
        limits |= {"nofile": 4096, "nproc": 4096}
    return {
        "Image": image,
        "Entrypoint": [job.program],
        "Cmd": [],
        "Env": [f"{key}={value}" for key, value in env.items()],
        "WorkingDir": job.cwd,
        "User": job.user,
        "Labels": {LABEL: ""},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "NetworkMode": "none",
            "CapDrop": ["ALL"],
            "CapAdd": ["DAC_OVERRIDE"],  # root reads the files of other users, as in any container
            "SecurityOpt": ["no-new-privileges"],  # also keeps a setuid program from ignoring the probe
            # An engine copies nothing into a read-only root.
            "ReadonlyRootfs": not (job.edits or job.files or job.file_mounts),
            "Mounts": [
                {"Type": "volume", "Target": place, "VolumeOptions": {"NoCopy": True}} for place in places
            ],
            "Memory": _MEMORY,
            "PidsLimit": _PROCESSES,
            "Ulimits": [{"Name": name, "Soft": limit, "Hard": limit} for name, limit in limits.items()],
            "Init": False,
            "LogConfig": {"Type": "json-file", "Config": {"max-size": str(_MOST_OUTPUT)}},
        },
    }


def _copy_in(api: Any, name: str, job: Job) -> None:
    api.put_archive(name, probe.DIRECTORY, made_files({split(probe.PATH)[1]: job.probe}) + END)
    if job.edits:
        api.put_archive(name, "/", job.edits)
    for host, place in job.directory_mounts:
        api.put_archive(name, place, chain(loader_files(DirectoryFiles(host, place), place), [END]))
    for host, place in job.file_mounts:
        api.put_archive(name, "/", chain(loader_files(DirectoryFiles(host, place)), [END]))
    if job.files:
        api.put_archive(name, "/", made_files(job.files) + END)


def _wait(api: Any, name: str) -> Exit:
    deadline = time.monotonic() + SECONDS
    while (state := api.inspect_container(name)["State"])["Running"]:
        if time.monotonic() > deadline:
            return Exit(None, f"it did not finish within {SECONDS} seconds")
        time.sleep(0.02)
    if state.get("OOMKilled"):
        return Exit(None, f"it needed more than {_MEMORY >> 30} GiB of memory")
    return Exit(api.wait(name)["StatusCode"], decode(api.logs(name, stdout=False)[-_MOST_OUTPUT:]))
