"""CUDA's operators, types and sizes. Expected values are from ATen's source for CUDA and the torch.amp docs."""

import re
from pathlib import Path

import pytest
import torch
from dryepoch.shapes import autocast, remarks
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from watching import Watch, weight

HALF, BF16, FLOAT = torch.float16, torch.bfloat16, torch.float32
NO_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
ALL = [*NO_CUDNN, SDPBackend.CUDNN_ATTENTION]


def train(function, *inputs):
    with Watch() as watch:
        function(*inputs).sum().backward()
    return watch


@pytest.mark.parametrize(
    ("enabled", "dtype", "width", "kv_heads", "masked", "expected"),
    [
        (ALL, BF16, 64, 2, True, "cudnn"),
        (ALL, BF16, 60, 8, False, "flash"),
        (ALL, BF16, 512, 8, False, "efficient"),
        (ALL, FLOAT, 64, 8, True, "efficient"),
        (ALL, FLOAT, 64, 2, False, None),
        (ALL, torch.float64, 64, 8, False, None),
        (NO_CUDNN, HALF, 64, 2, False, "flash"),
        (NO_CUDNN, HALF, 64, 8, True, "efficient"),
        (NO_CUDNN, HALF, 64, 2, True, None),
        ([SDPBackend.MATH], BF16, 64, 8, False, None),
    ],
)
def test_attention(enabled, dtype, width, kv_heads, masked, expected):
    query, key, value = (weight(2, heads, 100, width, dtype=dtype) for heads in (8, kv_heads, kv_heads))
    mask = torch.ones(100, 100, dtype=torch.bool) if masked else None
    with sdpa_kernel(enabled):
        watch = train(lambda: functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True))
    fused = [name for name in watch.names if "attention" in name]
    assert fused == [f"_scaled_dot_product_{expected}_attention{end}" for end in ("", "_backward") if expected]
    assert key.grad.shape == key.shape
    if expected:
        # One float for each query; the efficient kernel rounds their number up to a multiple of 32.
        rows = 128 if expected == "efficient" else 100
        assert watch.results[fused[0]][1].untyped_storage().nbytes() == 2 * 8 * rows * 4


def test_choices_reach_nested_calls_and_inference_mode():
    layer = nn.TransformerEncoderLayer(256, 4, batch_first=True).cuda()
    names = train(layer, torch.ones(4, 128, 256)).names
    assert (names.count("_scaled_dot_product_efficient_attention"), names.count("native_dropout")) == (1, 3)
    with torch.inference_mode():
        assert layer(torch.ones(64, 2048, 256)).shape == (64, 2048, 256)


def test_dropout_keeps_a_byte_for_each_element():
    assert train(nn.Dropout(0.1), weight(1000, 1000)).results["native_dropout"][1].nbytes == 10**6


@pytest.mark.parametrize("rows", [2, 4096])
def test_norms_keep_statistics_in_float32(rows):
    source = weight(rows, 512, dtype=BF16)
    watch = train(nn.RMSNorm(512, dtype=BF16), source)
    assert "_fused_rms_norm_backward" in watch.names and "rsqrt" not in watch.names
    assert watch.results["_fused_rms_norm"][1].nbytes == rows * 4
    assert train(nn.LayerNorm(512, dtype=BF16), source).results["native_layer_norm"][1].nbytes == rows * 4


def test_gradients_of_norms_are_contiguous():
    with Watch() as watch:
        nn.LayerNorm(512)(weight(64, 512)).backward(torch.ones(512, 64).t())
    assert watch.results["native_layer_norm_backward"][0].stride() == (512, 1)


@pytest.mark.parametrize(("dtype", "name"), [(FLOAT, "cudnn"), (HALF, "cudnn"), (BF16, "native")])
def test_batch_norm_and_channels_last(dtype, name):
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16)).to("cuda", memory_format=torch.channels_last)
    with torch.autocast("cuda", dtype, enabled=dtype != FLOAT):
        watch = train(model, torch.ones(4, 8, 34, 34))
    result, mean = watch.results[f"{name}_batch_norm"][:2]
    assert (result.dtype, result.stride(), mean.dtype) == (dtype, (32 * 32 * 16, 1, 32 * 16, 16), FLOAT)
    assert f"{name}_batch_norm_backward" in watch.names


