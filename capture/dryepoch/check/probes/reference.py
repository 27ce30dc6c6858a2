"""Measures one workload with PyTorch's own tools and no capture, over the steps that capture records."""

import ctypes
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function, schedule

from dryepoch.check.probes import RECORDED, WARMUP, serve, step_time_s
from dryepoch.workloads import build

MARK = "the recorded steps"


def events_of(profiler: profile) -> Any:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "profile.json"
        profiler.export_chrome_trace(str(path))
        return json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]


def on_gpu(name: str) -> dict[str, float]:
    training = build(name, "cuda")
    training.run(WARMUP)
    torch.cuda.reset_peak_memory_stats()
    training.run(RECORDED)
    result = {"peak_bytes": torch.cuda.max_memory_allocated(), "step_time_s": step_time_s(training)}

    # The profiler comes last, because it leaves launches slower. It can miss its first kernels, so it warms up.
    with profile(activities=[ProfilerActivity.CUDA], schedule=schedule(wait=0, warmup=1, active=1)) as profiler:
        training.run(WARMUP)
        torch.cuda.synchronize()
        profiler.step()
        training.run(RECORDED)
        torch.cuda.synchronize()
    training.close()
    kernels_us = [event["dur"] for event in events_of(profiler) if event.get("cat") == "kernel"]
    steps = len(RECORDED)
    return {**result, "kernels": len(kernels_us) / steps, "kernel_time_s": sum(kernels_us) / 1e6 / steps}


def on_cpu(name: str) -> dict[str, float]:
    # Without this flag the total misses what gloo's threads release, and grows with every step.
    counts_on_all_threads = ctypes.c_bool.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_report_cpu_memory_usage")
    counts_on_all_threads.value = True
    # The profiler's total has only what was allocated while it ran, so it starts before the model exists.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        training = build(name, "cpu", small=True)
        training.run(WARMUP)
        with record_function(MARK):
            training.run(RECORDED)
    events = events_of(profiler)
    start = next(event["ts"] for event in events if event.get("name") == MARK)
    changes = (event for event in events if event.get("name") == "[memory]" and event["ts"] >= start)
    peak = max(event["args"]["Total Allocated"] for event in changes)
    counts_on_all_threads.value = False
    result = {"peak_bytes": peak, "step_time_s": step_time_s(training)}
    training.close()
    return result


if __name__ == "__main__":
    serve(lambda device, names: on_gpu(*names) if device == "cuda" else on_cpu(*names))
