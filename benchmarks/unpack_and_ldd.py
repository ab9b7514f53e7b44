"""The way without a scanner: unpack the image, and run its own `ldd -r` on every ELF file.

Usage: python unpack_and_ldd.py WORKERS LAYOUT EMPTY_DIRECTORY
"""

import os
import subprocess
import sys
from collections.abc import Iterator

_XARGS_SAW_FAILURES = 123  # ldd fails on every static program


def elf_files(root: str) -> Iterator[str]:
    for directory, _, names in os.walk(root):
        for path in (os.path.join(directory, name) for name in names):
            if os.path.isfile(path) and not os.path.islink(path):
                with open(path, "rb") as file:
                    if file.read(4) == b"\x7fELF":
                        yield path.removeprefix(root)


def main(workers: str, layout: str, scratch: str) -> None:
    subprocess.run(["umoci", "unpack", "--image", f"{layout}:latest", f"{scratch}/bundle"], check=True)
    root = f"{scratch}/bundle/rootfs"
    sandbox = ["bwrap", "--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--unshare-net"]
    # As the first process of its own namespace, xargs is waited for, and so its CPU time is counted.
    command = [*sandbox, "--unshare-pid", "--as-pid-1", "xargs", "-0", "-n", "20", "-P", workers, "ldd", "-r"]
    status = subprocess.run(command, input=os.fsencode("\0".join(elf_files(root)))).returncode
    sys.exit(0 if status == _XARGS_SAW_FAILURES else status)


if __name__ == "__main__":
    main(*sys.argv[1:])
