"""The user's files: weights are not read, and not lost."""

import json
import os
import resource
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from dryepoch.shapes import ShapesError, is_invented


def write_sparse_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [end, end + 2 * tensor.numel()]}
        end += 2 * tensor.numel()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_from_pretrained_reads_no_weights(tmp_path, dtype):
    config = transformers.LlamaConfig(num_hidden_layers=4)
    config.save_pretrained(tmp_path)
    write_sparse_safetensors(tmp_path / "model.safetensors", transformers.LlamaForCausalLM(config).state_dict())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype, device_map="cuda")
    tokens = torch.ones(1, 16, dtype=torch.int64)
    model(input_ids=tokens, labels=tokens).loss.backward()
    assert model.lm_head.weight.untyped_storage().nbytes() == 32000 * 4096 * dtype.itemsize
    assert model.model.norm.weight.count_nonzero() == 0  # small tensors are the file's
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (torch.save, lambda path: torch.load(path, map_location="cuda")),
        (safetensors.torch.save_file, lambda path: safetensors.torch.load_file(path, device="cuda")),
    ],
)
def test_data_is_saved_and_invented_weights_are_not(tmp_path, capsys, save, load):
    path = tmp_path / "file"
    save({"tokens": torch.arange(100_000), "weight": torch.ones(100_000)}, path)
    saved = path.read_bytes()
    loaded = load(path)
    assert loaded["tokens"][-1].item() == 99_999 and not is_invented(loaded["tokens"]) and is_invented(loaded["weight"])
    save({"weight": torch.ones(1 << 30)}, path)
    assert path.read_bytes() == saved
    assert f"{path} was not saved" in capsys.readouterr().err


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.open("wb"),
        lambda path: path.unlink(),
        lambda path: path.with_name("new").replace(path),
        lambda path: shutil.rmtree(path.parent),
    ],
)
def test_an_older_checkpoint_is_not_lost(tmp_path, harm):
    path = tmp_path / "last.ckpt"
    path.write_text("a week of training")
    path.with_name("new").write_text("nothing")
    os.utime(path, (0, 0))
    with pytest.raises(ShapesError, match=r"last\.ckpt.*another output folder"):
        harm(path)
    torch.save({"step": 4}, path)
    assert path.read_text() == "a week of training"
