"""Files that a release stored, or that were written against it, still give their answers. Never rewrite them."""

import json
from pathlib import Path

import h5py
import pytest

STORED = Path(__file__).parent / "1"

# 12 ms of passes, 2 ms to recompute `a`, 10 MB reduced at 1 GB/s, and 1 ms of update. In the second step the
# straggler doubles all but the reduction.
STEPS_S = [0.025, 0.040]
PEAK_BYTES = 210e6  # the weights and two activations


def summary(dryepoch, *arguments):
    done = dryepoch("run", *arguments, "--json", cwd=STORED)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)


def layout(path):
    """Each object's path, with its units, and each attribute's."""
    with h5py.File(path) as file:
        names = ["/"]
        file.visit(names.append)
        objects = {(name, file[name].attrs.get("units")) for name in names}
        return objects | {(name, f"@{key}") for name in names for key in file[name].attrs}


def fields(value, path=""):
    if isinstance(value, dict):
        return {path}.union(*(fields(member, f"{path}.{key}") for key, member in value.items()))
    return fields(value[0], path) if isinstance(value, list) and value else {path}


@pytest.mark.parametrize("trace", ["trace.h5", "trace.json"])
def test_the_scenario_and_its_policy_run(dryepoch, trace):
    answer = summary(dryepoch, "scenario.json", "--set", f"trace={trace}")
    assert answer["steps_s"] == pytest.approx(STEPS_S)
    assert answer["devices"][0]["peak_allocated_bytes"] == PEAK_BYTES
    assert answer["policy_printed"] == [
        "a 60000000 0.005 0.002 0.005 210000000 250000000",
        "0 step update 0 0 0.001",
        "1 step update 0 0 0.002",
    ]


@pytest.mark.parametrize("trace", ["timeline.h5", "timeline.json"])
def test_the_timeline_replays(dryepoch, trace):
    # Kernels of 1 and 2 ms are halved. The 0.5 ms that the host takes between them is not.
    assert summary(dryepoch, trace, "--set", "cluster.nodes.0.gpu.speed=2")["gpu_span_s"] == pytest.approx(0.002)


@pytest.mark.parametrize("name", ["trace", "timeline"])
def test_a_stored_trace_opens_whole(dryepoch, tmp_path, name):
    for form in "h5", "json":
        assert dryepoch("import", STORED / f"{name}.{form}", "-o", tmp_path / f"from_{form}.json").returncode == 0
    assert (tmp_path / "from_h5.json").read_text() == (tmp_path / "from_json.json").read_text()


def test_results_keep_every_name_and_unit(dryepoch, tmp_path):
    answer = summary(dryepoch, "scenario.json", "-o", tmp_path / "result.h5")
    assert layout(STORED / "result.h5") - layout(tmp_path / "result.h5") == set()
    with h5py.File(STORED / "result.h5") as stored:
        assert list(stored["steps/duration_s"]) == pytest.approx(STEPS_S)
        assert fields(json.loads(stored["summary"][()])) - fields(answer) == set()


def test_the_scenario_inside_a_result_runs_again(dryepoch, tmp_path):
    for name in "trace.h5", "policy.lua":
        (tmp_path / name).symlink_to(STORED / name)
    with h5py.File(STORED / "result.h5") as stored:
        (tmp_path / "again.json").write_bytes(stored["scenario"][()])
    assert summary(dryepoch, tmp_path / "again.json")["steps_s"] == pytest.approx(STEPS_S)
