"""FLOP counts against hand calculation. Operators that only a GPU runs are given meta tensors and not run."""

import pytest
import torch
from dryepoch import flops
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if count := flops.count(func, args, kwargs, result):
            name = func.overloadpacket.__name__
            self.counts[name] = self.counts.get(name, 0) + count
        return result


def counts_of(function, *arguments, **options):
    """The FLOPs of each operator of a call, and of its backward pass if it has one."""
    with Counter() as counter:
        result = function(*arguments, **options)
        if result.requires_grad:
            result.sum().backward()
    return counter.counts


def meta(*shape):
    return torch.empty(shape, device="meta")


def count_by_name(func, **given):
    """Passes arguments by position, as the dispatcher does; those not given are None."""
    names = [argument.name for argument in func._schema.arguments if not argument.kwarg_only]
    assert set(given) <= set(names)
    return flops.count(func, [given.get(name) for name in names], {}, None)


@pytest.mark.parametrize(
    ("func", "shapes", "expected"),
    [
        (aten.mm.default, [(2, 3), (3, 5)], 60),
        (aten.addmm.default, [(5,), (2, 3), (3, 5)], 60),
        (aten.addmm_.default, [(2, 5), (2, 3), (3, 5)], 60),
        (aten._addmm_activation.default, [(5,), (2, 3), (3, 5)], 60),
        (aten._int_mm.default, [(2, 3), (3, 5)], 60),
        (aten._scaled_mm.default, [(2, 3), (3, 5), (), ()], 60),
        (aten.bmm.default, [(7, 2, 3), (7, 3, 5)], 420),
        (aten.baddbmm.default, [(7, 2, 5), (7, 2, 3), (7, 3, 5)], 420),
        (aten.addbmm_.default, [(2, 5), (7, 2, 3), (7, 3, 5)], 420),
        (aten.mv.default, [(2, 3), (3,)], 12),
        (aten.addmv.default, [(2,), (2, 3), (3,)], 12),
        (aten.dot.default, [(3,), (3,)], 6),
        (aten.mm.default, [(0, 3), (3, 5)], 0),
        # Seven groups share out the 14 rows, the 21 inner elements or the 35 columns, or are a plain batch.
        (aten._grouped_mm.default, [(14, 3), (7, 3, 5), (7,)], 420),
        (aten._grouped_mm.default, [(2, 21), (21, 5), (7,)], 420),
        (aten._grouped_mm.default, [(7, 2, 3), (3, 35), (7,)], 420),
        (aten._grouped_mm.default, [(7, 2, 3), (7, 3, 5)], 420),
    ],
    ids=str,
)
def test_products(func, shapes, expected):
    assert flops.count(func, [meta(*shape) for shape in shapes], {}, None) == expected


def test_a_product_into_a_given_tensor():
    assert counts_of(torch.mm, torch.ones(2, 3), torch.ones(3, 5), out=torch.ones(2, 5)) == {"mm": 60}


def test_a_linear_layer_costs_twice_as_much_backward_and_its_activation_nothing():
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.GELU())
    assert counts_of(model, torch.ones(2, 3, requires_grad=True)) == {"addmm": 60, "mm": 120}


@pytest.mark.parametrize(
    ("layer", "shape", "forward"),
    [
        # 2 x 6 x 4 x 4 outputs, each of 4 x 3 x 3 products.
        (lambda: torch.nn.Conv2d(4, 6, 3, stride=2, padding=1), (2, 4, 8, 8), 13824),
        (lambda: torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (2, 4, 8, 8), 6912),
        # Depthwise: 2 x 4 x 6 outputs, each of 3 products.
        (lambda: torch.nn.Conv1d(4, 4, 3, groups=4), (2, 4, 8), 288),
        # 2 x 4 x 8 x 8 inputs, each spread over 3 channels of 3 x 3.
        (lambda: torch.nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (2, 4, 8, 8), 27648),
    ],
)
@pytest.mark.parametrize(("for_input", "for_weight", "passes"), [(True, True, 2), (False, True, 1), (True, False, 1)])
def test_convolutions(layer, shape, forward, for_input, for_weight, passes):
    counts = counts_of(layer().requires_grad_(for_weight), torch.ones(shape, requires_grad=for_input))
    assert counts == {"convolution": forward, "convolution_backward": passes * forward}


