"""The least that a scanner must do: hash and inflate each gzip layer. Prints the inflated size.

Usage: python floor.py WORKERS BLOB...
"""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from isal import igzip_lib

_CHUNK = 256 << 10  # stays in the processor's cache


def inflate(path: str) -> int:
    digest = hashlib.sha256()
    gzip = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    size = 0
    with open(path, "rb", buffering=0) as file:
        while stored := file.read(_CHUNK):
            digest.update(stored)
            while not gzip.eof and (plain := gzip.decompress(stored, _CHUNK)):
                size += len(plain)
                stored = b""
    if not gzip.eof or digest.hexdigest() != os.path.basename(path):
        sys.exit(f"{path} is damaged")
    return size


if __name__ == "__main__":
    # Threads will do, since reading, hashing and inflating all release the GIL.
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        print(sum(pool.map(inflate, sorted(sys.argv[2:], key=os.path.getsize, reverse=True))))
