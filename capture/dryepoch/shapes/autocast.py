"""CUDA's autocast, on the CPU's dispatch key. The lists are those of ATen/autocast_mode.h."""

import functools
from typing import Any

import torch

from .patching import Function, around, find_operator, set_kernel

LOWER_PRECISION = """
    _convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss
    layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d nuclear_norm nuclear_norm.dim pdist poisson_nll_loss pow.Scalar
    pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softplus
    tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
FLOAT32_RESULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList
"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
# By the weight's id, the weight and its cast, kept until the outermost autocast region ends.
_cast_weights: dict[int, tuple[Any, Any]] = {}


def _is_eligible(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64


def _cast(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    if not _is_eligible(value) or value.dtype == dtype:
        return value
    is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf and not value._is_view()
    if not (is_weight and torch.is_autocast_cache_enabled() and torch.is_grad_enabled()):
        return value.to(dtype)
    if id(value) not in _cast_weights:
        _cast_weights[id(value)] = value, value.to(dtype)
    return _cast_weights[id(value)][1]


def _call_in(dtype: Any, operator: Any, *args: Any, **kwargs: Any) -> Any:
    # Last argument first, as PyTorch's compiled kernels happen to cast them.
    return operator(*[_cast(value, dtype) for value in reversed(args)][::-1], **kwargs)


def _lower_precision(operator: Any, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.get_autocast_dtype("cpu"), operator, *args, **kwargs)


def _widest(operator: Any, *args: Any, **kwargs: Any) -> Any:
    has_float32 = any(_is_eligible(value) and value.dtype == torch.float32 for value in args)
    return _call_in(torch.float32 if has_float32 else torch.get_autocast_dtype("cpu"), operator, *args, **kwargs)


def _float32_result(operator: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_eligible(args[0]) and not any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
        kwargs["dtype"] = torch.float32
    return operator(*args, **kwargs)


def _norm(operator: Any, source: Any, order: Any = 2, *rest: Any) -> Any:
    if not _is_eligible(source):
        return operator(source, order, *rest)
    return torch.ops.aten.norm(source, order, *rest, dtype=torch.float32)


def _kernel(policy: Function, operator: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return policy(operator, *args, **kwargs)


def _registered(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _replace_lists() -> None:
    on_cpu, on_cuda = _registered("AutocastCPU"), _registered("AutocastCUDA")
    policies: dict[str, Function] = {
        **dict.fromkeys(LOWER_PRECISION.split(), _lower_precision),
        **dict.fromkeys(FLOAT32.split(), functools.partial(_call_in, torch.float32)),
        **dict.fromkeys(FLOAT32_RESULT.split(), _float32_result),
        **dict.fromkeys(WIDEST.split(), _widest),
        **dict.fromkeys(("norm.Scalar", "norm.ScalarOpt_dim"), _norm),
    }
    for name in on_cpu - on_cuda:
        set_kernel(name, "AutocastCPU", torch.library.fallthrough_kernel)
    # The CPU's own kernels serve for the products and convolutions on both lists.
    for name in (on_cuda & policies.keys()) - (on_cpu & set(LOWER_PRECISION.split())):
        set_kernel(name, "AutocastCPU", functools.partial(_kernel, policies[name], find_operator(name)))


def _for_cpu(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def install() -> None:
    _replace_lists()
    torch.set_autocast_dtype("cpu", torch.float16)

    @around(torch.autocast, "__init__")
    def _(original: Function, self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        original(self, _for_cpu(device_type), *args, **kwargs)

    @around(torch, "clear_autocast_cache")
    def _(original: Function) -> None:
        _cast_weights.clear()
        original()

    @around(torch.amp.autocast_mode, "_cast")  # custom_fwd's cast_inputs
    def _(original: Function, value: Any, device_type: str, dtype: Any) -> Any:
        return original(value, _for_cpu(device_type), dtype)

    for query in ("is_autocast_enabled", "get_autocast_dtype"):
        around(torch, query)(lambda original, device_type="cuda": original(_for_cpu(device_type)))
    around(torch, "get_autocast_gpu_dtype")(lambda original: torch.get_autocast_dtype("cpu"))
