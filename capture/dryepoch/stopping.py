"""Ends a script in the middle of its training."""

import atexit
import contextlib
import gc
import io
import os
import signal
import threading
from typing import NoReturn

import torch

# Exit handlers, and other ranks, get this long.
GRACE_SECONDS = 60


def stop(meets_ranks: bool) -> NoReturn:
    """No exception is raised: a `finally` or a bare `except` would save the barely trained model over a good one."""
    _flush_files()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(GRACE_SECONDS)
    # The first rank to leave may take the job's store with it, or be the only one that the command waits for.
    if meets_ranks:
        with contextlib.suppress(RuntimeError):
            torch.distributed.barrier()
    atexit._run_exitfuncs()
    _flush_files()
    os._exit(0)


def _flush_files() -> None:
    for found in gc.get_objects():
        if issubclass(type(found), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                found.flush()
