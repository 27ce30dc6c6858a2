"""The reference: `profiled.py PREFIX SCRIPT...` runs a script under PyTorch's profiler from its first allocation, and
writes the highest total of its third and fourth iterations to PREFIX.RANK. An iteration ends with the optimizer of the
class that LAST_OPTIMIZER names, or with any."""

import ctypes
import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

prefix, sys.argv = sys.argv[1], sys.argv[2:]
sys.path[0] = str(Path(sys.argv[0]).parent)
profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)
steps = []
# Otherwise the total misses what gloo's threads release.
counts_on_all_threads = ctypes.c_bool.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_report_cpu_memory_usage")
counts_on_all_threads.value = torch.distributed.is_torchelastic_launched()


def after_update(optimizer, *_):
    if os.environ.get("LAST_OPTIMIZER", "") not in type(optimizer).__name__:
        return
    with torch.profiler.record_function("boundary"):
        steps.append(None)
    if len(steps) < 4:
        return
    profiler.stop()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    start = sorted(event["ts"] for event in events if event["name"] == "boundary")[1]
    totals = [
        event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]" and event["ts"] > start
    ]
    Path(f"{prefix}.{os.environ.get('RANK', '0')}").write_text(str(max(totals)))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os._exit(0)


register_optimizer_step_post_hook(after_update)
profiler.start()
runpy.run_path(sys.argv[0], run_name="__main__")
