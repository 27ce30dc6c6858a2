"""The shapes, strides and types of an operator's results on CUDA, from PyTorch's meta kernels."""

import functools
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    @property
    def nbytes(self) -> int:
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return int((last + 1) * self.dtype.itemsize)


class _Number(NamedTuple):
    """1, 1.0 and True are equal as keys, but give results of different types."""

    kind: type
    value: float


def infer(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Layout, ...]]:
    """The result with a Layout in each tensor's place, and those Layouts alone."""
    return _infer(operator, _describe(args), tuple(kwargs), _describe(tuple(kwargs.values())))


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Layout(value.shape, value.stride(), value.dtype)
    if isinstance(value, list | tuple):
        return tuple([_describe(item) for item in value])
    if isinstance(value, bool | float):
        return _Number(type(value), value)
    return None if isinstance(value, torch._C.Generator) else value


def _on_meta(value: Any) -> Any:
    if isinstance(value, Layout):
        return torch.empty_strided(value.shape, value.strides, dtype=value.dtype, device="meta")
    if isinstance(value, _Number):
        return value.value
    if isinstance(value, tuple):
        return [_on_meta(item) for item in value]
    return torch.device("meta") if isinstance(value, torch.device) else value


@functools.lru_cache(maxsize=1 << 14)
def _infer(operator: Any, args: Any, names: tuple[str, ...], named: Any) -> tuple[Any, tuple[Layout, ...]]:
    kwargs = dict(zip(names, _on_meta(named), strict=True))
    if any(argument.name == "device" and argument.kwarg_only for argument in operator._schema.arguments):
        kwargs["device"] = torch.device("meta")
    layouts: list[Layout] = []

    def describe(result: Any) -> Any:
        if isinstance(result, torch.Tensor):
            layouts.append(_describe(result))
            return layouts[-1]
        return type(result)(map(describe, result)) if isinstance(result, list | tuple) else result

    return describe(_CORRECTED.get(operator, operator)(*_on_meta(args), **kwargs)), tuple(layouts)


def _cudnn_format(source: Any, weight: Any) -> Any:
    formats = {suggest_memory_format(source), suggest_memory_format(weight)} - {torch.contiguous_format}
    return formats.pop() if formats else torch.contiguous_format


def _convolution(source: Any, weight: Any, *rest: Any) -> Any:
    return aten.convolution(source, weight, *rest).contiguous(memory_format=_cudnn_format(source, weight))


def _convolution_backward(gradient: Any, source: Any, weight: Any, *rest: Any) -> Any:
    *pair, bias = aten.convolution_backward(gradient, source, weight, *rest)
    chosen = _cudnn_format(source, weight)
    return *(None if part is None else torch.empty_like(part, memory_format=chosen) for part in pair), bias


def _contiguous(operator: Any, *args: Any) -> Any:
    result = operator(*args)
    if isinstance(result, tuple):
        return tuple(None if part is None else part.contiguous() for part in result)
    return result.contiguous()


def _batch_norm_backward(operator: Any, source_position: int, *args: Any) -> Any:
    gradient, *rest = operator(*args)
    chosen = suggest_memory_format(args[source_position])
    return None if gradient is None else torch.empty_like(gradient, memory_format=chosen), *rest


def _fused_gru_cell(input_gates: Any, hidden_gates: Any, state: Any, *biases: Any) -> Any:
    return state.new_empty(state.shape), state.new_empty(state.shape[0], 5 * state.shape[1])


def _fused_gru_cell_backward(gradient: Any, workspace: Any, has_bias: bool) -> Any:
    batch, width = gradient.shape
    gates, bias = gradient.new_empty(batch, 3 * width), gradient.new_empty(3 * width) if has_bias else None
    return gates, gates, gradient.new_empty(batch, width), bias, bias


# Where the meta kernel is missing in some release, or is not what CUDA gives.
_CORRECTED: dict[Any, Any] = {
    **{
        operator.default: functools.partial(_contiguous, operator.default)
        for operator in (
            aten._fused_rms_norm_backward,
            aten._log_softmax_backward_data,
            aten.mse_loss_backward,
            aten.native_layer_norm_backward,
        )
    },
    aten.cudnn_batch_norm_backward.default: functools.partial(_batch_norm_backward, aten.cudnn_batch_norm_backward, 0),
    aten.native_batch_norm_backward.default: functools.partial(
        _batch_norm_backward, aten.native_batch_norm_backward, 1
    ),
    aten.native_dropout_backward.default: lambda gradient, mask, scale: torch.empty_like(gradient),
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten._ctc_loss_backward.default: lambda gradient, scores, *rest: scores.new_empty(scores.shape),
    aten._thnn_fused_gru_cell.default: _fused_gru_cell,
    aten._thnn_fused_gru_cell_backward.default: _fused_gru_cell_backward,
}
