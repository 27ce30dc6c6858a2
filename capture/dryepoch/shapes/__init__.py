"""Shapes only: run a script that was written for a GPU with no GPU, little memory and no large kernel.

Tensors stay plain CPU tensors. The large ones get addresses but never pages, and their values count as invented.
"""

from . import attention, autocast, checkpoints, choices, cuda_api, distributed, threads, values
from .report import ShapesError, remarks
from .values import is_invented

__all__ = ["ShapesError", "install", "is_invented", "remarks"]


def install() -> None:
    """Put the rest of this process into the mode. Call it once, before the script makes a tensor."""
    for part in (values, choices, attention, autocast, cuda_api, distributed, checkpoints, threads):
        part.install()
