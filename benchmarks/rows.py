"""The sections of the benchmark: which commands run on what."""

import os
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import IMAGELINT, Bench, Command, ImageSize, Row
from benchmarks.images import SAMPLE, SCALED, NoRoom, layout_of, need_room
from benchmarks.layouts import layer_blobs
from benchmarks.relay import Relay, relay_to
from imagelint.image.cluster.squashfs import SETTLED_SECONDS
from sample_images.recipes.nemo import OFI_PLUGIN
from tests.support.servers import Engine, run, run_dockerd, run_registry, skopeo

PEERS = {"trivy": "trivy", "syft": "syft", "ldd": "umoci"}  # each with the program that it needs
COLD, CACHED, CHANGED = "imagelint, cold", "imagelint, cached", "imagelint, cached, one new layer"
FLOOR, TRIVY = "floor", "trivy, cold"

_HERE = Path(__file__).parent
_WORTH_COPYING = 1e9  # stored bytes; preparing a copy of a larger image takes minutes
_TRIVY_OFFLINE = (
    "--skip-db-update --skip-java-db-update --skip-version-check --disable-telemetry --offline-scan"
)
_IMAGE_NAME = "benchmark:latest"


def _warmed(bench: Bench, name: str) -> Path:
    """Return an image's layout once it is in the page cache, so that no tool pays for reading it first."""
    layout = layout_of(name, bench.directory)
    for blob in layer_blobs(layout):
        with blob.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 20)
    return layout


def _stored_size(layout: Path) -> int:
    return sum(blob.stat().st_size for blob in layer_blobs(layout))


def scans(bench: Bench, name: str, peers: Collection[str]) -> None:
    def row(what: str) -> Row:
        return Row("Scans", name, what)

    try:
        layout = _warmed(bench, name)
    except NoRoom as refusal:
        bench.record(row(COLD), str(refusal))
        return
    blobs = layer_blobs(layout)
    floor: Command = [sys.executable, _HERE / "floor.py", str(bench.jobs), *blobs]
    # Otherwise glibc returns each chunk's memory to the kernel, and the floor looks higher than it is.
    bench.time(row(FLOOR), floor, env={"MALLOC_TOP_PAD_": str(16 << 20)})
    size = bench.sizes[name] = ImageSize(len(blobs), _stored_size(layout), int(bench.output))
    scan: Command = [IMAGELINT, "scan", SAMPLE if name == "sample" else layout]
    bench.time(row(COLD), scan, cache_as=name)
    bench.time(row(CACHED), scan, cache_from=name)
    if name == "ml":
        changed = layout_of("ml-changed", bench.directory)
        bench.time(row(CHANGED), [IMAGELINT, "scan", changed], cache_from=name)

    def can_run(peer: str, what: str, gigabytes: float = 0) -> bool:
        if peer not in peers:
            return False
        try:
            need_room(bench.directory, gigabytes)
        except NoRoom as refusal:
            bench.record(row(what), str(refusal))
            return False
        if not (found := shutil.which(PEERS[peer])):
            bench.record(row(what), f"not run: {PEERS[peer]} is not on PATH")
        return bool(found)

    if can_run("trivy", TRIVY):
        trivy: Command = [
            "trivy",
            "image",
            *_TRIVY_OFFLINE.split(),
            "--format",
            "cyclonedx",
            "--input",
            layout,
        ]
        bench.time(row(TRIVY), trivy, cache_as=f"trivy {name}")
        bench.time(row("trivy, cached"), trivy, cache_from=f"trivy {name}")
    # Both write the whole image to disk.
    if can_run("syft", "syft", size.plain / 1e9):
        bench.time(row("syft"), ["syft", "scan", f"oci-dir:{layout}"])
    if name != "sample" and can_run("ldd", "umoci unpack, ldd -r", size.plain / 1e9):  # the sample has no ldd
        script = _HERE / "unpack_and_ldd.py"
        bench.time(
            row("umoci unpack, ldd -r"), [sys.executable, script, str(bench.jobs), layout, bench.scratch]
        )


def _cold_and_cached(
    bench: Bench, row: Row, command: Command, env: dict[str, str] | None = None, relay: Relay | None = None
) -> None:
    bench.time(row._replace(what=f"{row.what}, cold"), command, cache_as="last", env=env, relay=relay)
    bench.time(row._replace(what=f"{row.what}, cached"), command, cache_from="last", env=env, relay=relay)


@contextmanager
def _engine_with(layout: Path) -> Iterator[tuple[dict[str, str], Relay]]:
    engine: Engine
    with run_dockerd() as engine, relay_to(engine.url.removeprefix("unix://")) as relay:
        engine.load(layout, _IMAGE_NAME)
        yield {"DOCKER_HOST": f"unix://{relay.address}"}, relay


