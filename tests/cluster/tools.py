"""Makes and unpacks cluster files with the real tools. enroot itself is not packaged, so its two files are
written here in the form that `enroot import` gives them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from imagelint.image.sources import open_image
from tests.support.missing_tools import require

ENROOT_OPTIONS = ("-comp", "lzo", "-noD")
QUICK_LZO = (*ENROOT_OPTIONS, "-Xalgorithm", "lzo1x_1")
QUICK = ("--mksquashfs-args", "-comp lz4")


def run(*command, status=0, cwd=None, env=None):
    """Run as a user who is not root, and has no capability."""
    user = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*user, *map(str, command)], capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {})
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli(*arguments, **options):
    return run(sys.executable, "-m", "imagelint", *arguments, **options)


def scanned(source, *arguments, status=0):
    return json.loads(cli("scan", source, "--format", "json", *arguments, status=status).stdout)["images"][0]


def squash(root, output, *options):
    subprocess.run(["mksquashfs", root, output, "-noappend", "-quiet", "-no-progress", *options], check=True)
    return Path(output)


def rc(entrypoint=(), command=(), workdir="/"):
    def quoted(words):
        return subprocess.check_output(["bash", "-c", 'printf %s "${*@Q}"', "-", *words], text=True)

    return (
        f'# maintainer someone\n\nmkdir -p "{workdir}" 2> /dev/null\n'
        f'cd "{workdir}" && unset OLDPWD || exit 1\n\n'
        "if [ -s /etc/rc.local ]; then\n    . /etc/rc.local\nfi\n\n"
        f'if [ $# -gt 0 ]; then\n    exec {quoted(entrypoint)} "$@"\n'
        f"else\n    exec {quoted(entrypoint)} {quoted(command)}\nfi\n"
    )


def as_sqsh(layout, root, output):
    with open_image(str(layout)) as image:
        texts = {
            "etc/environment": "".join(f"{name}={value}\n" for name, value in image.env.items()),
            "etc/rc": rc(image.entrypoint, image.command, image.workdir),
        }
    options = []
    for name, text in texts.items():
        (file := output.with_name(os.path.basename(name))).write_text(text)
        options += ["-p", f"{name} f 644 0 0 cat {file}"]
    return squash(root, output, "-all-root", *QUICK_LZO, *options, "-e", *texts)


def apptainer(home, *arguments):
    env = {"APPTAINER_CONFIGDIR": f"{home}/config", "APPTAINER_CACHEDIR": f"{home}/cache"}
    return run(require("apptainer"), *arguments, env=env | {"APPTAINER_TMPDIR": str(home)}, cwd=home)


def as_sif(source, output, *options):
    """`source` is a layout or a definition file."""
    source = f"oci:{source}" if source.is_dir() else source
    apptainer(output.parent, "build", "--disable-cache", *options, output, source)
    return output


def inside(sif, *command, options=()):
    """Run a command under the real Apptainer. --unsquash spares it FUSE."""
    return apptainer(sif.parent, "exec", "--unsquash", "--cleanenv", *options, sif, *command)


def unpacked(file, directory):
    offset = 0
    if file.suffix == ".sif":
        listing = apptainer(file.parent, "sif", "list", file).stdout
        offset = next(line for line in listing.split("\n") if "Squashfs" in line).split("|")[3].split("-")[0]
    subprocess.run(["unsquashfs", "-q", "-n", "-o", str(offset), "-d", directory, file], check=True)
    return directory


def essence(report):
    keys = ("rule", "severity", "message", "paths", "fingerprint")
    return [[finding[key] for key in keys] for finding in report["findings"]]
