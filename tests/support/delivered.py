"""Looks at images as a real engine sees them."""

import hashlib
import io
import json
import subprocess
import tarfile

from tests.support.servers import DOCKER

TOMBSTONE = "/.removed-by-imagelint"
BUILDERS = {"classic": "0", "buildkit": "1"}


def start(engine, name, *command, **options):
    return engine.docker("run", "--rm", "--network", "none", name, *command, **options)


def build(engine, context, name, builder, *options):
    env = {"DOCKER_BUILDKIT": BUILDERS[builder]}
    engine.docker("build", "--network", "none", "-t", name, *options, context, env=env)
    return name


def details(engine, name):
    return json.loads(engine.docker("image", "inspect", name).stdout)[0]


def layers(engine, name):
    return details(engine, name)["RootFS"]["Layers"]


def files(engine, name):
    """Map each path to its kind, mode, owner, and target or content. A tombstone counts as absent."""
    container = engine.docker("create", "--network", "none", name, "unused").stdout.strip()
    try:
        data = subprocess.check_output([DOCKER, "-H", engine.url, "export", container])
    finally:
        engine.docker("rm", container)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {
            f"/{member.name}": (
                *(member.type, member.mode & 0o7777, member.uid, member.gid),
                hashlib.sha256(tar.extractfile(member).read()).hexdigest()
                if member.isreg()
                else member.linkname,
                {key: value for key, value in member.pax_headers.items() if "xattr" in key},
            )
            for member in tar
            if member.linkname != TOMBSTONE
        }
