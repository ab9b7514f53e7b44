"""Small images that really run: a real loader and libc, with files from `compile` on top."""

import functools
import json
import sys
from pathlib import Path

from sample_images.build import ensure
from tests.support import compile, images
from tests.support.images import Directory, Symlink
from tests.support.servers import run

SYSTEM = "/usr/lib/x86_64-linux-gnu"
PATH = "/usr/local/bin:/usr/bin"


def imagelint(*arguments, status=0, **options):
    """Run the installed command, and check its exit status."""
    done = run(Path(sys.executable).with_name("imagelint"), *arguments, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "a bug in imagelint" not in done.stderr, done.stderr
    return done


def scanned(source, *arguments, status=0, **options):
    done = imagelint("scan", source, "--format", "json", *arguments, status=status, **options)
    return json.loads(done.stdout)["images"][0]


def fixed(source, *arguments, status=0, **options):
    return json.loads(
        imagelint("fix", source, "--format", "json", *arguments, status=status, **options).stdout
    )


@functools.cache
def base(libc="glibc-2.41", shell=False):
    """Return a layer with the loader of a sample image, and perhaps busybox."""
    root = ensure(libc) / "root"
    files = {"/usr": Directory(), "/lib": Symlink("usr/lib"), "/bin": Symlink("usr/bin"), "/etc": Directory()}
    if libc == "musl":
        files["/usr/lib/ld-musl-x86_64.so.1"] = root / "usr/lib/x86_64-linux-musl/libc.so"
    else:
        files["/lib64/ld-linux-x86-64.so.2"] = Symlink(f"{SYSTEM}/ld-linux-x86-64.so.2")
        for name in ("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2"):
            files[f"{SYSTEM}/{name}"] = root / SYSTEM[1:] / name
    if shell:
        files["/usr/bin/busybox"] = ensure("musl") / "root/usr/bin/busybox"
        files |= {f"/usr/bin/{name}": Symlink("busybox") for name in ("sh", "rm", "ln", "mkdir", "env")}
        files["/usr/bin/ldconfig"] = ensure("hpc") / "root/usr/sbin/ldconfig"
    return images.layer_tar(files)


def library(soname, **description):
    return compile.library(compile.scratch_file(), soname, **description)


def program(**description):
    return compile.program(compile.scratch_file(), **description)


def compiled(source, *options):
    return compile.gcc(compile.scratch_file(), source, *options)


def write_image(path, files, *, libc="glibc-2.41", shell=False, env=None, user=None, more=(), **settings):
    """Write a layout of the base, `files`, and `more` layers."""
    tars = [base(libc, shell), *map(images.layer_tar, (files, *more))]
    config = images.make_config(tars, env={"PATH": PATH} | (env or {}), **settings)
    config["config"] |= {"User": user} if user else {}
    layers = [images.put_blob(path, tar, f"{images.OCI}layer.v1.tar") for tar in tars]
    kind = f"{images.OCI}manifest.v1+json"
    stored = images.put_blob(path, config, f"{images.OCI}config.v1+json")
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": stored, "layers": layers}
    return images.write_index(path, [images.tagged(images.put_blob(path, manifest, kind), "latest")])


def old_and_new(directory="/opt/old/lib"):
    """Return files in which /usr/bin/app fails, because its RUNPATH leads to an old copy of a library."""
    return {
        "/usr/bin/app": program(needed=["libx.so.1"], calls=["libx.so.1:f@X_2"], runpath=directory),
        f"{directory}/libx.so.1": library("libx.so.1", defines=["f@@X_1"]),
        f"{SYSTEM}/libx.so.1": library("libx.so.1", defines=["f@X_1", "f@@X_2"]),
    }


def inventory(engine):
    """Return all that an engine holds."""
    listings = (("images", "-a", "--no-trunc", "--format", "{{.ID}} {{.Repository}}:{{.Tag}}"), ("ps", "-aq"))
    return [sorted(engine.docker(*words).stdout.split("\n")) for words in (*listings, ("volume", "ls", "-q"))]
