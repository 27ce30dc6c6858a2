"""A made-up profile of a training job, laid out as Kineto writes one: operators and memory events, then GPU work."""

import itertools
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LAYERS = 48
PROCESS, MAIN_THREAD, AUTOGRAD_THREAD, STREAM = 4100, 4100, 4177, 7
START_NS = 5_000_000_000_000_000
RESIDENT_BYTES = 2_000_000_000

# Each layer's forward operator, its autograd node, and the operator that launches the kernel.
OPERATORS = [
    ("aten::layer_norm", "NativeLayerNormBackward0", "aten::native_layer_norm"),
    ("aten::linear", "AddmmBackward0", "aten::addmm"),
    ("aten::softmax", "SoftmaxBackward0", "aten::_softmax"),
    ("aten::matmul", "BmmBackward0", "aten::bmm"),
    ("aten::dropout", "NativeDropoutBackward0", "aten::native_dropout"),
]

HEADER = """{
  "schemaVersion": 1,
  "deviceProperties": [
    {
      "id": 0, "name": "Synthetic GPU", "totalGlobalMem": 80000000000, "computeMajor": 8, "computeMinor": 0
    }
  ],
  "record_shapes": 1,
  "profile_memory": 1,
  "baseTimeNanoseconds": 1700000000000000000,
  "traceEvents": [
"""


@dataclass(frozen=True)
class Call:
    """One operator with its kernel and its allocation or release."""

    number: int
    thread: int
    names: list[str]  # outermost first
    width: int
    host_ns: int
    kernel_ns: int
    kernel_duration_ns: int
    address: int
    change_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Step:
    calls: list[Call]
    wait_ns: int
    end_ns: int


CALL_NS = 40_000


def steps(count: int) -> Iterator[Step]:
    """Forward on one thread, backward on another, then a wait for the GPU."""
    draw = random.Random(0)
    numbers = itertools.count(1)
    host_ns = device_ns = START_NS
    total_bytes = RESIDENT_BYTES
    forward = list(enumerate(OPERATORS * LAYERS))
    for _ in range(count):
        calls = []
        for position, (index, (outer, node, inner)) in enumerate(forward + forward[::-1]):
            is_forward = position < len(forward)
            names = [outer, inner] if is_forward else [f"autograd::engine::evaluate_function: {node}", node, inner]
            width = 256 * (1 + index % 16)
            change_bytes = 8 * 512 * width * (4 if is_forward else -4)
            total_bytes += change_bytes
            host_ns += CALL_NS + draw.randrange(1_000, 9_000)
            kernel_ns = max(device_ns + 1_000, host_ns + 30_000)
            device_ns = kernel_ns + width * draw.randrange(30, 40)
            thread = MAIN_THREAD if is_forward else AUTOGRAD_THREAD
            times = (host_ns, kernel_ns, device_ns - kernel_ns)
            address = 0x7F0000000000 + (index << 27)
            calls.append(Call(next(numbers), thread, names, width, *times, address, change_bytes, total_bytes))
        wait_ns = host_ns + CALL_NS + 5_000
        host_ns = max(wait_ns, device_ns) + 10_000
        yield Step(calls, wait_ns, host_ns)


def microseconds(time_ns: int) -> str:
    return f"{time_ns // 1000}.{time_ns % 1000:03}"


def span(category: str, name: str, thread: int, start_ns: int, duration_ns: int, args: str) -> str:
    process = 0 if thread == STREAM else PROCESS
    return f"""  {{
    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {process}, "tid": {thread},
    "ts": {microseconds(start_ns)}, "dur": {microseconds(duration_ns)},
    "args": {{
      {args}
    }}
  }}"""


def flow(phase: str, number: int, thread: int, time_ns: int) -> str:
    process, binding = (0, ', "bp": "e"') if thread == STREAM else (PROCESS, "")
    return f"""  {{
    "ph": "{phase}", "id": {number}, "pid": {process}, "tid": {thread}, "ts": {microseconds(time_ns)},
    "cat": "ac2g", "name": "ac2g"{binding}
  }}"""


