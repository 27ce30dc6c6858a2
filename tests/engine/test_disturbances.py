"""Stragglers, degraded links and jitter. Statistical bounds are about four standard errors wide."""

import statistics
from itertools import pairwise

import pytest


def test_a_slowdown_acts_on_work_in_flight(simulate, op):
    # 2 done by 2; 2 more by 8; the other 6 by 14.
    answer = simulate([op("a", 10)], stragglers=[{"device": 0, "slowdown": 3, "from": "2ms", "until": "8ms"}])
    assert answer.steps == [14]
    assert answer.counter("slowdown") == [(0, 1), (2, 3), (8, 1)]


def test_stragglers_multiply_and_spare_the_host_and_transfers(simulate, op):
    ops = [op("a", 1, host_time="1ms"), op("copy", 2, kind="copy_in")]
    answer = simulate(ops, stragglers=[{"device": 0, "slowdown": 2}, {"devices": [0], "slowdown": 3}])
    assert answer.parts() == {"host": 1, "compute": 6, "communication": 2}


def test_a_window_of_steps(simulate, op):
    stragglers = [{"device": 1, "slowdown": 4, "from_step": 1, "until_step": 3}]
    assert simulate([op("a", 1)], node={"gpus": 2}, steps=4, stragglers=stragglers).steps == [1, 4, 4, 1]


@pytest.mark.parametrize(
    ("window", "is_missed"),
    [({"from_step": 2}, True), ({"from": "3ms"}, True), ({"from_step": 1}, False), ({"from": "1.5ms"}, False)],
)
@pytest.mark.parametrize(("key", "target"), [("stragglers", {}), ("degraded_links", {"link": "link"})])
def test_a_window_outside_the_run_is_noted(simulate, op, key, target, window, is_missed):
    disturbance = {"device": 0, "slowdown": 2, **target, **window}
    answer = simulate([op("a", 1)], node={"gpus": 2, "link": {"bandwidth": "1GB/s"}}, steps=2, **{key: [disturbance]})
    assert (f"{key}[0] holds in no step: the run has 2," in answer.notes) == is_missed


def test_rotation_by_steps(simulate, op):
    stragglers = [{"kind": "rotating", "devices": [2, 0], "every_steps": 2, "from_step": 1, "slowdown": 3}]
    answer = simulate([op("a", 1)], node={"gpus": 3}, steps=6, stragglers=stragglers)
    durations = [[end - start for start, end in answer.spans("a", device)] for device in range(3)]
    assert durations == [[1, 1, 1, 3, 3, 1], [1] * 6, [1, 3, 3, 1, 1, 3]]


def test_rotation_by_time(simulate, op):
    # Turns of 4 from 1, each of which costs 2. The third ends at 13, when device 0 is slowed again with 1 left.
    stragglers = [{"kind": "rotating", "every": "4ms", "from": "1ms", "slowdown": 2}]
    answer = simulate([op("a", 12)], node={"gpus": 3}, stragglers=stragglers)
    assert [answer.spans("a", device) for device in range(3)] == [[(0, 15)], [(0, 14)], [(0, 14)]]


def test_devices_turn_slow_independently_by_chance(simulate, op):
    # A step is slow with probability 1 - 0.8^2 = 0.36; the standard error is 0.0076.
    stragglers = [{"kind": "random", "probability": 0.2, "slowdown": 2}]
    steps = simulate([op("a", 1)], node={"gpus": 2}, steps=4000, stragglers=stragglers, timeline=False).steps
    assert set(steps) == {1, 2}
    assert steps.count(2) / 4000 == pytest.approx(0.36, abs=0.03)


def test_a_slowdown_is_drawn_for_each_step(simulate, op):
    stragglers = [{"device": 0, "slowdown": {"distribution": "gamma", "mean": 5, "sd": 1}}]
    steps = simulate([op("a", 1)], steps=4000, stragglers=stragglers, timeline=False).steps
    assert statistics.mean(steps) == pytest.approx(5, abs=0.07)
    assert statistics.stdev(steps) == pytest.approx(1, abs=0.05)


