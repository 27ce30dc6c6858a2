"""The function mode that keeps on the CPU what a script sends to "cuda"."""

import os
import sys
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import values
from .report import is_from_script, remark_on_read

_CPU = torch.device("cpu")
_Tensor = torch._C.TensorBase
_READERS = {_Tensor.tolist, _Tensor.numpy, torch.Tensor.__array__}
# So a script's own test of `x.device.type` takes its GPU branch. A library would go on to kernels that cannot run.
_TOLD_TO_SCRIPTS = {
    _Tensor.device.__get__: torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))),
    _Tensor.is_cuda.__get__: True,
}


def without_cuda(device: Any) -> Any:
    """The CPU for a GPU's name or number; anything else as it is."""
    if type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda")):
        return _CPU
    return device


class DeviceMode(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs:
            if "device" in kwargs:
                kwargs = {**kwargs, "device": without_cuda(kwargs["device"])}
            if kwargs.get("pin_memory"):
                kwargs = {**kwargs, "pin_memory": False}
        else:
            kwargs = {}
        if function is _Tensor.to and len(args) > 1:
            args = (args[0], without_cuda(args[1]), *args[2:])
        elif function is _Tensor.cuda:
            return args[0].to(_CPU, memory_format=kwargs.get("memory_format", torch.preserve_format))
        elif function is _Tensor.pin_memory:
            return args[0]
        elif function is _Tensor.record_stream:
            return None
        elif function in _READERS and values.is_invented(args[0]):
            if values.is_hollow(args[0]):
                values.make_readable(args[0])
            if not args[0].is_floating_point():
                remark_on_read()
        elif function in _TOLD_TO_SCRIPTS and is_from_script(sys._getframe(1)) and args[0].is_cpu:
            return _TOLD_TO_SCRIPTS[function]
        return function(*args, **kwargs)