def host_events(call: Call) -> Iterator[str]:
    shapes = {
        "Concrete Inputs": ["", "", "", "1"],
        "Input type": ["float", "float", "float", "Scalar"],
        "Input Strides": [[512 * call.width, call.width, 1], [call.width, 1], [1], []],
        "Input Dims": [[8, 512, call.width], [call.width, call.width], [call.width], []],
    }
    for depth, name in enumerate(call.names):
        number = call.number * 4 + depth
        args = {"External id": number, "Record function id": number, "Sequence number": call.number, "Ev Idx": number}
        text = json.dumps(args | shapes if name.startswith("aten::") else args)[1:-1]
        yield span("cpu_op", name, call.thread, call.host_ns + 2_000 * depth, CALL_NS - 4_000 * depth, text)
    yield f"""  {{
    "ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]",
    "pid": {PROCESS}, "tid": {call.thread},
    "ts": {microseconds(call.host_ns + 10_000)},
    "args": {{
      "Total Reserved": 20000000000, "Total Allocated": {call.total_bytes}, "Bytes": {call.change_bytes}, \
"Addr": {call.address}, "Device Id": 0, "Device Type": 1, "Ev Idx": {call.number * 4 + 3}
    }}
  }}"""


def gpu_events(call: Call) -> Iterator[str]:
    functor = f"synthetic::{call.names[-1].removeprefix('aten::')}_functor<float, float, {call.width}>"
    name = (
        f"void synthetic::tiled_kernel<128, 4, {functor}, synthetic::Array<char*, 3>, synthetic::Offsets<2, unsigned>>"
        f"(int, {functor}, synthetic::Array<char*, 3>, synthetic::Offsets<2, unsigned>)"
    )
    ids = f'"External id": {call.number * 4 + len(call.names) - 1}, "correlation": {call.number}'
    args = f"""{ids},
      "queued": 0, "device": 0, "context": 1, "stream": {STREAM},
      "registers per thread": 40,
      "shared memory": 16384,
      "blocks per SM": {call.width * 8 / 108:.6f},
      "warps per SM": {call.width * 32 / 108:.6f},
      "grid": [{call.width * 8}, 1, 1],
      "block": [128, 1, 1],
      "est. achieved occupancy %": 75"""
    launch_ns = call.host_ns + 20_000
    yield span("kernel", name, STREAM, call.kernel_ns, call.kernel_duration_ns, args)
    yield flow("f", call.number, STREAM, call.kernel_ns)
    yield span("cuda_runtime", "cudaLaunchKernel", call.thread, launch_ns, 7_000, f'{ids}, "cbid": 211')
    yield flow("s", call.number, call.thread, launch_ns)


def events(step_count: int) -> Iterator[str]:
    for number, step in enumerate(steps(step_count)):
        start_ns = step.calls[0].host_ns - 1_000
        name = f"ProfilerStep#{number}"
        yield span("user_annotation", name, MAIN_THREAD, start_ns, step.end_ns - start_ns, '"External id": 0')
        yield from itertools.chain.from_iterable(map(host_events, step.calls))
    for number, step in enumerate(steps(step_count)):
        yield from itertools.chain.from_iterable(map(gpu_events, step.calls))
        args = f'"cbid": 165, "correlation": {10**9 + number}'
        wait_ns = step.end_ns - 5_000 - step.wait_ns
        yield span("cuda_runtime", "cudaDeviceSynchronize", MAIN_THREAD, step.wait_ns, wait_ns, args)


def write(path: Path, step_count: int) -> int:
    """Writes about 1.2 MB a step, and returns the number of kernels."""
    with path.open("w") as file:
        for index, event in enumerate(events(step_count)):
            file.write((",\n" if index else HEADER) + event)
        file.write('\n  ],\n  "traceName": "synthetic.json"\n}\n')
    return step_count * LAYERS * len(OPERATORS) * 2