def test_random_spells(simulate, op):
    # About 2,000 spells of 1 ms, after waits whose mean and deviation are 3 ms.
    interval = {"distribution": "exponential", "mean": "3ms"}
    stragglers = [{"kind": "random", "interval": interval, "duration": "1ms", "slowdown": 2}]
    changes = simulate([op("a", 7000)], stragglers=stragglers).counter("slowdown")
    lengths = {1: [], 2: []}
    for (start, factor), (end, _) in pairwise(changes):
        lengths[factor].append(end - start)
    assert lengths[2] == pytest.approx([1] * len(lengths[2]))
    assert statistics.mean(lengths[1]) == pytest.approx(3, abs=0.27)
    assert statistics.stdev(lengths[1]) == pytest.approx(3, abs=0.4)


def test_a_degraded_link_acts_on_bytes_in_flight(simulate, op):
    # 2 MB by 2; 1 MB at a half by 4; 1 MB at a quarter by 8; 1 MB at a half by 10; the last 5 MB by 15.
    degraded = [
        {"link": "link", "device": 1, "slowdown": 2, "from": "2ms", "until": "10ms"},
        {"link": "link", "device": 1, "slowdown": 2, "from": "4ms", "until": "8ms"},
        {"link": "link", "device": 0, "slowdown": 3, "from_step": 2},
    ]
    node = {"gpus": 2, "link": {"bandwidth": "1GB/s"}}
    answer = simulate([op("c", collective="all_reduce", bytes="10MB")], node=node, steps=3, degraded_links=degraded)
    assert answer.steps == [15, 10, 30]


def test_jitter_is_independent_for_each_operator_and_microbatch(simulate, op):
    # Four times of 1 +- 0.2 make 4 +- 0.4.
    keys = {"steps": 3000, "jitter": 0.2, "parallel": {"microbatches": 2}, "timeline": False}
    steps = simulate([op("a", 1), op("b", 1)], **keys).steps
    assert statistics.mean(steps) == pytest.approx(4, abs=0.03)
    assert statistics.stdev(steps) == pytest.approx(0.4, abs=0.025)


def test_every_policy_meets_the_same_noise(simulate, op):
    ops = [op("make", 2, out="x"), op("hog", 3, out="big"), op("use", 4, "x")]
    stragglers = [{"kind": "random", "probability": 0.5, "slowdown": {"distribution": "normal", "mean": 3, "sd": 0.5}}]

    def durations(device=0, **keys):
        answer = simulate(ops, {"x": 5, "big": 5}, {"gpus": 2}, steps=6, jitter=0.1, stragglers=stragglers, **keys)
        assert answer.devices[0].recomputations == (6 if "policies" in keys else 0)
        return [round(end - start, 6) for name in ("make", "hog", "use") for start, end in answer.spans(name, device)]

    plain = durations()
    assert durations(policies={"memory": {"use": "lru", "budget": 5}}) == plain
    assert not set(durations(device=1)) & set(plain)
    assert not set(durations(seed=2)) & set(plain)


@pytest.mark.parametrize(
    ("straggler", "message"),
    [
        ({"device": 2}, "no device 2"),
        ({}, 'give one of "device" and "devices"'),
        ({"devices": [1, 1]}, "listed twice"),
        ({"device": 0, "from": 2, "until": 1}, "ends before it starts"),
        ({"kind": "rotating"}, '"every" and "every_steps"'),
        ({"kind": "random", "interval": 1}, '"interval" and "duration"'),
        ({"device": 0, "slowdown": {"distribution": "normal", "mean": 2}}, 'needs "sd"'),
    ],
)
def test_bad_stragglers(simulate, op, straggler, message):
    answer = simulate([op("a", 1)], node={"gpus": 2}, stragglers=[{"slowdown": 2, **straggler}], status=2)
    assert "stragglers[0]" in answer.message
    assert message in answer.message


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"link": "link", "node": 0}, "say which link"),
        ({"link": "nic", "node": 1}, "no node 1"),
        ({"link": "nic", "node": 0}, "no bandwidth to divide"),
        ({"link": "rack", "device": 0}, "no bandwidth to divide"),
    ],
)
def test_bad_degraded_links(simulate, op, link, message):
    assert message in simulate([op("a", 1)], degraded_links=[{"slowdown": 2, **link}], status=2).message
