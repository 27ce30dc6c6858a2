"""A session's GPU stages, with stand-ins for CUPTI and torch.cuda, and the CPU's tensors as the device's."""

import json
import time
from types import SimpleNamespace

import torch
from dryepoch import assembly
from dryepoch.boundaries import Watcher
from dryepoch.record.recorder import DEVICE_TYPES
from dryepoch.session import Options, Session

IN_USE_BYTES, SCRATCH_BYTES = 10_000, 777


class StandIn:
    """Its one operator launches a kernel of 5 us, and borrows some memory."""

    def __init__(self):
        self.base, self.path, self.labels, self.metadata = time.time_ns(), None, [], ""
        self.events, self.history = [], []
        self.push, self.pop, self.now = self.labels.append, self.labels.pop, time.time_ns

    def start(self, path):
        self.path = path

    def stop(self):
        document = {"traceEvents": self.events, "baseTimeNanoseconds": self.base, "deviceProperties": []}
        self.path.write_text(json.dumps(document | {"cupti": {"dropped": 0}}))

    def launch(self, given: torch.Tensor) -> torch.Tensor:
        start, result = (self.now() - self.base) / 1000, given.clone()
        common = {"ph": "X", "pid": 1, "tid": 2, "args": {"correlation": len(self.events) + 1, "stream": 7}}
        self.events.append(common | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start, "dur": 1})
        self.events.append(common | {"cat": "kernel", "name": "copy", "ts": start + 3, "dur": 5})
        for label in self.labels[-1:]:
            self.events.append({"cat": "external_correlation", "args": common["args"] | {"id": label}})
        blocks = [("alloc", result.data_ptr(), result.nbytes), ("alloc", 1, SCRATCH_BYTES)]
        for action, address, size in [*blocks, ("free_requested", 1, SCRATCH_BYTES)]:
            self.history.append({"action": action, "addr": address, "size": size, "user_metadata": self.metadata})
        return result


def test_the_stages_give_kernels_and_workspace_to_their_operators(monkeypatch, ask, tmp_path):
    gpu = StandIn()
    event = SimpleNamespace(record=lambda _: None, synchronize=lambda: None, elapsed_time=lambda _: 1000.0)
    for name, answer in {
        "is_initialized": True,
        "memory_allocated": IN_USE_BYTES,
        "synchronize": None,
        "device_count": 1,
        "current_stream": None,
        "is_current_stream_capturing": False,
        "Event": event,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(torch.cuda.memory, "_record_memory_history", lambda *_, **__: None)
    monkeypatch.setattr(torch.cuda.memory, "_snapshot", lambda: {"device_traces": [gpu.history]})
    monkeypatch.setattr(torch._C, "_cuda_setMemoryMetadata", lambda text: setattr(gpu, "metadata", text), raising=False)
    monkeypatch.setitem(DEVICE_TYPES, "gpu", "cpu")
    kernel = torch.library.custom_op("test::kernel", gpu.launch, mutates_args=(), schema="(Tensor given) -> Tensor")
    kernel.register_autograd(lambda _, gradient: kernel(gradient))

    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    session = Session(Options(), tmp_path / "records", lambda: gpu)
    watcher = Watcher(session, lambda _: session.end_step())
    while not session.is_done:
        optimizer.zero_grad()
        kernel(model(torch.ones(4, 8))).sum().backward()
        optimizer.step()
    watcher.remove()
    assert session.steps_seen == 2 + 2 + 4 + 4
    assembly.write(session.recording, Options(), tmp_path / "graph")

    assert ask("import", tmp_path / "graph", "-o", tmp_path / "t.json")["kernels"] == 2
    ops = json.loads((tmp_path / "t.json").read_text())["ranks"][0]["ops"]
    timed = [op for op in ops if "time" in op]
    assert [(op["name"], op.get("phase")) for op in timed] == [("test::kernel", None), ("test::kernel", "backward")]
    assert [op.get("workspace", 0) + 4 * op.get("workspace_per_sample", 0) for op in timed] == [SCRATCH_BYTES] * 2
