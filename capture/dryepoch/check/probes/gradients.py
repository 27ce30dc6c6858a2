"""Compares the executor's loss and gradients with eager PyTorch's, and eager's with its own."""

import math
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import dryepoch
from dryepoch.check.probes import RECORDED, WARMUP, serve
from dryepoch.workloads import build
from dryepoch.workloads.training import Training

# Warm-up, one recorded step, and the timed ones.
CAPTURED_STEPS = 12
EAGER_REPEATS = 3
SEED = 1
Tensors = dict[str, torch.Tensor]
# The losses and the gradients.
Outcome = dict[str, Tensors]


def distance(found: Tensors, expected: Tensors) -> float:
    """The norm of all the differences, relative to that of all the expected values."""
    if found.keys() != expected.keys():
        raise ValueError(f"only one side has {', '.join(sorted(found.keys() ^ expected.keys())[:3])}")
    squares = sum(float((found[name].cpu().double() - value.cpu()).square().sum()) for name, value in expected.items())
    result = math.sqrt(squares / sum(float(value.double().square().sum()) for value in expected.values()))
    if not math.isfinite(result):
        raise ValueError("some values are not finite")
    return result


def state_of(model: torch.nn.Module) -> Tensors:
    return {name: tensor.detach() for name, tensor in [*model.named_parameters(), *model.named_buffers()]}


def copied(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def run_eager(training: Training, values: Tensors) -> Outcome:
    for name, tensor in state_of(training.model).items():
        tensor.copy_(values[name])
    torch.manual_seed(SEED)
    loss = torch.as_tensor(training.step(RECORDED[0]))
    gradients = {name: weight.grad for name, weight in training.model.named_parameters() if weight.grad is not None}
    return {"loss": {"loss 0": loss}, "gradients": copied(gradients)}


def run_executor(trace: Path, training: Training, values: Tensors) -> Outcome:
    executor = dryepoch.Executor(trace)
    # Images are the first input to be used. All other inputs are integers, whose values the trace holds.
    first = training.batches[RECORDED[0] % len(training.batches)][0]
    images = {executor.inputs[0]: first} if first.is_floating_point() else {}
    values = {**copied(values), **images}
    torch.manual_seed(SEED)
    outcome = executor.run(values)
    return {"loss": {f"loss {i}": loss for i, loss in enumerate(outcome.losses)}, "gradients": outcome.gradients}


def compare(name: str, device: str, trace: Path) -> dict[str, dict[str, float]]:
    training = build(name, device, small=True)
    with dryepoch.capture(trace, warmup=len(WARMUP), steps=1) as capture:
        for index in range(CAPTURED_STEPS):
            training.step(index)
            capture.step()
    # These weights are later ones than the recorded step had, so an executor that only remembered it would fail.
    values = copied(state_of(training.model))
    expected = run_eager(training, values)

    def distances(outcome: Outcome) -> dict[str, float]:
        return {what: distance(outcome[what], expected[what]) for what in expected}

    repeats = [distances(run_eager(training, values)) for _ in range(EAGER_REPEATS)]
    noise = {what: max(repeat[what] for repeat in repeats) for what in expected}
    return {"eager": noise, "executor": distances(run_executor(trace, training, values))}


def measure(device: str, names: list[str]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    with TemporaryDirectory() as folder:
        for name in names:
            try:
                results[name] = compare(name, device, Path(folder) / f"{name}.h5")
            except Exception as error:
                traceback.print_exc()
                results[name] = {"error": repr(error)}
    return results


if __name__ == "__main__":
    serve(measure)
