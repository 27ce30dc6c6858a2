"""The Perfetto timeline, read as plain JSON. conftest.py works out the scenarios' times; here they are microseconds."""

import json
from collections import defaultdict
from decimal import Decimal

GB = 10**9


def events(run, kind=None, device=None):
    text = run.timeline.read_text(encoding="utf-8")
    found = json.loads(text, parse_float=Decimal)["traceEvents"]
    if device is not None:
        (process,) = (e["pid"] for e in found if e["ph"] == "M" and f"device {device} " in e["args"].get("name", ""))
        found = [event for event in found if event["pid"] == process]
    return [event for event in found if kind in (None, event["ph"])]


def slices(run, *categories, device=None):
    return sorted((e["ts"], e["dur"], e["name"]) for e in events(run, "X", device) if e["cat"] in categories)


def counter(run, name, device):
    return [(e["ts"], *e["args"].values()) for e in events(run, "C", device) if e["name"] == name]


def test_shows_work_waiting_and_steps(simulate, ring):
    run = simulate(ring)
    assert slices(run, "step") == [(0, 280_000, "step 0"), (280_000, 250_000, "step 1")]
    assert slices(run, "compute", device=2) == [
        (0, 20_000, "f"),
        (20_000, 110_000, "b"),
        (280_000, 20_000, "f"),
        (300_000, 80_000, "b"),
    ]
    assert [s[:2] for s in slices(run, "collective", device=0)] == [(100_000, 180_000), (380_000, 150_000)]
    assert slices(run, "wait", device=0) == [(100_000, 30_000, "waiting for peers")]
    assert slices(run, "wait", device=2) == []
    assert {e["args"]["bytes"] for e in events(run, "X") if e["cat"] == "collective"} == {GB}


def test_slices_say_where_they_belong(simulate, ring):
    run = simulate(ring | {"parallel": {"microbatches": 2}})
    assert [e["args"] for e in events(run, "X", device=1) if e["name"] == "b"] == [
        {"step": step, "microbatch": microbatch, "phase": "backward", "layer": 3}
        for step in (0, 1)
        for microbatch in (0, 1)
    ]


def test_slices_nest_on_named_threads(simulate, ring):
    run = simulate(ring | {"jitter": 0.2})
    named = [(e["pid"], e["tid"]) for e in events(run, "M") if e["name"] == "thread_name"]
    assert len({thread for _, thread in named}) == len(named)
    open_until = defaultdict(list)
    for event in sorted(events(run, "X"), key=lambda e: (e["ts"], -e["dur"])):
        assert (event["pid"], event["tid"]) in named
        assert event["dur"] > 0
        enclosing = [end for end in open_until[event["tid"]] if end > event["ts"]]
        assert len(enclosing) == (event["name"] == "waiting for peers")
        assert all(event["ts"] + event["dur"] <= end for end in enclosing)
        open_until[event["tid"]].append(event["ts"] + event["dur"])


def test_shows_slowdowns_only_where_they_happen(simulate, ring):
    run = simulate(ring)
    assert counter(run, "slowdown", device=2) == [(0, 1), (50_000, 2), (110_000, 1)]
    assert counter(run, "slowdown", device=0) == []


def test_shows_memory_decisions_and_recomputation(simulate, tight):
    run = simulate(tight)
    assert dict(counter(run, "memory", device=0)) == {0: GB, 130_000: 3 * GB, 180_000: 0, 280_000: GB, 320_000: 0}
    assert [(e["ts"], e["name"], e["args"]) for e in events(run, "i", device=0)] == [
        (130_000, "drop", {"tensor": "x", "bytes": GB, "op": "hog", "step": 0}),
        (280_000, "recompute", {"tensor": "x", "bytes": GB, "op": "use", "step": 0}),
    ]
    assert slices(run, "recompute") == [(280_000, 30_000, "make (recomputed)")]


def test_nanoseconds_are_exact_in_a_long_run(simulate):
    """After 10^16 ns a double no longer holds every nanosecond."""
    times = ["1e7s", "1ns", "1002ns"]
    run = simulate({"trace": {"ops": [{"name": "op", "time": time} for time in times]}})
    assert slices(run, "compute")[2] == (Decimal("10000000000000.001"), Decimal("1.002"), "op")


def test_ends_where_a_job_runs_out_of_memory(simulate, tight):
    del tight["policies"]
    run = simulate(tight, status=3)
    assert slices(run, "compute", "step") == [(0, 30_000, "make"), (30_000, 100_000, "before")]


def test_names_stay_text(simulate, awkward_names):
    run = simulate(awkward_names)
    drop = events(run, "i")[0]["args"]
    assert (drop["tensor"], drop["op"]) == ('x "<b>"\n\x01 \u20ac\\', "caf?")
    assert slices(run, "compute")[2][2] == "caf?"
    assert r'\\"' not in run.timeline.read_text(encoding="utf-8"), "Perfetto cannot read a string that ends so"


def test_a_very_long_name_is_cut(simulate):
    run = simulate({"trace": {"ops": [{"name": "\x01" * 100_000, "time": 1}]}})
    assert slices(run, "compute")[0][2] == "\x01" * 4092 + "..."
