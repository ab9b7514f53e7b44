"""Builds small images for tests, without using imagelint.

    layer = layer_tar({"usr/lib/a.so": b"...", "lib": Symlink("usr/lib"), "etc/old": WHITEOUT})
    write_layout(tmp_path / "image", [layer], env={"PATH": "/bin"}, entrypoint=["/bin/app"])

Wherever a layer is expected, a dict or a directory will do too.
"""

import gzip
import hashlib
import io
import json
import os
import posixpath
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OCI = "application/vnd.oci.image."
TAG_ANNOTATION = "org.opencontainers.image.ref.name"
CREATED = "2024-01-01T00:00:00Z"  # Podman 4 cannot list a history without times
COMPRESSORS = {"gzip": lambda data: gzip.compress(data, 1, mtime=0), "zstd": zstd.compress, None: bytes}


@dataclass(frozen=True)
class File:
    data: bytes | str = b""
    mode: int = 0o644
    uid: int = 0
    gid: int = 0


@dataclass(frozen=True)
class Directory:
    mode: int = 0o755
    uid: int = 0
    gid: int = 0


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Hardlink:
    target: str


WHITEOUT = object()  # deletes the path from lower layers
OPAQUE = object()  # a directory that hides its lower children


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def layer_tar(content, *, parents=True):
    """Make a plain tar from a directory, or from a dict of path to entry, in the dict's order.

    Bytes, text and a Path are files with mode 755. With `parents`, missing parent directories are listed.
    """
    if isinstance(content, bytes):
        return content
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        if isinstance(content, dict):
            listed = set()
            for path, entry in content.items():
                path = path.strip("/")
                for parent in reversed(Path(path).parents[:-1]) if parents else ():
                    if str(parent) not in listed:
                        _add(tar, str(parent), Directory())
                        listed.add(str(parent))
                _add(tar, path, entry)
                listed.add(path)
        else:
            for child in sorted(Path(content).iterdir()):
                tar.add(child, child.name, filter=lambda m: m.replace(uid=0, gid=0, mtime=0, deep=False))
    return buffer.getvalue()


def _add(tar, path, entry):
    if entry is WHITEOUT:
        directory, name = posixpath.split(path)
        return _add(tar, posixpath.join(directory, f".wh.{name}"), File())
    if entry is OPAQUE:
        _add(tar, path, Directory())
        return _add(tar, f"{path}/.wh..wh..opq", File())
    if isinstance(entry, Path):
        entry = entry.read_bytes()
    if isinstance(entry, bytes | str):
        entry = File(entry, 0o755)
    member, data = tarfile.TarInfo(path), b""
    if isinstance(entry, Symlink | Hardlink):
        member.type = tarfile.SYMTYPE if isinstance(entry, Symlink) else tarfile.LNKTYPE
        member.linkname, member.mode = entry.target, 0o777 if isinstance(entry, Symlink) else 0o755
    else:
        member.mode, member.uid, member.gid = entry.mode, entry.uid, entry.gid
        if isinstance(entry, Directory):
            member.type = tarfile.DIRTYPE
        else:
            data = entry.data.encode() if isinstance(entry.data, str) else entry.data
            member.size = len(data)
    return tar.addfile(member, io.BytesIO(data))


def make_config(
    tars,
    *,
    env=None,
    entrypoint=None,
    cmd=None,
    workdir=None,
    user=None,
    history=None,
    platform="linux/amd64",
):
    """`history` has one created_by line for each layer."""
    lines = history or [f"layer {n + 1}" for n in range(len(tars))]
    settings = {
        "Env": [f"{key}={value}" for key, value in (env or {}).items()],
        "Entrypoint": entrypoint,
        "Cmd": cmd,
        "WorkingDir": workdir,
        "User": user,
    }
    return {
        **dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False)),
        "config": {key: value for key, value in settings.items() if value},
        "rootfs": {"type": "layers", "diff_ids": [sha256(tar) for tar in tars]},
        "created": CREATED,
        "history": [{"created": CREATED, "created_by": line} for line in lines],
    }


def blob_file(layout, digest):
    return Path(layout, "blobs", *digest.split(":"))