@pytest.mark.parametrize(
    ("queries", "keys", "causal", "pairs"),
    [(3, 5, False, 15), (4, 4, True, 1 + 2 + 3 + 4), (3, 5, True, 1 + 2 + 3), (5, 3, True, 1 + 2 + 3 + 3 + 3)],
)
@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_on_the_cpu(queries, keys, causal, pairs, key_heads):
    query = torch.ones(2, 4, queries, 8, requires_grad=True)
    key = torch.ones(2, key_heads, keys, 8, requires_grad=True)
    counts = counts_of(functional.scaled_dot_product_attention, query, key, key, is_causal=causal, enable_gqa=True)
    # One product, for one pair in each of 2 x 4 heads that are 8 wide, is 128 FLOPs.
    name = "_scaled_dot_product_flash_attention_for_cpu"
    assert counts == {name: 2 * 128 * pairs, name + "_backward": 5 * 128 * pairs}


@pytest.mark.parametrize(("kernel", "causal_pairs"), [("flash", 3 + 4 + 5), ("efficient", 6), ("cudnn", 6)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_on_a_gpu(kernel, causal_pairs, causal):
    name = f"_scaled_dot_product_{kernel}_attention"
    given = {"query": meta(2, 4, 3, 8), "key": meta(2, 2, 5, 8), "value": meta(2, 2, 5, 16), "is_causal": causal}
    pairs = causal_pairs if causal else 15
    # For each pair, a product over the keys' width is 128 FLOPs, and one over the values' is 256.
    assert count_by_name(getattr(aten, name).default, **given) == 384 * pairs
    assert count_by_name(getattr(aten, name + "_backward").default, **given) == 896 * pairs


def test_attention_with_the_length_before_the_heads():
    given = {"query": meta(2, 3, 4, 8), "key": meta(2, 5, 4, 8), "value": meta(2, 5, 4, 8)}
    assert count_by_name(aten._efficient_attention_forward.default, **given, custom_mask_type=1) == 256 * 6
    assert count_by_name(aten._efficient_attention_backward.default, **given, custom_mask_type=2) == 640 * 12
    packed = {"query": meta(6, 4, 8), "key": meta(10, 4, 8), "value": meta(10, 4, 8), "cum_seq_q": meta(3)}
    assert count_by_name(aten._flash_attention_forward.default, **packed) == 256 * 15


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no fused LSTM on the CPU")
@pytest.mark.parametrize("bias", [True, False])
def test_an_lstm_on_the_cpu(bias):
    lstm = torch.nn.LSTM(3, 5, num_layers=2, bidirectional=True, bias=bias, batch_first=True)
    # 14 tokens; in each direction, matrices of 20 x (3 + 5) and 20 x (10 + 5).
    counts = counts_of(lambda tokens: lstm(tokens)[0], torch.ones(2, 7, 3))
    assert counts == {"mkldnn_rnn_layer": 25760, "mkldnn_rnn_layer_backward": 51520}


@pytest.mark.parametrize("shape", [(7, 2, 3), (14, 3)])
def test_a_gru_in_cudnn(shape):
    # 14 tokens, padded or packed; matrices of 15 x (3 + 5).
    given = {"input": meta(*shape), "weight": [meta(15, 3), meta(15, 5), meta(15), meta(15)]}
    assert count_by_name(aten._cudnn_rnn.default, **given) == 3360
    assert count_by_name(aten._cudnn_rnn_backward.default, **given, output_mask=[True] * 4) == 6720
    assert count_by_name(aten._cudnn_rnn_backward.default, **given, output_mask=[True] + [False] * 3) == 3360


def test_what_shapes_cannot_tell_counts_nothing():
    assert flops.count(aten.mm.default, [torch.eye(3).to_sparse(), torch.ones(3, 5)], {}, None) == 0
    assert flops.count(aten.mm.default, [None, None], None, None) == 0
    assert flops.count(torch.ops.higher_order.cond, [], {}, None) == 0
