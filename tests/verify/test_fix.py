"""`fix --verify` delivers only what the real loader confirms."""

from pathlib import Path

from tests.support.images import File
from tests.support.runnable import (
    SYSTEM,
    fixed,
    imagelint,
    inventory,
    library,
    old_and_new,
    program,
    write_image,
)

MINIATURE = Path(__file__).parents[2] / "sample_images/nemo-mini.tar"


def outcomes(report):
    return [
        (repair["finding"]["verification"]["verdict"], repair["verification"]["verdict"])
        for repair in report["repaired"]
    ]


def test_a_repair_of_a_program_that_needs_the_driver_is_confirmed(docker, tmp_path):
    app = program(
        needed=["libcuda.so.1", "libnvoptix.so.1", "libx.so.1"],
        calls=["libx.so.1:f@X_2"],
        reads=["cuInit", "optixQueryFunctionTable"],
        runpath="/opt/old/lib",
    )
    image, before = write_image(tmp_path / "image", old_and_new() | {"/usr/bin/app": app}), inventory(docker)
    report = fixed(image, "--verify", "--to", f"oci-dir:{tmp_path}/out")
    assert outcomes(report) == [("confirmed", "confirmed")]
    assert (tmp_path / "out/index.json").exists() and inventory(docker) == before


def test_a_repair_by_a_variable_is_replayed_with_the_new_value(docker, tmp_path):
    files = old_and_new() | {"/usr/bin/app": program(needed=["libx.so.1"], calls=["libx.so.1:g@X_1"])}
    files[f"{SYSTEM}/libx.so.1"] = library("libx.so.1", defines=["f@@X_1", "g@@X_1"])
    report = fixed(write_image(tmp_path, files, env={"LD_LIBRARY_PATH": "/opt/old/lib"}), "--verify")
    assert report["repaired"][0]["finding"]["witness"]["env"]["LD_BIND_NOW"] == "1"
    assert any(line.startswith("ENV LD_LIBRARY_PATH") for line in report["dockerfile"])
    assert outcomes(report) == [("confirmed", "confirmed")]


def test_a_refuted_repair_is_not_written(docker, tmp_path):
    files = old_and_new()
    files[f"{SYSTEM}/libx.so.1"] = File(files[f"{SYSTEM}/libx.so.1"].read_bytes(), 0o600)
    image, before = write_image(tmp_path / "image", files, user="1000"), inventory(docker)
    outputs = (
        "--to",
        "docker:verify-refuted:1",
        "--to",
        f"oci-dir:{tmp_path}/out",
        "--context",
        tmp_path / "c",
    )
    text = " ".join(imagelint("fix", image, "--verify", *outputs, status=1).stdout.split())
    assert "real loader on the repair, refuted: /usr/bin/app: error while loading shared libraries" in text
    assert "nothing was written" in text and "RUN " not in text
    assert list(tmp_path.iterdir()) == [image] and inventory(docker) == before


def test_a_repair_that_cannot_be_replayed_is_not_written(docker, tmp_path):
    done = imagelint("fix", MINIATURE, "--verify", "--to", f"oci-dir:{tmp_path}/out", status=2)
    assert "could not be verified" in done.stderr and "exit status 126" in done.stdout
    assert not list(tmp_path.iterdir())
