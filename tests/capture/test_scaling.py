"""A capture at one batch, asked about another."""

import json

import pytest


def amounts(rank, batch):
    """Each tensor's bytes, and each operator's FLOPs."""

    def at(record, key):
        return round(record.get(key, 0) + batch * record.get(f"{key}_per_sample", 0))

    flops = [at(op, "flops") for op in rank["ops"]]
    return {tensor["name"]: at(tensor, "bytes") for tensor in rank["tensors"]}, [count for count in flops if count]


@pytest.mark.parametrize("name", ["mlp", "sequence_first"])
def test_one_capture_gives_the_sizes_of_another(captured, name):
    assert amounts(captured(name).ranks()[0], 10) == amounts(captured(name, 10).ranks()[0], 10)


def test_two_captures_are_exact_where_rules_are_not(captured, ask, tmp_path):
    """The loop puts seven rows of its own before the batch, so its sizes are not in proportion."""
    small, large, third = (captured("prompted", batch) for batch in (3, 7, 12))
    assert small.info("--batch", 12)["ranks"][0]["flops"] != third.info()["ranks"][0]["flops"]
    joined = type(small)(tmp_path / "joined.h5", ask)
    ask("import", small.path, large.path, "-o", joined.path)
    assert amounts(joined.ranks()[0], 12) == amounts(third.ranks()[0], 12)
    assert joined.info("--batch", 12)["ranks"][0]["flops"] == 3 * 2 * (7 + 12) * 40 * 30
    assert joined.peak("--set", "batch=12") == pytest.approx(third.peak(), rel=0.01)
    assert joined.run()["step_time_s"] == large.run()["step_time_s"]


def test_scaled_times_are_marked_and_grow(captured):
    trace = captured("sequence_first")
    same, double = trace.run("--set", "view=graph"), trace.run("--set", "batch=12")
    assert same["time_origins"]["measured"] == 1
    assert double["time_origins"]["scaled"] > 0.5
    assert same["step_time_s"] < double["step_time_s"] < 2 * same["step_time_s"]
    assert any("scaled by rule from one capture" in note for note in double["notes"])


def test_times_are_fitted_to_a_line_and_one_that_does_not_rise_is_noted(ask, tmp_path):
    def written(batch, time):
        op = {"name": "aten::mm", "time": time, "origin": "measured", "shapes": f"[[{batch}]]"}
        path = tmp_path / f"{batch}.json"
        path.write_text(json.dumps({"rank": 0, "mode": "cpu", "capture": "{}", "batch": batch, "ops": [op]}))
        return path

    rising = ask("run", written(2, "5ms"), written(4, "8ms"), "--set", "batch=10")
    assert (rising["step_time_s"], rising["notes"]) == (pytest.approx(0.002 + 10 * 0.0015), [])
    flat = ask("run", written(2, "9ms"), written(4, "8ms"), "--set", "batch=10")
    assert flat["step_time_s"] == 0.008
    assert "took no longer" in flat["notes"][0]


def test_different_graphs_are_not_fitted(captured, dryepoch):
    done = dryepoch("info", captured("mlp", 10).path, captured("sequence_first").path)
    assert (done.returncode, "only captures of one static graph" in done.stderr) == (2, True)


def test_correcting_the_batch_changes_no_amount(captured, ask, tmp_path):
    trace = captured("mlp")
    ask("import", trace.path, "--batch", 3, "-o", tmp_path / "three.h5")
    assert ask("info", tmp_path / "three.h5")["ranks"][0]["flops"] == trace.info()["ranks"][0]["flops"]
    assert ask("run", tmp_path / "three.h5")["devices"][0]["peak_allocated_bytes"] == trace.peak()


def test_a_shapes_only_trace_has_memory_and_no_time(captured):
    trace = captured("trainer", mode="shapes")
    summary = trace.run()
    assert trace.info()["ranks"][0]["mode"] == "shapes"
    assert summary["step_time_s"] is summary["samples_per_s"] is summary["devices"][0]["busy_s"] is None
    # Two tables; three layers of attention, feed-forward, norms and LoRA; and the last norm.
    layer = 2 * 128 * 128 + 2 * 128 * 64 + 3 * 128 * 344 + 2 * 128 + 8 * (2 * 128 + 128 + 64)
    assert summary["devices"][0]["peak_by_kind_bytes"]["parameter"] == 4 * (2 * 2000 * 128 + 3 * layer + 128)
    assert trace.peak("--set", "batch=12") > trace.peak()
