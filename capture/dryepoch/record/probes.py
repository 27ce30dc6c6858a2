"""Instruments that run beside the recorder. Each learns which call of the dispatcher is running, by its tick."""

import bisect
import ctypes
import os
from dataclasses import dataclass
from typing import Any

import torch

from dryepoch.cupti import Cupti


@dataclass
class Allocation:
    tick: int  # of the latest call to have begun
    inside: bool  # that call
    address: int
    bytes: int  # negative for a release


class Probe:
    """Sees nothing, for shapes only."""

    # Blocks below this size that no operator returns or reads are ignored.
    smallest_bytes = 0

    def bytes_in_use(self) -> int | None:
        """If the allocator counts them."""
        return None

    def enter(self, tick: int) -> None:
        pass

    def leave(self, tick: int) -> None:
        pass

    def hide(self) -> None:
        """What follows is the recorder's own doing, until `show`."""

    def show(self) -> None:
        pass

    def stop(self) -> list[Allocation]:
        return []


class CpuProbe(Probe):
    """PyTorch reports the CPU's allocations to its profiler alone.

    One probe must serve all the steps. The optimizer's range is open at each boundary, and PyTorch writes to freed
    memory if a range ends under another run of the profiler than it began under.
    """

    # Each Python number that meets a tensor becomes one, and a random state has 5 kB.
    smallest_bytes = 16 << 10
    MARK = "dryepoch "
    ERRORS_ONLY = 2

    def __init__(self) -> None:
        # Kineto announces each start, and the allocator warns of each block that is older than the profiler.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        self._log_level = ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
        self._usual_level, self._log_level.value = self._log_level.value, self.ERRORS_ONLY
        config = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True).config()
        activities = {torch.profiler.ProfilerActivity.CPU}
        torch.autograd._prepare_profiler(config, activities)
        torch.autograd._enable_profiler(config, activities, {torch._C._profiler.RecordScope.USER_SCOPE})

    def enter(self, tick: int) -> None:
        self._range = torch.autograd._record_function_with_args_enter(f"{self.MARK}{tick}")

    def leave(self, tick: int) -> None:
        torch.autograd._record_function_with_args_exit(self._range)

    def stop(self) -> list[Allocation]:
        result = torch.autograd._disable_profiler()
        self._log_level.value = self._usual_level
        events = list(result.experimental_event_tree())
        calls, blocks = [(0, 0, 0)], []
        for event in events:
            events.extend(event.children)
            if event.tag == torch._C._profiler._EventType.Allocation:
                fields = event.extra_fields
                blocks.append((event.start_time_ns, fields.ptr, fields.alloc_size))
            elif event.name.startswith(self.MARK):
                calls.append((event.start_time_ns, event.end_time_ns, int(event.name.removeprefix(self.MARK))))
        calls.sort()
        allocations = []
        for time_ns, address, size in sorted(blocks, key=lambda block: block[0]):
            _, end_ns, tick = calls[bisect.bisect_right(calls, time_ns, key=lambda call: call[0]) - 1]
            allocations.append(Allocation(tick, time_ns <= end_ns, address, size))
        return allocations


class GpuProbe(Probe):
    """Labels the caching allocator's events and CUPTI's records with the tick."""

    OWN_LABEL = 1 << 40

    def __init__(self, cupti: Cupti, device: int | None) -> None:
        self._cupti = cupti
        self._device = device
        self._label = torch._C._cuda_setMemoryMetadata
        torch.cuda.memory._record_memory_history("all", context=None, stacks="python", clear_history=True)

    def bytes_in_use(self) -> int | None:
        return int(torch.cuda.memory_allocated(self._device))

    def enter(self, tick: int) -> None:
        self._label(f"{tick}")
        self._cupti.push(tick)

    def leave(self, tick: int) -> None:
        self._cupti.pop()
        self._label(f"{tick}+")

    def hide(self) -> None:
        self._cupti.push(self.OWN_LABEL)

    def show(self) -> None:
        self._cupti.pop()

    def stop(self) -> list[Allocation]:
        entries: list[dict[str, Any]] = torch.cuda.memory._snapshot()["device_traces"][self._device]
        torch.cuda.memory._record_memory_history(None)
        self._label("")
        signs = {"alloc": 1, "free_requested": -1}
        allocations, latest = [], 0
        for entry in entries:
            if entry["action"] not in signs:
                continue
            # A label belongs to a thread, so after the autograd thread has had its turn it is an old one.
            label = entry.get("user_metadata", "")
            tick = int(label.rstrip("+")) if label.rstrip("+").isdigit() else 0
            inside = tick >= latest and label.isdigit()
            latest = max(latest, tick)
            allocations.append(Allocation(latest, inside, entry["addr"], signs[entry["action"]] * entry["size"]))
        return allocations
