"""What an operator's schema says about it, and what some leave unsaid."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

# They change only how memory is viewed, and each argument records its own view.
ONLY_VIEWS = {"aten::_unsafe_view", "aten::set_", "aten::record_stream", "aten::is_pinned", "aten::is_same_size"}
BATCH_NORMS = {"aten::native_batch_norm", "aten::cudnn_batch_norm", "aten::miopen_batch_norm"}
COLLECTIVE_NAMESPACES = {"c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"}
# Waits, and wrappers of what is waited for.
NOT_COLLECTIVES = ("wait_tensor", "_wrap_tensor_autograd", "check_for_nan")


@dataclass(frozen=True)
class Schema:
    name: str
    overload: str
    arguments: tuple[str, ...]
    written: tuple[str, ...]
    does_nothing: bool
    is_random: bool
    is_collective: bool
    sizes_follow_values: bool

    def bind(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arguments, args, strict=False)) | kwargs

    def written_values(self, bound: dict[str, Any]) -> list[Any]:
        names = self.written
        if self.name in BATCH_NORMS and bound["training"]:
            names = ("running_mean", "running_var", *names)
        return [bound.get(name) for name in names]


@functools.cache
def schema_of(func: Any) -> Schema:
    name, arguments = func._schema.name, func._schema.arguments
    written = tuple(item.name for item in arguments if item.alias_info and item.alias_info.is_write)
    # These write their first argument without declaring it.
    if func.namespace == "c10d" and name != "c10d::send":
        written = (arguments[0].name,)
    reshapes = torch.Tag.inplace_view in func.tags and "resize" not in name
    only_views = func.is_view and not torch._C._dispatch_has_kernel_for_dispatch_key(
        func.name(), "CompositeImplicitAutograd"
    )
    return Schema(
        name,
        func._overloadname,
        tuple(item.name for item in arguments),
        written,
        does_nothing=only_views or reshapes or name in ONLY_VIEWS or func.namespace in {"prim", "profiler"},
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_collective=func.namespace in COLLECTIVE_NAMESPACES and not name.endswith(NOT_COLLECTIVES),
        sizes_follow_values=torch.Tag.dynamic_output_shape in func.tags,
    )
