"""The settings that decide whether FP32 products and convolutions run as TF32."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def _backends() -> dict[str, Any]:
    return {"matmul": torch.backends.cuda.matmul, "conv": torch.backends.cudnn.conv, "rnn": torch.backends.cudnn.rnn}


def current() -> dict[str, str]:
    return {name: backend.fp32_precision for name, backend in _backends().items()}


@contextlib.contextmanager
def applied(wanted: dict[str, str]) -> Iterator[None]:
    # Only where they differ: once one is set in this way, PyTorch refuses to read it in the older way.
    earlier = {name: value for name, value in current().items() if value != wanted[name]}
    try:
        for name in earlier:
            _backends()[name].fp32_precision = wanted[name]
        yield
    finally:
        for name, value in earlier.items():
            _backends()[name].fp32_precision = value
