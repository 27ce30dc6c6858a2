"""The dispatch mode that decides, for each operator, whether to compute its results or to invent them."""

import functools
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dryepoch.arguments import tensors_in

from . import choices, distributed, layouts, values
from .layouts import Layout
from .report import REMEDY, ShapesError, place, remark_on_read

aten = torch.ops.aten
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# These share their argument's storage, or only change it, and their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "resize_", "wait_tensor"}
# These take nothing from their first argument's values, like new_zeros and ones_like.
_OVERWRITERS = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_"}
# The CPU's kernels for these give other types or strides than CUDA's.
_NEVER_COMPUTED = {
    *("convolution", "convolution_backward", "native_batch_norm", "native_batch_norm_backward"),
    *("native_layer_norm", "native_layer_norm_backward", "native_group_norm", "native_group_norm_backward"),
    *("_embedding_bag", "_embedding_bag_forward_only", "_embedding_bag_backward", "_fused_rms_norm"),
}
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class _Facts(NamedTuple):
    is_view: bool
    is_composite: bool
    ignores_first: bool
    is_computable: bool
    makes_tensors: bool
    written: tuple[tuple[int, str], ...]


@functools.cache
def _facts(operator: Any) -> _Facts:
    schema, name = operator._schema, operator._opname
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    is_dispatched = torch._C._dispatch_has_kernel(operator.name())
    return _Facts(
        is_view=operator.is_view or torch.Tag.inplace_view in operator.tags or name in _UNDECLARED_VIEWS,
        is_composite=is_dispatched and has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"),
        ignores_first=name in _OVERWRITERS or name.startswith("new_") or name.endswith("_like"),
        is_computable=name not in _NEVER_COMPUTED,
        makes_tensors=any("Tensor" in str(result.type) and not result.alias_info for result in schema.returns),
        written=tuple((i, a.name) for i, a in enumerate(schema.arguments) if a.alias_info and a.alias_info.is_write),
    )


def _invent(result: Any) -> Any:
    if isinstance(result, Layout):
        return values.invent(*result, result.nbytes)
    return type(result)(map(_invent, result)) if isinstance(result, list | tuple) else result