@pytest.mark.parametrize(("dtype", "casts"), [(HALF, 0), (BF16, 1)])
@pytest.mark.parametrize("rows", [2, 4096])
def test_softmax_widens_half_without_a_cast(dtype, casts, rows):
    with torch.autocast("cuda", dtype):
        watch = train(nn.Softmax(-1), weight(rows, 512, dtype=dtype))
    assert watch.results["_softmax"].dtype == FLOAT
    assert watch.names[: watch.names.index("_softmax")].count("_to_copy") == casts


@pytest.mark.parametrize(("kind", "name", "gates"), [(nn.LSTMCell, "lstm", 4), (nn.GRUCell, "gru", 5)])
def test_cells_are_fused_and_cast_their_weights_once(kind, name, gates):
    cell, source = kind(32, 64).cuda(), torch.ones(8, 32, dtype=HALF)
    with torch.autocast("cuda"):
        state = cell(source)
        watch = train(lambda: cell(source, state)[0])
    fused = f"_thnn_fused_{name}_cell"
    assert watch.results[fused][-1].nbytes == 8 * gates * 64 * 2
    assert "_to_copy" not in watch.names[: watch.names.index(fused)]
    assert cell.weight_hh.grad.dtype == FLOAT


def test_a_whole_lstm_runs_and_is_remarked_on():
    layer = nn.LSTM(256, 256).cuda()
    packed = nn.utils.rnn.pack_padded_sequence(weight(4, 3, 256).repeat(1, 100, 1), [4] * 100 + [2] * 200)
    train(lambda: nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0])
    assert layer.weight_hh_l0.grad.shape == (1024, 256)
    assert any("cuDNN" in sentence for sentence in remarks())


def test_autocast_follows_cuda_and_not_the_cpu():
    half, full = weight(64, 64, dtype=HALF), weight(64, 64)
    with torch.cuda.amp.autocast():
        assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
        lowered = [full @ full, full.mv(full[0]), torch.einsum("ab,bc", full, full)]
        raised = [half.exp(), half**2, half.sum(), half.norm(), functional.layer_norm(half, [64]), half[0].dot(full[0])]
        untouched = [functional.pad(half[None], (1, 1), "reflect"), half.trace(), half.sum(dtype=HALF)]
        with torch.autocast(half.device.type, enabled=False):
            raised.append(full @ full)
    assert [tensor.dtype for tensor in lowered + untouched] == [HALF] * 6
    assert [tensor.dtype for tensor in raised] == [FLOAT] * 7


@pytest.mark.parametrize(
    ("macro", "ours"),
    [
        ("LOWER_PRECISION_FP", autocast.LOWER_PRECISION),
        ("FP32", autocast.FLOAT32),
        ("FP32_SET_OPT_DTYPE", autocast.FLOAT32_RESULT),
        ("PROMOTE", autocast.WIDEST),
    ],
)
def test_autocast_lists_cover_the_header(macro, ours):
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    entries = re.findall(r" _\((.*?)\)", header.split(f"#define AT_FORALL_{macro}(_)")[1].split("\n\n")[0])
    theirs = {entry.replace(", ", ".") for entry in entries if "dimname" not in entry.lower()}
    assert theirs | {"rms_norm"} == {*ours.split(), "rms_norm"}  # older releases lack that one


@pytest.mark.parametrize(("options", "expected"), [({}, "_foreach_addcdiv_"), ({"fused": True}, "_fused_adamw_")])
def test_scaled_and_clipped_steps_use_foreach(options, expected):
    model = nn.Linear(1024, 1024).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters(), **options), torch.amp.GradScaler("cuda")
    before = remarks()
    with Watch() as watch:
        for _ in range(2):
            with torch.autocast("cuda"):
                loss = model(torch.ones(8, 1024)).sum()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
    for name in (expected, "_foreach_norm", "_amp_foreach_non_finite_check_and_unscale_"):
        assert watch.names.count(name) == 2
    assert (scaler.get_scale(), remarks()) == (65536, before)
