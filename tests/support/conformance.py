"""The one check that every source, and every image written, must pass."""

import gzip
import json
import pickle

from tests.support.images import sha256, zstd


def read_all(reader):
    return b"".join(iter(lambda: reader.read(50_000), b""))


def stored_bytes(layer):
    """Read a layer as a worker would, from a pickled copy."""
    with pickle.loads(pickle.dumps(layer.content)).open() as reader:
        return read_all(reader)


def check_image(image, tars, *, env=None, history=None):
    """Assert that `image` is valid and holds exactly these plain tars."""
    diff_ids = [sha256(tar) for tar in tars]
    assert [layer.diff_id for layer in image.layers] == diff_ids
    if image.export:
        wanted = {layer.digest for layer in image.layers}
        assert {sha256(read_all(reader)) for reader in image.export(wanted)} >= wanted
    for layer, tar in zip(image.layers, tars, strict=True):
        stored = stored_bytes(layer)
        assert layer.digest in (None, sha256(stored))
        assert layer.size in (None, len(stored))
        inflate = {"gzip": gzip.decompress, "zstd": zstd.decompress, ".tar": bytes}[layer.media_type[-4:]]
        assert inflate(stored) == tar

    config = json.loads(image.read_config())
    assert config["rootfs"]["diff_ids"] == diff_ids
    steps = [step.get("created_by", "") for step in config["history"] if not step.get("empty_layer")]
    assert steps == [layer.created_by for layer in image.layers]
    assert dict(item.split("=", 1) for item in config["config"].get("Env") or ()) == image.env
    assert history in (None, steps)
    assert env in (None, image.env)
    if image.manifest:
        assert image.manifest["config"]["digest"] == sha256(image.read_config())
        assert [entry["digest"] for entry in image.manifest["layers"]] == [
            layer.digest for layer in image.layers
        ]
        kinds = [entry["mediaType"] for entry in (image.manifest["config"], *image.manifest["layers"])]
        assert len({kind.split(".")[1] for kind in kinds}) == 1, "Docker's and OCI's types are mixed"