class ShapesMode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled, and skipping costs an import and a wrapper

    def __torch_dispatch__(self, operator: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, torch._ops.HigherOrderOperator):
            raise ShapesError(f"{place()}: {operator.name()} has no shapes-only form; capture it with --mode gpu")
        with torch._C.DisableTorchFunction():
            if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
                return operator(*args, **kwargs)  # DTensor is working out a sharding
            if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
                return NotImplemented  # a subclass first turns the call into calls on plain tensors
            return self._run(operator, args, kwargs)

    def _run(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        facts = _facts(operator)
        if facts.is_composite:  # it arrives whole only under inference_mode
            return self._within(choices.kernel_for(operator), *args, **kwargs)
        if facts.is_view:
            return operator(*args, **kwargs)
        if operator._opname == "allreduce_":
            return args[0], distributed.finished_work(args[0])
        # The fake backend copies tensors, and packing reads real lengths beside invented data: take those apart.
        if operator.namespace == "c10d" or operator is aten._pack_padded_sequence.default:
            return self._within(operator.redispatch, _CPU, *args, **kwargs)
        tensors = tensors_in((*args, *kwargs.values()))
        device = kwargs.get("device")
        is_meta = device.type == "meta" if device else any(tensor.is_meta for tensor in tensors)
        if is_meta or any(tensor.layout != torch.strided for tensor in tensors):
            return operator(*args, **kwargs)
        read = tensors[1:] if facts.ignores_first else tensors
        if operator is aten._is_all_true.default and values.is_invented(args[0]):
            return torch.tensor(True)  # PyTorch's checks of arguments, which invented values need not pass
        if torch.Tag.data_dependent_output in operator.tags:
            return _read(operator, args, kwargs, read)
        if torch.Tag.dynamic_output_shape in operator.tags:
            return _select(operator, args, kwargs, read)
        try:
            return _compute_or_invent(operator, args, kwargs, tensors, read)
        except NotImplementedError:
            if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeExplicitAutograd"):
                return self._within(operator.redispatch, _CPU, *args, **kwargs)
            return _compute_without_meta(operator, args, kwargs, read)

    def _within(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Call a function whose own operators are to come through this mode."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)


def _compute_or_invent(operator: Any, args: Args, kwargs: Kwargs, tensors: list[Any], read: list[Any]) -> Any:
    facts = _facts(operator)
    targets = [args[i] if i < len(args) else kwargs.get(name) for i, name in facts.written]
    written = tensors_in(targets)
    result, fresh = layouts.infer(operator, args, kwargs) if facts.makes_tensors else (None, ())
    if any(name in kwargs for _, name in facts.written) and any(tensor.numel() == 0 for tensor in written):
        for tensor, layout in zip(written, layouts.infer(operator, args, kwargs)[1], strict=False):
            tensor.resize_(layout.shape)  # an empty out= takes the result's shape

    # What is shaped like a weight, such as the optimizer's state, is no data.
    from_invented = any(map(values.is_invented, read))
    like_weight = bool(tensors) and facts.ignores_first and values.is_hollow(tensors[0])
    is_small = all(
        made.nbytes
        <= (
            values.SMALL_BYTES
            if from_invented or (like_weight and made.dtype.is_floating_point)
            else values.most_data_bytes(made.dtype)
        )
        for made in (*fresh, *written)
    )
    if is_small and facts.is_computable and not any(map(values.is_hollow, (*read, *written))):
        try:
            return _compute(operator, args, kwargs, written, from_invented)
        except (RuntimeError, IndexError) as error:
            # Invented values may fail a kernel's checks, and CUDA has kernels and variants that the CPU lacks.
            if not (from_invented or isinstance(error, NotImplementedError) or "supported on CPU" in str(error)):
                raise
    for tensor in written:
        values.mark(tensor)
    if facts.makes_tensors or not operator._schema.returns:
        return _invent(result)
    if not targets:
        return operator(*args, **kwargs)  # a question about sizes
    return targets[0] if len(operator._schema.returns) == 1 else tuple(targets)


def _compute(operator: Any, args: Args, kwargs: Kwargs, written: list[Any], from_invented: bool) -> Any:
    result = operator(*args, **kwargs)
    if from_invented:
        for tensor in (*written, *(tensors_in([result]) if _facts(operator).makes_tensors else ())):
            values.mark(tensor)
            if tensor.is_floating_point() and tensor.itemsize > 1:
                tensor.nan_to_num_(1.0, 1.0, -1.0)  # an overflow would make GradScaler skip the step
    elif written and _facts(operator).ignores_first and written[0].nbytes == written[0].untyped_storage().nbytes():
        values.mark(written[0], invented=False)
    return result


def _compute_without_meta(operator: Any, args: Args, kwargs: Kwargs, read: list[Any]) -> Any:
    if any(map(values.is_hollow, read)):
        raise ShapesError(f"{place()}: PyTorch cannot tell the shapes of {operator} without running it; {REMEDY}")
    return _compute(operator, args, kwargs, [], any(map(values.is_invented, read)))


def _read(operator: Any, args: Args, kwargs: Kwargs, read: list[Any]) -> Any:
    """item(), equal() and their like."""
    is_item = operator is aten._local_scalar_dense.default
    if any(map(values.is_invented, read)):
        if not (is_item and args[0].is_floating_point()):
            remark_on_read()
        if any(map(values.is_hollow, read)):
            return values.harmless_value(args[0].dtype) if is_item else False
    return operator(*args, **kwargs)


def _select(operator: Any, args: Args, kwargs: Kwargs, read: list[Any]) -> Any:
    """An operator whose result's shape may depend on values: on those of its masks, or else on all."""
    if operator is aten.index.Tensor:
        deciding = [index for index in tensors_in(args[1]) if index.dtype in (torch.bool, torch.uint8)]
    elif operator is aten.masked_select.default:
        deciding = [args[1]]
    else:
        is_told = kwargs.get("output_size") is not None or operator is aten._ctc_loss.default
        deciding = [] if is_told else read
    if any(map(values.is_invented, deciding)):
        raise ShapesError(
            f"{place()}: the shape that {operator._opname} gives depends on values that --mode shapes does not "
            f"compute; {REMEDY}"
        )
    if operator is aten.masked_select.default:
        source, *deciding = torch.broadcast_tensors(*args)
        operator, args = aten.index.Tensor, (source, deciding)
    if operator is aten.index.Tensor:
        indices: list[Any] = []
        for index in args[1]:
            indices += index.nonzero().unbind(1) if any(index is mask for mask in deciding) else [index]
        args = (args[0], indices)
    elif deciding:
        return operator(*args, **kwargs)
    return _compute_or_invent(operator, args, kwargs, read, read)
