"""Composite operators that choose other operators on CUDA than on the CPU, here choosing as on CUDA.

They replace kernels in the dispatcher, so that calls from inside other operators reach them too.
"""

import functools
import sys
from typing import Any

import torch

from .patching import Function, around, find_operator, set_kernel
from .report import is_from_torch, remark

aten = torch.ops.aten
_chosen: dict[Any, Function] = {}


def choose(name: str, choice: Function) -> None:
    """Let `choice` run the operator. It returns NotImplemented where the CPU's way is also CUDA's."""
    operator = find_operator(name)
    usual = kernel_for(operator)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = choice(*args, **kwargs)
        return usual(*args, **kwargs) if result is NotImplemented else result

    _chosen[operator] = kernel
    set_kernel(name, "AutogradCPU", kernel)


def kernel_for(composite: Any) -> Function:
    return _chosen.get(composite) or functools.partial(composite._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)


def _dropout(source: Any, p: float, train: bool) -> Any:
    return aten.native_dropout(source, p, train)[0] if train and 0 < p < 1 and source.numel() else NotImplemented


def _softmax(fused: Any, source: Any, dim: int, dtype: Any = None) -> Any:
    return fused(source, dim, True) if (source.dtype, dtype) == (torch.float16, torch.float32) else NotImplemented


def _batch_norm(source: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Any:
    """The conditions are those of _select_batch_norm_backend, in ATen's Normalization.cpp."""
    momentum, epsilon, cudnn_enabled = rest
    if not (
        cudnn_enabled
        and weight is not None
        and bias is not None
        and torch.bfloat16 not in (source.dtype, weight.dtype)
        and (source.dtype != torch.float16 or weight.dtype == torch.float32)
        and (training or mean is not None)
        and source.dim() >= 3
        and source.shape[0] <= (880801 if training else 65535)
        and 0 < source.numel() < 2**31 - 1
    ):
        return NotImplemented
    source = source.contiguous(memory_format=torch._prims_common.suggest_memory_format(source))
    return aten.cudnn_batch_norm(source, weight, bias, mean, variance, training, momentum, epsilon)[0]


def _one_hot(indices: Any, classes: int = -1) -> Any:
    """The CPU first reads the smallest and the largest index."""
    if classes < 1:
        return NotImplemented
    return torch.zeros(*indices.shape, classes, dtype=torch.int64).scatter_(-1, indices.unsqueeze(-1), 1)


def _ctc_loss(scores: Any, targets: Any, lengths: Any, target_lengths: Any, *rest: Any) -> Any:
    """Only with the lengths as numbers can the shapes be told."""
    return aten.ctc_loss.IntList(scores, targets, lengths.tolist(), target_lengths.tolist(), *rest)


def _lstm_cell(source: Any, state: Any, input_weight: Any, hidden_weight: Any, *biases: Any) -> Any:
    gates = source @ input_weight.t(), state[0] @ hidden_weight.t()
    return aten._thnn_fused_lstm_cell(*gates, state[1], *biases)[:2]


def _gru_cell(source: Any, state: Any, input_weight: Any, hidden_weight: Any, *biases: Any) -> Any:
    return aten._thnn_fused_gru_cell(source @ input_weight.t(), state @ hidden_weight.t(), state, *biases)[0]


def _recurrent_layer(*args: Any) -> Any:
    remark(
        "nn.LSTM, nn.GRU and nn.RNN were recorded one time step after another; a GPU calls cuDNN once for the whole "
        "sequence, which takes other time and memory. Capture with --mode gpu for those."
    )
    return NotImplemented


def _prefer_foreach() -> None:
    """Optimizers and gradient clipping use foreach and capturable kernels on the devices in these lists."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.optim.") or name == "torch.utils._foreach_utils":
            for lister in ("_get_foreach_kernels_supported_devices", "_get_capturable_supported_devices"):
                if hasattr(module, lister):
                    around(module, lister)(lambda original, *args, **kwargs: [*original(*args, **kwargs), "cpu"])


def _compile(original: Function, model: Any = None, **options: Any) -> Any:
    if not is_from_torch(sys._getframe(2)):
        remark("torch.compile was left out: compiled code fuses operators, and takes less time and memory than this.")
    compiled = original(model, backend="eager")
    torch.compiler.set_stance("force_eager")
    return compiled


def install() -> None:
    choose("dropout", _dropout)
    choose("softmax.int", functools.partial(_softmax, aten._softmax))
    choose("log_softmax.int", functools.partial(_softmax, aten._log_softmax))
    choose("batch_norm", _batch_norm)
    choose("one_hot", _one_hot)
    choose("ctc_loss.Tensor", _ctc_loss)
    choose("lstm_cell", _lstm_cell)
    choose("gru_cell", _gru_cell)
    for layer in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        choose(f"{layer}.input", _recurrent_layer)
        choose(f"{layer}.data", _recurrent_layer)
    # An operator that has a kernel for the device is not taken apart, and gets its fused backward.
    set_kernel("_fused_rms_norm", "CPU", kernel_for(aten._fused_rms_norm.default))
    torch._C._set_mkldnn_enabled(False)
    _prefer_foreach()
    around(torch, "compile")(_compile)
