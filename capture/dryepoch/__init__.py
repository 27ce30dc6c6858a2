"""Records PyTorch training steps for the dryepoch simulator, and runs recorded graphs again.

`dryepoch capture -- python train.py` needs no change to the script. docs/capture.md describes both ways in.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dryepoch.errors import CaptureError, ExecutionError

if TYPE_CHECKING:
    from dryepoch.by_hand import capture
    from dryepoch.executor import Executor

__all__ = ["CaptureError", "ExecutionError", "Executor", "capture"]

_HOMES = {"capture": "dryepoch.by_hand", "Executor": "dryepoch.executor"}


def __getattr__(name: str) -> Any:
    # These import PyTorch, which takes seconds, and which a captured script must be the first to import.
    if name not in _HOMES:
        raise AttributeError(f"module 'dryepoch' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
