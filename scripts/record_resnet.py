#!/usr/bin/env python3
"""Records one ResNet training step with torch.profiler: a profile (times, memory) and an execution trace (tensors).

It runs on the GPU if there is one, else on the CPU. To record your own model, copy `record`.
"""

import argparse
import gzip
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from torch.profiler import ExecutionTraceObserver, profile, supported_activities

WARM_UP_STEPS = 2
IMAGE_SHAPE = (3, 224, 224)
CLASSES = 1000


def training_step(model_name: str, batch: int) -> Callable[[], None]:
    """One step of SGD with momentum, on random weights and random images."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torchvision.models.get_model(model_name).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(batch, *IMAGE_SHAPE, device=device)
    labels = torch.randint(CLASSES, (batch,), device=device)

    def step() -> None:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def record(step: Callable[[], None], profile_path: Path, execution_path: Path) -> None:
    """Warms up, then records one call of `step`."""
    with profile(
        activities=supported_activities(),
        schedule=torch.profiler.schedule(wait=0, warmup=WARM_UP_STEPS, active=1, repeat=1),
        record_shapes=True,
        profile_memory=True,
        execution_trace_observer=ExecutionTraceObserver().register_callback(str(execution_path)),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(profile_path)),
    ) as profiler:
        for _ in range(WARM_UP_STEPS + 1):
            step()
            profiler.step()


def publish(source: Path, destination: Path) -> None:
    """Compresses a recorded file, without the name of the host or of the folder that it was written in."""
    text = source.read_text().replace(f"{source.parent}/", "")
    text = re.sub(r'("host_name": *)"[^"]*"', r'\1""', text)
    destination.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"wrote {destination}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50", help="a torchvision model (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=32, help="images a step (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=Path("traces"), help="where to write (default: %(default)s)")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # The CPU allocator counts only blocks that it hands out while memory is profiled. Make the weights and the
    # optimizer's state under a profiler too, or the recorded totals would leave them out.
    with profile(profile_memory=True):
        step = training_step(options.model, options.batch)
        step()
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{options.model}.{kind}.json") for kind in ("kineto", "et")]
        record(step, *files)
        for file in files:
            publish(file, options.folder / f"{file.name}.gz")


if __name__ == "__main__":
    main()
