"""scaled_dot_product_attention as an H100 runs it. The conditions are those of ATen's sdp_utils.cpp."""

import math
import os
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from .choices import choose
from .report import place

aten = torch.ops.aten
Backend = torch._C._SDPBackend
_HALVES = (torch.float16, torch.bfloat16)
_ALIGNMENT = 8  # elements, of heads for flash attention and of mask rows for efficient attention


class _Call(NamedTuple):
    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def inputs(self) -> tuple[Any, Any, Any]:
        return self.query, self.key, self.value

    @property
    def needs_backward(self) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.inputs)


def _is_fusable(call: _Call, groups_heads: bool) -> bool:
    if not all(t.dim() == 4 and t.numel() and t.stride(-1) == 1 and t.dtype == call.query.dtype for t in call.inputs):
        return False
    batches, heads = zip(*(tensor.shape[:2] for tensor in call.inputs), strict=True)
    is_grouped = groups_heads and call.enable_gqa and heads[0] % heads[1] == 0 and heads[1] == heads[2]
    return len(set(batches)) == 1 and (len(set(heads)) == 1 or is_grouped)


def _suits_cudnn(call: _Call) -> bool:
    return (
        torch.backends.cuda.cudnn_sdp_enabled()
        and _is_fusable(call, groups_heads=True)
        and call.query.dtype in _HALVES
        and all(tensor.shape[3] <= 256 and tensor.shape[3] % 8 == 0 for tensor in call.inputs)
        and call.key.shape[2] > 1
        and not (call.query.shape[2] == 1 and call.dropout_p)
        and not (call.attn_mask is not None and call.attn_mask.requires_grad)
        and torch.get_deterministic_debug_mode() < 2
    )


def _suits_flash(call: _Call) -> bool:
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and _is_fusable(call, groups_heads=True)
        and call.query.dtype in _HALVES
        and call.attn_mask is None
        and call.query.shape[3] == call.key.shape[3] == call.value.shape[3] <= 256
        and not (call.is_causal and call.query.shape[2] != call.key.shape[2])
    )


def _suits_efficient(call: _Call) -> bool:
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _is_fusable(call, groups_heads=False)
        and call.query.dtype in (*_HALVES, torch.float32)
        and all(tensor.shape[3] * tensor.itemsize % 16 == 0 for tensor in call.inputs)
        and (call.attn_mask is None or call.attn_mask.stride(-1) == 1)
    )


def _bias(call: _Call) -> Any:
    if call.attn_mask is None or call.attn_mask.dtype != torch.bool:
        return call.attn_mask
    return torch.where(call.attn_mask, 0.0, torch.scalar_tensor(-math.inf, dtype=call.query.dtype))


def _cudnn(call: _Call) -> Any:
    return aten._scaled_dot_product_cudnn_attention(
        *call.inputs, _bias(call), call.needs_backward, call.dropout_p, call.is_causal, scale=call.scale
    )[0]


def _flash(call: _Call) -> Any:
    width = call.query.shape[3]
    missing = -width % _ALIGNMENT
    inputs = [pad(tensor, (0, missing)) if missing else tensor for tensor in call.inputs]
    scale = 1 / math.sqrt(width) if call.scale is None else call.scale
    result = aten._scaled_dot_product_flash_attention(*inputs, call.dropout_p, call.is_causal, scale=scale)[0]
    return result[..., :width] if missing else result


def _efficient(call: _Call) -> Any:
    bias = _bias(call)
    if bias is not None:
        if any(stride % _ALIGNMENT for stride in bias.stride()[:-1]):
            width = bias.shape[-1]
            bias = pad(bias, (0, _ALIGNMENT - width % _ALIGNMENT))[..., :width]
        bias = bias.expand(*call.query.shape[:3], call.key.shape[2])
    return aten._scaled_dot_product_efficient_attention(
        *call.inputs, bias, call.needs_backward, call.dropout_p, call.is_causal, scale=call.scale
    )[0]


def _math(call: _Call) -> Any:
    return aten._scaled_dot_product_attention_math(
        *call.inputs, _bias(call), call.dropout_p, call.is_causal, scale=call.scale, enable_gqa=call.enable_gqa
    )[0]


_BACKENDS = {
    int(Backend.CUDNN_ATTENTION): (_suits_cudnn, _cudnn),
    int(Backend.FLASH_ATTENTION): (_suits_flash, _flash),
    int(Backend.EFFICIENT_ATTENTION): (_suits_efficient, _efficient),
    int(Backend.MATH): (lambda call: torch.backends.cuda.math_sdp_enabled(), _math),
}


def _attend(*args: Any, **kwargs: Any) -> Any:
    call = _Call(*args, **kwargs)
    for backend in torch._C._get_sdp_priority_order():
        if backend in _BACKENDS:
            suits, run = _BACKENDS[backend]
            if suits(call):
                return run(call)
    raise RuntimeError(f"{place()}: none of the enabled attention kernels takes these inputs, on a GPU either")


def install() -> None:
    choose("scaled_dot_product_attention", _attend)
    if os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") != "1":
        order = torch._C._get_sdp_priority_order()
        torch._C._set_sdp_priority_order(sorted(order, key=lambda backend: backend != int(Backend.CUDNN_ATTENTION)))
