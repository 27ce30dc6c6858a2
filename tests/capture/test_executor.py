"""The executor against the script that was recorded. They run the same kernels, so the results are equal."""

import copy
import json

import dryepoch
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Network(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.table = nn.Embedding(50, 16)
        self.block = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout())
        self.reentrant = reentrant

    def forward(self, tokens, noise):
        hidden = self.table(tokens) + noise
        for _ in range(2):
            if self.reentrant is None:
                hidden = self.block(hidden)
            else:
                hidden = checkpoint(self.block, hidden, use_reentrant=self.reentrant)
        return nn.functional.cross_entropy(hidden @ self.table.weight.t(), tokens)


@pytest.fixture
def trained(program, monkeypatch, tmp_path):
    """Records the third step, of two passes. Returns what it began with, and what it gave."""
    monkeypatch.setenv("DRYEPOCH", str(program))

    def train(model, autocast=False):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        tokens, noise = torch.randint(50, (2, 8)), torch.randn(8, 16)
        with dryepoch.capture(tmp_path / "t.h5", steps=1) as capture:
            for index in range(3):
                torch.manual_seed(index)
                optimizer.zero_grad()
                losses = []
                for rows in tokens:
                    with torch.autocast("cpu", enabled=autocast):
                        losses.append(model(rows, noise))
                    losses[-1].backward()
                optimizer.step()
                if index == 1:
                    given = copy.deepcopy(model.state_dict())
                    for name, parameter in model.named_parameters():
                        given[f"{name}.momentum_buffer"] = optimizer.state[parameter]["momentum_buffer"].clone()
                capture.step()
        return given, losses, noise

    return train


@pytest.mark.parametrize(("reentrant", "autocast"), [(None, False), (None, True), (False, False), (True, False)])
def test_it_gives_the_script_s_losses_gradients_and_state(trained, tmp_path, reentrant, autocast):
    model = Network(reentrant)
    given, losses, noise = trained(model, autocast)
    executor = dryepoch.Executor(tmp_path / "t.h5")
    _, noise_name = executor.inputs
    torch.manual_seed(2)
    outcome = executor.run(given | {noise_name: noise})
    assert outcome.losses == losses
    assert outcome.gradients.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        assert torch.equal(outcome.gradients[name], parameter.grad), name
    for name, tensor in model.state_dict().items():
        assert torch.equal(outcome.state[name], tensor), name
    assert executor.run(given).losses != losses, "the inputs matter"


def test_it_times_operators_with_values_of_its_own(trained, tmp_path):
    trained(Network())
    executor = dryepoch.Executor(tmp_path / "t.h5")
    state = torch.get_rng_state()
    times = {op["name"]: time for op, time in zip(executor.ops, executor.time(1), strict=True)}
    assert times["aten::addmm"] > 0
    assert times["the rest of the step"] is None
    assert torch.equal(state, torch.get_rng_state())
    assert all(loss.isfinite() for loss in executor.run().losses)


def test_wrong_values_are_refused(trained, tmp_path):
    trained(Network())
    executor = dryepoch.Executor(tmp_path / "t.h5")
    with pytest.raises(dryepoch.ExecutionError, match="no tensor 'tabel'"):
        executor.run({"tabel": torch.ones(1)})
    with pytest.raises(dryepoch.ExecutionError, match=r"was \[50, 16\] when recorded"):
        executor.run({"table.weight": torch.ones(1)})


@pytest.mark.parametrize("name", ["aten::from_file", "aten::save", "aten::_print", "prim::Print", "os::system"])
def test_a_trace_cannot_reach_outside(name):
    about = {"named": {}, "precision": dict.fromkeys(["matmul", "conv", "rnn"], "none")}
    call = {"overload": "default", "args": ["made"], "results": []}
    rank = {
        "mode": "cpu",
        "capture": json.dumps(about),
        "tensors": [],
        "ops": [{"name": name, "call": json.dumps(call)}],
    }
    with pytest.raises(dryepoch.ExecutionError, match=r"is not run|has no attribute"):
        dryepoch.Executor(rank).run()


def test_work_that_it_cannot_repeat_is_refused(captured, program, monkeypatch):
    monkeypatch.setenv("DRYEPOCH", str(program))
    with pytest.raises(dryepoch.ExecutionError, match="outside the dispatcher"):
        dryepoch.Executor(captured("extension").path).run()


def test_a_block_that_never_steps_writes_nothing(program, monkeypatch, tmp_path):
    monkeypatch.setenv("DRYEPOCH", str(program))
    with pytest.raises(dryepoch.CaptureError, match="called 0 times"), dryepoch.capture(tmp_path / "t.h5"):
        pass
    assert list(tmp_path.iterdir()) == []
