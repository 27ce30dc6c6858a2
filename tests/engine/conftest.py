"""Runs a scenario and reads the answer back in milliseconds, for comparison with hand calculations."""

import json
from types import SimpleNamespace

import pytest


def milliseconds(seconds):
    return round(seconds * 1e3, 6)


class Answer:
    def __init__(self, summary, events):
        self.summary = summary
        self.events = events
        self.message = summary["message"]
        self.notes = " ".join(summary.get("notes", []))
        self.steps = [milliseconds(step) for step in summary.get("steps_s", [])]
        self.devices = [SimpleNamespace(**device) for device in summary.get("devices", [])]
        self.peak = self.devices[0].peak_allocated_bytes if self.devices else None
        if summary["status"] == "ok":
            for device in self.devices:
                assert sum(device.step_parts_s.values()) == pytest.approx(summary["step_time_s"], rel=1e-9)

    def of(self, device, kind):
        return [event for event in self.events if event["pid"] == device + 1 and event["ph"] == kind]

    def spans(self, name, device=0):
        """The start and end of each task of that name, leaving out the host's launches."""
        found = [event for event in self.of(device, "X") if event["name"] == name and event["cat"] != "host"]
        return [(round(event["ts"] / 1e3, 6), round((event["ts"] + event["dur"]) / 1e3, 6)) for event in found]

    def work(self, device=0):
        """The operators in order, with a star on each recomputation."""
        found = [event["name"] for event in self.of(device, "X") if event["cat"] in {"compute", "recompute"}]
        return " ".join(found).replace(" (recomputed)", "*")

    def counter(self, name, device=0):
        """Each change of `memory` or `slowdown`: its time and the new value."""
        found = [event for event in self.of(device, "C") if event["name"] == name]
        return [(round(event["ts"] / 1e3, 6), *event["args"].values()) for event in found]

    def parts(self, device=0):
        """Those of the five parts that are not zero."""
        return {part: milliseconds(time) for part, time in self.devices[device].step_parts_s.items() if time}


@pytest.fixture
def simulate(dryepoch, tmp_path):
    """Takes operators (or a whole trace), tensors by name (bytes, or all their keys), one node and scenario keys."""

    def run(ops, tensors=None, node=None, status=0, timeline=True, **scenario):
        described = [
            {"name": name, **(keys if isinstance(keys, dict) else {"bytes": keys})}
            for name, keys in (tensors or {}).items()
        ]
        scenario["trace"] = ops if isinstance(ops, dict) else {"ops": ops, "tensors": described}
        if node is not None:
            scenario["cluster"] = {"nodes": [node]}
        (tmp_path / "s.json").write_text(json.dumps(scenario))
        done = dryepoch("run", "s.json", "--json", *(["--timeline", "t.json"] if timeline else []), cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        is_written = timeline and status in {0, 3}
        events = json.loads((tmp_path / "t.json").read_text())["traceEvents"] if is_written else []
        return Answer(json.loads(done.stdout), events)

    return run


@pytest.fixture(scope="session")
def op():
    """An operator of so many milliseconds. Its tensors are names in one string."""

    def make(name, time=0, reads="", out="", writes="", frees="", **keys):
        lists = {"in": reads, "out": out, "writes": writes, "frees": frees}
        return {"name": name, "time": f"{time}ms", **{key: names.split() for key, names in lists.items()}, **keys}

    return make
