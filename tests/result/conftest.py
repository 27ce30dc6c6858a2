"""Scenarios whose results can be worked out by hand, and a way to run them."""

import json
from types import SimpleNamespace

import h5py
import pytest


@pytest.fixture
def ring():
    """Two steps on four GPUs: 100 ms of work, then a 1 GB all-reduce of 2 (3/4) 1 GB / (10 GB/s) = 150 ms.

    Device 2 does 30 ms of work between 50 and 110 ms, so the first step takes 280 ms and the second 250.
    """
    return {
        "trace": {
            "tensors": [
                {"name": "w", "bytes": "2GB", "kind": "parameter"},
                {"name": "y", "bytes": "250MB"},
                {"name": "dw", "bytes": "1GB", "kind": "gradient"},
            ],
            "ops": [
                {"name": "f", "layer": 3, "time": "20ms", "in": ["w"], "out": ["y"]},
                {"name": "b", "layer": 3, "phase": "backward", "time": "80ms", "in": ["y", "w"], "out": ["dw"]},
            ],
        },
        "cluster": {"nodes": [{"gpus": 4, "link": {"bandwidth": "10GB/s"}}]},
        "stragglers": [{"device": 2, "slowdown": 2, "from": "50ms", "until": "110ms"}],
        "steps": 2,
        "seed": 7,
    }


@pytest.fixture
def tight():
    """x is dropped at 130 ms to make room for big, and made again from 280 to 310 ms."""
    return {
        "trace": {
            "tensors": [{"name": "x", "bytes": "1GB"}, {"name": "big", "bytes": "3GB"}],
            "ops": [
                {"name": "make", "time": "30ms", "out": ["x"]},
                {"name": "before", "time": "100ms"},
                {"name": "hog", "time": "50ms", "out": ["big"]},
                {"name": "after", "time": "100ms"},
                {"name": "use", "phase": "backward", "time": "10ms", "in": ["x"]},
            ],
        },
        "cluster": {"nodes": [{"gpu": {"memory": "3GB"}}]},
        "policies": {"memory": {"use": "lru"}},
    }


@pytest.fixture
def awkward_names(tight):
    """The text of `tight` with names that hold markup, control characters and a byte that is not UTF-8."""
    text = json.dumps(tight).replace('"x"', r'"x \"<b>\"\n\u0001 \u20ac\\"').encode()
    return text.replace(b'"hog"', b'"caf\xe9"')


@pytest.fixture
def simulate(dryepoch, tmp_path):
    """Runs a scenario (a dict, or a file's bytes) and opens what it wrote."""
    opened = []

    def run(scenario, status=0, timeline=True):
        (tmp_path / "s.json").write_bytes(scenario if isinstance(scenario, bytes) else json.dumps(scenario).encode())
        flags = ["--timeline", "timeline.json"] if timeline else []
        done = dryepoch("run", "s.json", "--json", "-o", "result.h5", *flags, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        opened.append(h5py.File(tmp_path / "result.h5"))
        return SimpleNamespace(summary=json.loads(done.stdout), file=opened[-1], timeline=tmp_path / "timeline.json")

    yield run
    for file in opened:
        file.close()
