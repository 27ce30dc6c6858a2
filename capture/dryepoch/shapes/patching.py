"""Replacing Python functions and dispatcher kernels for the rest of the process."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

Function = Callable[..., Any]

_library = torch.library.Library("aten", "IMPL")


def around(owner: Any, name: str) -> Callable[[Function], Function]:
    """Decorator: replace `owner.name` by a function that gets the original as its first argument."""

    def replace(function: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(owner, name, replacement)
        return function

    return replace


def find_operator(name: str) -> Any:
    """The aten operator called "name" or "name.overload"."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def set_kernel(name: str, key: str, kernel: Function) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        _library.impl(name, kernel, key)
