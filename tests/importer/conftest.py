"""Builders of small made-up profiles and execution traces. All times are in microseconds."""

import itertools
import json

import pytest

MAIN, AUTOGRAD = 1, 2
PROCESS = 4100
STREAM = 7
CALL_US = 10


class Recording:
    """One rank's profile, and the execution trace of the operators that were given tensors."""

    def __init__(self, path, origin_us=1_000_000, rank=None, world_size=None, allocated=0):
        self.path = path
        self.origin_us = origin_us
        self.allocated = allocated
        self.events = []
        self.nodes = []
        self.ids = itertools.count(10)
        self.header = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "G1", "totalGlobalMem": 10**10}]}
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world_size}

    def event(self, category, name, start, duration, owner, track, arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": owner, "tid": track}
        self.events.append({**event, "ts": self.origin_us + start, "dur": duration, "args": arguments})

    def span(self, name, start, duration, thread=MAIN, category="cpu_op", shapes=None, **arguments):
        """Returns the record function id."""
        arguments["Record function id"] = next(self.ids)
        if shapes:
            arguments |= {"Input Dims": shapes, "Input type": ["float"] * len(shapes)}
        self.event(category, name, start, duration, PROCESS, thread, arguments)
        return arguments["Record function id"]

    def annotate(self, name, start, duration, **options):
        return self.span(name, start, duration, category="user_annotation", **options)

    def step(self, start, end, number=1):
        return self.annotate(f"ProfilerStep#{number}", start, end - start)

    def backward(self, start, end, name="MmBackward0", thread=AUTOGRAD):
        self.span(f"autograd::engine::evaluate_function: {name}", start, end - start, thread)

    def call(self, name, start, end=None, thread=MAIN):
        """Returns the correlation."""
        correlation = next(self.ids)
        duration = CALL_US if end is None else end - start
        self.event("cuda_runtime", name, start, duration, PROCESS, thread, {"correlation": correlation})
        return correlation

    def work(self, correlation, start, end, name="gemm", stream=STREAM, **arguments):
        category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
        arguments |= {"device": 0, "stream": stream, "correlation": correlation}
        self.event(category, name, start, end - start, 0, stream, arguments)

    def launch(self, at, start, end, op="aten::mm", thread=MAIN, shapes=None, **work):
        """An operator that is one launch, from `at`, of work that runs from `start` to `end`."""
        record = self.span(op, at, CALL_US, thread, shapes=shapes)
        self.work(self.call("cudaLaunchKernel", at, thread=thread), start, end, **work)
        return record

    def collective(self, at, start, end, kind="allreduce", elements=250_000, group="0", size=2, stream=20, **more):
        stated = {"Collective name": kind, "In msg nelems": elements, "Out msg nelems": elements, "dtype": "Float"}
        stated |= {"Process Group Name": group, "Group size": size}
        return self.launch(at, start, end, "c10d::op_", name="ncclDevKernel_Generic", stream=stream, **stated, **more)

    def target(self, correlation, stream=-1, record=-1, record_stream=-1):
        """The cuda_sync record of a wait or a sync."""
        arguments = {"correlation": correlation, "device": 0, "stream": stream, "wait_on_stream": record_stream}
        self.event("cuda_sync", "Sync", 0, 1, 0, stream, {**arguments, "wait_on_cuda_event_record_corr_id": record})

    def memory(self, time, address, change):
        self.allocated += change
        arguments = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": change}
        event = {"ph": "i", "name": "[memory]", "pid": PROCESS, "tid": MAIN, "ts": self.origin_us + time}
        self.events.append({**event, "args": {**arguments, "Total Allocated": self.allocated}})

    def node(self, record, inputs=(), outputs=(), schema="(Tensor a, Tensor b)", parent=1):
        """Gives the span `record` its tensors, each a storage id and a size in bytes."""
        span = next(event for event in self.events if event["args"].get("Record function id") == record)
        self.nodes.append((record, span, parent, inputs, outputs, span["name"] + schema))

    def document(self):
        return {**self.header, "traceEvents": self.events}

    def save(self):
        self.path.write_text(json.dumps(self.document()))
        return self.path

    def execution_document(self, flat=False, id_offset=0):
        nodes = []
        for record, span, parent, inputs, outputs, schema in reversed(self.nodes):
            ins, outs = ([[1, key, 0, size // 4, 4, "cuda:0"] for key, size in side] for side in (inputs, outputs))
            scope = 7 if span["cat"] == "user_annotation" else 0
            attributes = {"rf_id": record + id_offset, "op_schema": schema, "scope": scope}
            shapes = span["args"].get("Input Dims", [])
            node = {"id": record, "name": span["name"]}
            if flat:
                node |= {"parent": parent, "inputs": ins, "input_shapes": shapes, "outputs": outs, **attributes}
            else:
                node |= {"ctrl_deps": parent, "inputs": {"values": ins, "shapes": shapes}, "outputs": {"values": outs}}
                node["attrs"] = [{"name": name, "value": value} for name, value in attributes.items()]
            nodes.append(node)
        return {"schema": "1.0.1" if flat else "1.1.1-chakra.0.0.4", "pid": PROCESS, "nodes": nodes}

    def save_execution(self, **options):
        path = self.path.with_suffix(".et.json")
        path.write_text(json.dumps(self.execution_document(**options)))
        return path


class User:
    """The commands, on recordings or paths."""

    def __init__(self, dryepoch, folder):
        self.dryepoch = dryepoch
        self.folder = folder

    def command(self, name, files, *flags, status=0):
        paths = [file.save() if isinstance(file, Recording) else file for file in files]
        done = self.dryepoch(name, *paths, *flags, "--json")
        assert done.returncode == status, done.stdout
        return json.loads(done.stdout)

    def info(self, *files, status=0):
        return self.command("info", files, status=status)

    def imported(self, *files):
        """The first rank of the trace's JSON form."""
        self.command("import", files, "-o", self.folder / "trace.json")
        return json.loads((self.folder / "trace.json").read_text())["ranks"][0]

    def run(self, *files, speed=None, node=None, status=0, **settings):
        if speed or node:
            settings["cluster"] = {"nodes": [{"gpus": 1, "gpu": {"speed": speed or 1}, **(node or {})}]}
        flags = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
        return self.command("run", files, *flags, status=status)

    def step_us(self, *files, **settings):
        return round(self.run(*files, **settings)["step_time_s"] * 1e6, 3)

    def span_us(self, *files, **settings):
        return round(self.run(*files, **settings)["gpu_span_s"] * 1e6, 3)

    def peak_bytes(self, *files, **settings):
        return self.run(*files, **settings)["devices"][0]["peak_allocated_bytes"]


@pytest.fixture
def user(dryepoch, tmp_path):
    return User(dryepoch, tmp_path)


@pytest.fixture
def record(tmp_path):
    """Starts a new Recording."""
    numbers = itertools.count()
    return lambda **options: Recording(tmp_path / f"profile{next(numbers)}.json", **options)


@pytest.fixture
def profile(record):
    return record()


@pytest.fixture(params=["timeline", "graph"])
def view(request):
    return request.param