def put_blob(layout, content, media_type):
    """Store bytes or a JSON document, and return its descriptor."""
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    file = blob_file(layout, sha256(data))
    if not file.exists():  # it may be a hard link into another layout
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return {"mediaType": media_type, "digest": sha256(data), "size": len(data)}


def _put_layer(layout, tar, compression):
    suffix = f"+{compression}" if compression else ""
    return put_blob(layout, COMPRESSORS[compression](tar), f"{OCI}layer.v1.tar{suffix}")


def _put_manifest(layout, config, layers):
    kind = f"{OCI}manifest.v1+json"
    stored = put_blob(layout, config, f"{OCI}config.v1+json")
    return put_blob(layout, {"schemaVersion": 2, "mediaType": kind, "config": stored, "layers": layers}, kind)


def put_image(layout, layers, *, compression="gzip", **settings):
    """Store an image's blobs, and return its manifest's descriptor. `settings` go to `make_config`."""
    tars = [layer_tar(layer) for layer in layers]
    stored = [_put_layer(layout, tar, compression) for tar in tars]
    return _put_manifest(layout, make_config(tars, **settings), stored)


def tagged(descriptor, tag):
    return {**descriptor, "annotations": {TAG_ANNOTATION: tag}} if tag else descriptor


def write_index(layout, descriptors):
    Path(layout, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    Path(layout, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": descriptors}))
    return Path(layout)


def write_layout(path, layers, *, tag="latest", **settings):
    """Write an OCI layout. `settings` go to `put_image`."""
    return write_index(path, [tagged(put_image(path, layers, **settings), tag)])


def write_oci_archive(path, layers, **settings):
    with tempfile.TemporaryDirectory() as layout:
        Path(path).write_bytes(layer_tar(write_layout(layout, layers, **settings)))
    return Path(path)


def write_docker_archive(path, layers, *, name="test:latest", compression=None, **settings):
    """Write what `docker save` wrote before version 25. A repeated layer is a symlink, as it was there."""
    tars = [layer_tar(layer) for layer in layers]
    config = json.dumps(make_config(tars, **settings)).encode()
    names = [f"{sha256(b'%d' % position)[7:]}/layer.tar" for position in range(len(tars))]
    files = {}
    for member, tar in zip(names, tars, strict=True):
        first = names[tars.index(tar)]
        files[member] = COMPRESSORS[compression](tar) if first == member else Symlink(f"../{first}")
    config_name = f"{sha256(config)[7:]}.json"
    files[config_name] = config
    files["manifest.json"] = json.dumps(
        [{"Config": config_name, "RepoTags": name and [name], "Layers": names}]
    )
    Path(path).write_bytes(layer_tar(files))
    return Path(path)


def read_layout(layout):
    """Return the index entry, manifest and configuration of a layout's first image."""
    entry = json.loads(Path(layout, "index.json").read_text())["manifests"][0]
    manifest = json.loads(blob_file(layout, entry["digest"]).read_text())
    return entry, manifest, json.loads(blob_file(layout, manifest["config"]["digest"]).read_text())


def add_layer(base, path, layer, *, env=None, entrypoint=None, created_by="added layer", compression="gzip"):
    """Write a layout at `path`: the layout `base` and one more layer. In `env`, None removes a variable."""
    entry, manifest, config = read_layout(base)
    for stored in manifest["layers"]:
        source, link = blob_file(base, stored["digest"]), blob_file(path, stored["digest"])
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            same_disk = source.stat().st_dev == link.parent.stat().st_dev
            (os.link if same_disk else os.symlink)(source.resolve(), link)
    tar = layer_tar(layer)
    config["rootfs"]["diff_ids"].append(sha256(tar))
    config.setdefault("history", []).append({"created": CREATED, "created_by": created_by})
    settings = config.setdefault("config", {})
    merged = dict(item.split("=", 1) for item in settings.get("Env") or ()) | (env or {})
    settings["Env"] = [f"{key}={value}" for key, value in merged.items() if value is not None]
    if entrypoint is not None:
        settings["Entrypoint"] = entrypoint
    added = _put_manifest(path, config, [*manifest["layers"], _put_layer(path, tar, compression)])
    return write_index(path, [tagged(added, entry.get("annotations", {}).get(TAG_ANNOTATION))])
