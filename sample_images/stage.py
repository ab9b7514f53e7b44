"""An image under construction: a root directory, and the OCI layout that grows beside it."""

import hashlib
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sample_images.layers import Layer, snapshot, write_layer

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MEDIA_TYPE = "application/vnd.oci.image"

Json = dict[str, Any]


def run(*command: str | Path) -> None:
    """Run a tool of the host. Its output goes to standard error, with the other progress."""
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=2)


def read_manifest(layout: Path) -> Json:
    """Return the only manifest of an OCI layout."""
    return _read_blob(layout, json.loads((layout / "index.json").read_bytes())["manifests"][0])


def blob_name(descriptor: Json) -> str:
    """Return the path of a blob inside its layout."""
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _read_blob(layout: Path, descriptor: Json) -> Json:
    return dict(json.loads((layout / blob_name(descriptor)).read_bytes()))


class Stage:
    """What a recipe works on. `timestamp` replaces the clock, for a reproducible image."""

    def __init__(self, directory: Path, timestamp: int | None = None) -> None:
        self.root = directory / "root"
        self.layout = directory / "oci"
        self.scratch = directory / "scratch"
        self._blobs = self.layout / "blobs/sha256"
        for path in (self.root, self.scratch, self._blobs):
            path.mkdir(parents=True)
        self._timestamp = timestamp
        self._layers: list[Json] = []
        self.config: Json = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [f"PATH={_SYSTEM_PATH}"]},
            "rootfs": {"type": "layers", "diff_ids": []},
            "history": [],
        }

    def inherit(self, base: Path) -> None:
        """Start from a built image, like FROM."""
        manifest = read_manifest(base / "oci")
        self.config = _read_blob(base / "oci", manifest["config"])
        self._layers = manifest["layers"]
        for layer in self._layers:
            os.link(base / "oci" / blob_name(layer), self.layout / blob_name(layer))
        # Files are copied, not linked: a write in one root must never reach another.
        run("cp", "--archive", "--reflink=auto", "--no-target-directory", base / "root", self.root)

    @contextmanager
    def layer(self, created_by: str) -> Iterator[None]:
        """Make one layer of whatever the block changes in the root."""
        before = snapshot(self.root)
        yield
        self.append(write_layer(self.root, before, self._blobs, self._timestamp), created_by)

    def append(self, layer: Layer, created_by: str) -> None:
        """Add a layer whose blob is in the layout."""
        media_type = f"{_MEDIA_TYPE}.layer.v1.tar+gzip"
        self._layers.append({"mediaType": media_type, "digest": layer.digest, "size": layer.size})
        self.config["rootfs"]["diff_ids"].append(layer.diff_id)
        self._record(created_by)

    def env(self, **variables: str) -> None:
        merged = dict(entry.split("=", 1) for entry in self.config["config"]["Env"]) | variables
        self.config["config"]["Env"] = [f"{name}={value}" for name, value in merged.items()]
        line = " ".join(f"{name}={value}" for name, value in variables.items())
        self._record(f"ENV {line}", empty_layer=True)

    def prepend_path(self, directory: str) -> None:
        path = next(entry for entry in self.config["config"]["Env"] if entry.startswith("PATH="))
        self.env(PATH=f"{directory}:{path.removeprefix('PATH=')}")

    def cmd(self, *command: str) -> None:
        self.config["config"]["Cmd"] = command
        self._record(f"CMD {json.dumps(command)}", empty_layer=True)

    def entrypoint(self, *command: str) -> None:
        self.config["config"]["Entrypoint"] = command
        self._record(f"ENTRYPOINT {json.dumps(command)}", empty_layer=True)

    def path(self, inside: str) -> Path:
        """Return where a path of the image lies on the host, and create its parent."""
        path = self.root / inside.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, inside: str, text: str, mode: int = 0o644) -> None:
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def link(self, inside: str, target: str) -> None:
        self.path(inside).symlink_to(target)

    def shell(self, script: str) -> None:
        """Run a command inside the image, with its environment and no network."""
        sandbox = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--unshare-net")
        env = ("/usr/bin/env", "-i", "HOME=/root", *self.config["config"]["Env"])
        run("bwrap", "--bind", self.root, "/", *sandbox, "--chdir", "/", *env, "sh", "-ec", script)

    def finish(self, annotations: dict[str, str]) -> None:
        """Write the config, the manifest and the index."""
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_MEDIA_TYPE}.manifest.v1+json",
            "config": self._store("config", self.config),
            "layers": self._layers,
        }
        entry = self._store("manifest", manifest) | {"annotations": annotations}
        index = {
            "schemaVersion": 2,
            "mediaType": f"{_MEDIA_TYPE}.index.v1+json",
            "manifests": [entry],
        }
        (self.layout / "index.json").write_text(json.dumps(index))
        (self.layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))

    def _record(self, created_by: str, **flags: bool) -> None:
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._timestamp))
        self.config["created"] = created
        self.config["history"].append({"created": created, "created_by": created_by, **flags})

    def _store(self, kind: str, document: Json) -> Json:
        data = json.dumps(document).encode()
        digest = hashlib.sha256(data).hexdigest()
        (self._blobs / digest).write_bytes(data)
        media_type = f"{_MEDIA_TYPE}.{kind}.v1+json"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}
