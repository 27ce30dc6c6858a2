"""torch.cuda as one H100 would answer it, so that a script and its libraries take their GPU branches.

PyTorch's own modules are told the truth, and take their CPU paths for streams, pinned memory and random states.
"""

import collections
import contextlib
import functools
import os
import sys
import types
import warnings
from typing import Any

import torch
import torch.utils._device

from .devices import without_cuda
from .patching import Function, around
from .report import ShapesError, is_from_torch, place

_H100 = types.SimpleNamespace(
    name="NVIDIA H100 80GB HBM3", major=9, minor=0, total_memory=80 << 30, multi_processor_count=132
)


class _Idle(contextlib.AbstractContextManager[Any]):
    """A stream, an event or a device guard, with nothing to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    record = synchronize = wait = wait_event = wait_stream = _nothing

    def record_event(self, event: Any = None) -> Any:
        return event or _Idle()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Any) -> float:
        return 1.0


def _answers() -> dict[str, Any]:
    rank = int(os.environ.get("LOCAL_RANK", "0"))
    actions = "init set_device set_device_index set_stream synchronize empty_cache ipc_collect set_rng_state "
    actions += "set_rng_state_all reset_peak_memory_stats reset_max_memory_allocated reset_accumulated_memory_stats "
    actions += "set_per_process_memory_fraction"
    counters = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
    return {
        **dict.fromkeys(actions.split()),
        **dict.fromkeys(counters.split(), 0),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), True),
        **dict.fromkeys(("current_device", "current_device_index"), rank),
        **dict.fromkeys(("current_stream", "default_stream", "stream", "device_index"), _Idle()),
        "current_accelerator": torch.device("cuda"),
        "device_count": max(int(os.environ.get("LOCAL_WORLD_SIZE", "1")), rank + 1),
        "get_device_capability": (_H100.major, _H100.minor),
        "get_device_name": _H100.name,
        "get_device_properties": _H100,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
        "is_current_stream_capturing": False,
        "mem_get_info": (_H100.total_memory, _H100.total_memory),
        "memory_stats": collections.defaultdict(int),
        "memory_summary": "",
    }


def _answer(answer: Any, original: Function, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs) if is_from_torch(sys._getframe(2)) else answer


def _refuse(original: Function) -> None:
    raise ShapesError(f"{place()}: this call needs a real GPU; capture the script with --mode gpu")


class _GeneratorType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(without_cuda(device))


def install() -> None:
    for name, answer in _answers().items():
        for module in (torch.cuda, torch.cuda.random, torch.cuda.memory, torch.accelerator):
            if hasattr(module, name):
                around(module, name)(functools.partial(_answer, answer))
    for name in ("Stream", "Event", "device"):
        setattr(torch.cuda, name, type(name, (_Idle,), {}))
    for name in ("Float", "Half", "BFloat16", "Double", "Long", "Int", "Byte", "Bool"):
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    for name in ("range_push", "range_pop", "mark"):
        around(torch.cuda.nvtx, name)(lambda original, *args: 0)
    around(torch.cuda, "_lazy_init")(_refuse)
    torch.Generator = _GeneratorType("Generator", (), {})
    warnings.filterwarnings("ignore", "'pin_memory' argument is set as true")

    @around(torch.utils._device.DeviceContext, "__init__")
    def _(original: Function, self: Any, device: Any) -> None:
        original(self, without_cuda(device))

    @around(torch.amp.GradScaler, "__init__")
    def _(original: Function, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        original(self, "cpu", *args, **kwargs)
