"""Counts an aten operator's floating-point operations from the shapes of its arguments.

A multiply-add is two FLOPs. Only products count: matrix products, convolutions, and those inside fused attention and
fused RNNs. Element-wise work, such as a bias, a softmax or a gate, counts 0.

Attention counts the pairs of query and key that its kernel has to visit. With the causal flag, those are the pairs on
and below the diagonal, about half of all. A mask that is given as a tensor, or a sliding window, takes nothing off.
Sequences that are packed together count as if they were equally long. The backward pass includes the scores that it
computes again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import torch

# An operator's arguments by the names in its schema. The dispatcher leaves out those at their defaults.
Arguments = Mapping[str, Any]
Formula = Callable[[Arguments, Any], int]

# The efficient kernel's custom_mask_type for a diagonal that ends at the last query and key.
CAUSAL_FROM_BOTTOM_RIGHT = 2


def count(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, result: Any) -> int:
    """The FLOPs of one call, as a TorchDispatchMode sees it; 0 if there is no formula, or none for such tensors."""
    known = _look_up(func)
    if known is None:
        return 0
    formula, names = known
    try:
        return 2 * int(formula({**dict(zip(names, args, strict=False)), **(kwargs or {})}, result))
    except Exception:
        # Ragged tensors have no plain shapes, and a count must never stop the user's script.
        return 0


@cache
def _look_up(func: Any) -> tuple[Formula, tuple[str, ...]] | None:
    # Overloads share their operator's name, and in-place forms add an underscore. Higher-order ones have no schema.
    schema = getattr(func, "_schema", None)
    if schema is None:
        return None
    formula = _MULTIPLY_ADDS.get(schema.name.removeprefix("aten::").removesuffix("_"))
    return (formula, tuple(argument.name for argument in schema.arguments)) if formula else None


def _product(left: str, right: str, arguments: Arguments, result: Any) -> int:
    """Each element on the left meets one in each column on the right."""
    a, b = arguments[left], arguments[right]
    if a.layout != torch.strided or b.layout != torch.strided:
        return 0
    return int(a.numel() * (b.shape[-1] if b.dim() > 1 else 1))


def _grouped_product(arguments: Arguments, result: Any) -> int:
    a, b = arguments["self"], arguments["mat2"]
    # A stack on the left shares out the columns of a single matrix on the right.
    left = a.shape[1:] if (a.dim(), b.dim()) == (3, 2) else a.shape
    return int(prod(left) * b.shape[-1])


def _convolution(arguments: Arguments, output: Any) -> int:
    # A weight is [out, in / groups, *kernel], and each output element meets one row of it. Transposed, the sides swap.
    elements = arguments["input"].numel() if arguments["transposed"] else output.numel()
    return int(elements * prod(arguments["weight"].shape[1:]))


def _convolution_backward(arguments: Arguments, result: Any) -> int:
    for_input, for_weight, _ = arguments["output_mask"]
    return _convolution(arguments, arguments["grad_output"]) * (int(for_input) + int(for_weight))


def _causal_pairs(queries: int, keys: int, ends_at_last_key: bool) -> int:
    """The pairs on and below a diagonal that starts at the first query and key, or else ends at the last."""
    side = min(queries, keys)
    # Beside the triangle lie later queries that see every key, or earlier keys that every query sees.
    return side * (side + 1) // 2 + side * ((keys if ends_at_last_key else queries) - side)


def _attention(arguments: Arguments, result: Any, *, backward: bool, heads_first: bool, flash: bool) -> int:
    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    # [batch, heads, length, width], or [batch, length, heads, width]. Shared key heads save memory, not arithmetic.
    length = -2 if heads_first else -3
    queries, keys = query.shape[length], key.shape[length]
    repeats = query.numel() // (queries * query.shape[-1])
    offsets = arguments.get("cum_seq_q", arguments.get("cu_seqlens_q"))
    if not heads_first and offsets is not None and offsets.numel() > 1:
        sequences = offsets.numel() - 1
        queries, keys, repeats = queries // sequences, keys // sequences, repeats * sequences

    mask_type = arguments.get("custom_mask_type")
    if arguments.get("is_causal") or mask_type:
        pairs = _causal_pairs(queries, keys, flash or mask_type == CAUSAL_FROM_BOTTOM_RIGHT)
    else:
        pairs = queries * keys
    # Forward: the scores and the output. Backward: the scores, dQ and dK; the scores' gradient and dV.
    scores, outputs = (3, 2) if backward else (1, 1)
    return int(repeats * pairs * (scores * query.shape[-1] + outputs * value.shape[-1]))


def _rnn(tokens: Any, weights: Sequence[Any]) -> int:
    """Every token, padded or packed, meets every weight matrix once."""
    return int(prod(tokens.shape[:-1]) * sum(weight.numel() for weight in weights if weight.dim() == 2))


def _cudnn_rnn(arguments: Arguments, result: Any) -> int:
    return _rnn(arguments["input"], arguments["weight"])


def _cudnn_rnn_backward(arguments: Arguments, result: Any) -> int:
    # The weights' gradients need those of the data, which are therefore always computed.
    return _cudnn_rnn(arguments, result) * (1 + int(arguments["output_mask"][3]))


def _mkldnn_rnn(arguments: Arguments, result: Any) -> int:
    # The other two are biases, or stand-ins for them that have the matrices' shapes.
    return _rnn(arguments["input"], [arguments["weight0"], arguments["weight1"]])


def _mkldnn_rnn_backward(arguments: Arguments, result: Any) -> int:
    return 2 * _rnn(arguments["input"], [arguments["weight1"], arguments["weight2"]])


def _attention_formulas(forward: str, *, heads_first: bool, flash: bool = False) -> dict[str, Formula]:
    formula = partial(_attention, heads_first=heads_first, flash=flash)
    backward = forward.removesuffix("_forward") + "_backward"
    return {forward: partial(formula, backward=False), backward: partial(formula, backward=True)}


_MULTIPLY_ADDS: dict[str, Formula] = {
    **dict.fromkeys(["mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"], partial(_product, "self", "mat2")),
    **dict.fromkeys(["addmm", "_addmm_activation", "_scaled_addmm"], partial(_product, "mat1", "mat2")),
    **dict.fromkeys(["addbmm", "baddbmm"], partial(_product, "batch1", "batch2")),
    "mv": partial(_product, "self", "vec"),
    "addmv": partial(_product, "mat", "vec"),
    "dot": partial(_product, "self", "tensor"),
    "vdot": partial(_product, "self", "other"),
    **dict.fromkeys(["_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"], _grouped_product),
    **dict.fromkeys(["convolution", "_convolution"], _convolution),
    "convolution_backward": _convolution_backward,
    **_attention_formulas("_scaled_dot_product_flash_attention", heads_first=True, flash=True),
    **_attention_formulas("_scaled_dot_product_flash_attention_for_cpu", heads_first=True),
    **_attention_formulas("_scaled_dot_product_efficient_attention", heads_first=True),
    **_attention_formulas("_scaled_dot_product_cudnn_attention", heads_first=True),
    **_attention_formulas("_flash_attention_forward", heads_first=False, flash=True),
    **_attention_formulas("_efficient_attention_forward", heads_first=False),
    **dict.fromkeys(["_cudnn_rnn", "miopen_rnn"], _cudnn_rnn),
    **dict.fromkeys(["_cudnn_rnn_backward", "miopen_rnn_backward"], _cudnn_rnn_backward),
    "mkldnn_rnn_layer": _mkldnn_rnn,
    "mkldnn_rnn_layer_backward": _mkldnn_rnn_backward,
}
