"""The traces in traces/ are the models that they are named after."""

import pytest

# Parameters, as torchvision's documentation and the models' cards count them.
PARAMETERS = {
    "resnet50": 25_557_032,
    "vgg19": 143_667_240,
    "inception_v3": 27_161_264,
    "bert": 109_514_298,
    "gpt2": 124_439_808,
    "llama-8b": 8_030_261_248,
}


@pytest.mark.parametrize("name", [*PARAMETERS, "llama", "tree_lstm"])
def test_a_shipped_trace_is_small_and_runs(ask, root, name):
    path = root / "traces" / f"{name}.h5"
    assert path.stat().st_size < 2_000_000
    weights = ask("run", path)["devices"][0]["peak_by_kind_bytes"]["parameter"]
    assert weights == 4 * PARAMETERS[name] if name in PARAMETERS else weights > 0
