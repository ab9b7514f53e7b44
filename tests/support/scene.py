"""A small image around a real C library, for the real loader and imagelint to judge side by side."""

import os
import shutil
import subprocess
from pathlib import Path

import imagelint
from sample_images.build import ensure
from tests.support import compile, images
from tests.support.real_loader import replay, same_error

SYSTEM = "/usr/lib/x86_64-linux-gnu"
SITE = "/usr/lib/python3.11/site-packages"
TAG = ".cpython-311-x86_64-linux-gnu.so"
PYTHON = "/usr/bin/python3"


class Scene:
    def __init__(self, directory, base="hpc"):
        self.directory = Path(directory)
        self.root = self.directory / "root"
        self.env = {"PATH": "/usr/local/bin:/usr/bin"}
        self.config = {}
        self.options = {}
        self._first_layer = None
        self._deleted = []
        for name in ("ld-linux-x86-64.so.2", "libc.so.6"):
            self.copy(ensure(base) / f"root{SYSTEM}/{name}", f"{SYSTEM}/{name}")
        self.link("/lib", "usr/lib")
        self.link("/lib64/ld-linux-x86-64.so.2", f"{SYSTEM}/ld-linux-x86-64.so.2")
        self.write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
        self.write("/etc/ld.so.conf.d/x86_64-linux-gnu.conf", f"{SYSTEM}\n")
        self.program("/usr/bin/true")
        self.ldconfig()

    def at(self, path):
        place = self.root / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def write(self, path, text="", mode=0o644):
        self.at(path).unlink(missing_ok=True)
        self.at(path).write_bytes(text.encode() if isinstance(text, str) else text)
        self.at(path).chmod(mode)

    def copy(self, source, path):
        shutil.copy(source, self.at(path))

    def link(self, path, target):
        self.at(path).unlink(missing_ok=True)
        self.at(path).symlink_to(target)

    def library(self, path, text="", **description):
        """A name such as libx.so.1.2 gets the soname libx.so.1 and its link. `text` lands among its bytes."""
        stem, so, numbers = os.path.basename(path).partition(".so.")
        soname = description.pop("soname", f"{stem}{so}{numbers.partition('.')[0]}")
        compile.library(self.at(path), soname, **description)
        with self.at(path).open("ab") as file:
            file.write(text.encode())
        if soname and soname != os.path.basename(path):
            self.link(f"{os.path.dirname(path)}/{soname}", os.path.basename(path))
        return path

    def program(self, path, **description):
        compile.program(self.at(path), **description)
        return path

    def python(self, prefix="/usr", **description):
        """An interpreter that has the usual layout and symbols, but runs nothing."""
        self.program(f"{prefix}/bin/python3.11", defines=["PyModule_Create2", "PyLong_AsLong"], **description)
        self.link(f"{prefix}/bin/python3", "python3.11")
        self.write(f"{prefix}/lib/python3.11/os.py")

    def module(self, name, site=SITE, tag=TAG, defines=(), calls=(), **description):
        if not self.at(PYTHON).is_symlink():
            self.python()
        *packages, last = name.split(".")
        for depth in range(1, len(packages) + 1):
            self.at("/".join([site, *packages[:depth], "__init__.py"])).touch()
        path = "/".join([site, *packages, last + tag])
        calls = [*calls, "PyModule_Create2"]
        return self.library(
            path, soname=None, defines=[f"PyInit_{last}", *defines], calls=calls, **description
        )

    def distribution(self, name, files=(), requires=(), site=SITE):
        directory = f"{site}/{name.replace('-', '_')}-1.0.dist-info"
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {item}" for item in requires)]
        self.write(f"{directory}/METADATA", "\n".join(lines) + "\n")
        self.write(f"{directory}/RECORD", "".join(f"{file},sha256={name},1\r\n" for file in files))

    def deb(self, name, files, depends=""):
        status = self.at("/var/lib/dpkg/status")
        with status.open("a") as file:
            file.write(f"Package: {name}\nStatus: install ok installed\nVersion: 1\nDepends: {depends}\n\n")
        self.write(f"/var/lib/dpkg/info/{name}.list", "".join(f"{path}\n" for path in files))

    def list_directory(self, conf, directory):
        self.write(f"/etc/ld.so.conf.d/{conf}.conf", f"{directory}\n")
        self.ldconfig()

    def ldconfig(self):
        subprocess.run(["/sbin/ldconfig", "-r", self.root], check=True, capture_output=True)

    def delete_in_next_layer(self, path):
        """Call this last: it ends the first layer."""
        self._first_layer = self._first_layer or images.layer_tar(self.root)
        self._deleted.append(path.lstrip("/"))
        shutil.rmtree(self.at(path)) if self.at(path).is_dir() else self.at(path).unlink()

    def image(self):
        layers = (
            [self._first_layer, dict.fromkeys(self._deleted, images.WHITEOUT)]
            if self._deleted
            else [self.root]
        )
        shutil.rmtree(self.directory / "oci", ignore_errors=True)
        return images.write_layout(
            self.directory / "oci", layers, env=self.env, compression=None, **self.config
        )

    def scan(self, **options):
        return imagelint.scan(self.image(), **self.options, **options)

    def findings(self, **options):
        return [(finding.rule, finding.severity) for finding in self.scan(**options).findings]


def unpack(layout, directory):
    """Return the root and environment of an image, as umoci sees them."""
    entry, _, config = images.read_layout(layout)
    tag = entry["annotations"][images.TAG_ANNOTATION]
    subprocess.run(
        ["umoci", "raw", "unpack", "--image", f"{layout}:{tag}", directory], check=True, capture_output=True
    )
    return Path(directory), dict(item.split("=", 1) for item in config["config"].get("Env", ()))


def real_error(root, witness, env):
    """Return what the real loader says to a witness's steps, under this environment."""
    return next(
        (step.error for step in replay(root, witness.program, env, witness.dlopen) if step.error), None
    )


def is_confirmed(root, witness, env):
    return same_error(witness.error, real_error(root, witness, env | witness.env))
