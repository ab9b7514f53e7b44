"""The main loop of a worker process. Its parent is imagelint.index.executor."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
import time
import traceback
from functools import partial


def _follow_parent(parent: int) -> None:
    """A job that is waiting or analysing writes nothing, so it would not notice a killed parent."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    gc.set_threshold(100_000)  # an index is many objects and no garbage
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # stray output must not reach the parent's pipe

    def reply(kind: str, value: object) -> None:
        try:
            replies.write(pickle.dumps((kind, value)))
            replies.flush()
        except OSError:
            os._exit(1)  # the parent is gone

    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        try:
            job = pickle.loads(request)
        except (AttributeError, ImportError):  # of a class that only the parent's main module has
            reply("declined", None)
            continue
        try:
            reply("result", job(partial(reply, "advance")))
        except Exception as error:
            error.add_note(traceback.format_exc())
            reply("error", error)
