"""A stored capture still opens, scales and runs again. Never rewrite it."""

import json
from pathlib import Path

import pytest
import torch
from dryepoch import Executor

STORED = Path(__file__).parent / "2"


@pytest.mark.parametrize("trace", ["trace.h5", "trace.json"])
def test_a_capture_opens_whole(dryepoch, program, monkeypatch, trace):
    (rank,) = json.loads(dryepoch("info", STORED / trace, "--batch", 5, "--json").stdout)["ranks"]
    # The layer and its weight's gradient, for five rows of two.
    assert (rank["mode"], rank["batch"], rank["inputs"], rank["flops"]) == ("cpu", 3, "float32[3, 2]", 2 * 2 * 5 * 2)
    assert dryepoch("run", STORED / trace, "--set", "batch=5").returncode == 0
    monkeypatch.setenv("DRYEPOCH", str(program))
    outcome = Executor(STORED / trace).run({"weight": torch.tensor([[1.0, 2.0]])})
    assert [loss.item() for loss in outcome.losses] == [3 * (1 + 2)]
    assert outcome.gradients["weight"].tolist() == [[3, 3]]
    assert outcome.state["weight"].tolist() == [[0.25, 1.25]]


def test_a_policy_that_swaps_runs(dryepoch):
    """x's small page must go for the workspace's large one. Its copy takes 2 s, and 1 s of the way back hides."""
    answer = json.loads(dryepoch("run", STORED / "scenario.json", "--json").stdout)
    assert answer["steps_s"] == [6 + 2 + 1]
    assert [line.replace("\t", " ") for line in answer["policy_printed"]] == [
        "create true",
        "1024 3.0 2.0 false 2 3.0",
        "20970496 1024 2097152 1 3.0 0",
        "out 0.0 0.0",
        "m 2098176 0.0 false 1024 2.0 2.0",
        "in 0.0 0.0",
        "read false",
        "3.0",
    ]