def sources(bench: Bench, name: str) -> None:
    def scan(what: str, source: str, env: dict[str, str] | None = None, relay: Relay | None = None) -> None:
        _cold_and_cached(bench, Row("Sources", name, what), [IMAGELINT, "scan", source], env, relay)

    layout = _warmed(bench, name)
    root = layout.with_name("root")
    copies = bench.directory / f"copies-of-{name}"
    copies.mkdir()
    scan("directory", f"dir:{root}")
    with run_registry(copies) as registry, relay_to(("127.0.0.1", int(registry.host.split(":")[1]))) as relay:
        for blob in layer_blobs(layout):  # put where a push would, without the copy
            stored = registry.blob_file(f"sha256:{blob.name}")
            link = registry.storage / "docker/registry/v2/repositories/benchmark/_layers/sha256" / blob.name
            for directory in (stored.parent, link):
                directory.mkdir(parents=True)
            os.link(blob, stored)
            (link / "link").write_text(f"sha256:{blob.name}")
        registry.push(layout, _IMAGE_NAME)
        scan("registry", f"registry:127.0.0.1:{relay.address[1]}/{_IMAGE_NAME}", relay=relay)
    if _stored_size(layout) < _WORTH_COPYING:
        scan("OCI layout", str(layout))
        for kind in ("oci-archive", "docker-archive"):
            skopeo("copy", "-q", f"oci:{layout}", f"{kind}:{copies / kind}")
            scan(kind, f"{kind}:{copies / kind}")
        run("mksquashfs", root, copies / "image.sqsh", "-quiet", "-no-progress", "-comp", "zstd")
        time.sleep(SETTLED_SECONDS)  # a newer file is not cached
        scan(".sqsh (zstd)", str(copies / "image.sqsh"))
        with _engine_with(layout) as (env, relay):
            scan("Docker engine", f"docker:{_IMAGE_NAME}", env, relay)
    shutil.rmtree(copies)


def commands(bench: Bench, name: str) -> None:
    """Time every command on an image that has the NeMo fault."""
    layout = _warmed(bench, name)
    healthy = layout_of("ml" if name == "ml-fault" else "hpc", bench.directory)
    log = bench.directory / "job.log"
    failure = "libibverbs.so.1: version `IBVERBS_PRIVATE_34' not found (required by /lib/libefa.so.1)\n"
    log.write_text("".join(f"{n % 8}: step {n} loss 2.5 lr 0.0003\n" for n in range(1_000_000)) + failure)
    arguments: dict[str, Command] = {
        "scan": ["scan", layout],
        "scan --format html": ["scan", layout, "--format", "html"],
        "fix (plan)": ["fix", layout],
        "fix --context": ["fix", layout, "--context", bench.scratch / "context"],
        "trace": ["trace", layout, "/usr/bin/python3", "--dlopen", OFI_PLUGIN],
        "why": ["why", layout, "libibverbs.so.1"],
        "graph": ["graph", layout],
        "diff with its base": ["diff", healthy, layout],
        "triage --image": ["triage", log, "--image", layout],
    }
    is_small = _stored_size(layout) < _WORTH_COPYING
    if not is_small:  # where every cold command is one cold scan
        bench.prepare([IMAGELINT, "scan", layout], cache_as=name)
    for what, words in arguments.items():
        if is_small:
            _cold_and_cached(bench, Row("Commands", name, what), [IMAGELINT, *words])
        else:
            bench.time(Row("Commands", name, f"{what}, cached"), [IMAGELINT, *words], cache_from=name)
    if is_small:
        bench.time(Row("Commands", "none", "triage, a million lines"), [IMAGELINT, "triage", log])
        context = bench.directory / "context"
        context.mkdir(exist_ok=True)
        (context / "Dockerfile").write_text(f"FROM {_IMAGE_NAME}\nCOPY Dockerfile /app/\n")
        with _engine_with(layout) as (env, relay):
            gate: Command = [IMAGELINT, "gate", "--network", "none", context]
            _cold_and_cached(bench, Row("Commands", name, "gate"), gate, env, relay)


def scaling(bench: Bench) -> None:
    """The base is cached, so that its fixed cost hides little of the growth."""
    bench.prepare([IMAGELINT, "scan", layout_of("hpc", bench.directory)], cache_as="base")
    for name in (f"{kind}-x{scale}" for kind in SCALED for scale in (1, 10)):
        bench.time(
            Row("Scaling", name, "new layers"), [IMAGELINT, "scan", _warmed(bench, name)], cache_from="base"
        )
