"""Host threads, streams and what they wait for. Times are in milliseconds."""

import pytest


def test_speed_divides_device_time_only(simulate, op):
    # The launch takes 2 and the operator 6 / 3.
    answer = simulate([op("a", 6, host_time="2ms")], node={"gpu": {"speed": 3}})
    assert answer.parts() == {"host": 2, "compute": 2}
    assert simulate([op("a", 6, host_time="2ms")], node={"host_speed": 4}).steps == [6.5]


def test_the_host_runs_ahead_into_the_next_step(simulate, op):
    # Only the first launch of the run shows.
    assert simulate([op("a", 5, host_time="1ms"), op("b", 5, host_time="1ms")], steps=3).steps == [11, 10, 10]


def test_a_slow_host_sets_the_pace(simulate, op):
    # Launches end at 4, 8, 12 and 16, and the steps at 9 and 17.
    answer = simulate([op("a", 1, host_time="4ms"), op("b", 1, host_time="4ms")], steps=2)
    assert answer.steps == [9, 8]
    assert answer.devices[0].busy_s == pytest.approx(0.004)


def test_a_sync_exposes_the_next_launch(simulate, op):
    ops = [op("a", 5, host_time="1ms"), op("item", kind="sync"), op("b", 5, host_time="2ms")]
    assert simulate(ops).spans("b") == [(8, 13)]


def test_a_sync_waits_for_all_streams_or_for_what_it_names(simulate, op):
    def start_of_b(**keys):
        ops = [op("side", 9, stream=1), op("a", 2), op("item", kind="sync", **keys), op("b", 1, host_time="1ms")]
        return simulate(ops).spans("b")[0][0]

    assert start_of_b() == 9 + 1
    assert start_of_b(after=[1]) == 2 + 1


def test_a_full_launch_queue_holds_the_host(simulate, op):
    # 1,024 launches are outstanding until `long` ends at 100, so the slow launch starts only then.
    def step(queued):
        ops = [op("long", 100), *[op("short")] * (queued - 1), op("last", 1, host_time="50ms")]
        return simulate(ops, timeline=False).steps

    assert step(1023) == [101]
    assert step(1024) == [151]


def test_gaps_do_not_follow_the_speed(simulate, op):
    assert simulate([op("a", 4), op("b", 4, gap="1ms")], node={"gpu": {"speed": 2}}).spans("b") == [(3, 5)]


def test_a_side_stream_starts_after_the_operator_before_it(simulate, op):
    answer = simulate([op("a", 2), op("side", 5, stream=1), op("free", 1, stream=2, detached=True), op("b", 1)])
    assert (answer.spans("side"), answer.spans("free"), answer.spans("b")) == ([(2, 7)], [(0, 1)], [(2, 3)])
    assert answer.steps == [7]
    assert answer.devices[0].busy_s == pytest.approx(0.007)


def test_after_names_an_operator_to_wait_for(simulate, op):
    assert simulate([op("side", 5, stream=1), op("a", 1), op("b", 1, after=[0])]).spans("b") == [(5, 6)]


def test_a_reader_waits_for_a_side_writer(simulate, op):
    ops = [op("side", 5, out="x", stream=1), op("a", 1), op("b", 1, "x")]
    assert simulate(ops, {"x": 1}).spans("b") == [(5, 6)]


def test_a_detached_operator_waits_for_its_tensors(simulate, op):
    ops = [op("a", 2, out="x"), op("b", 9), op("side", 1, "x", stream=1, detached=True)]
    assert simulate(ops, {"x": 1}).spans("side") == [(2, 3)]


def test_a_writer_waits_for_the_readers_of_every_stream(simulate, op):
    ops = [op("slow", 9, "w", stream=1), op("fast", 1, "w", stream=2), op("change", 1, writes="w")]
    assert simulate(ops, {"w": 1}).spans("change") == [(9, 10)]


def test_a_microbatch_waits_for_the_one_before_only_on_tensors_that_they_share(simulate, op):
    shared = [op("a", 1, "w"), op("side", 5, writes="w", stream=1)]
    assert simulate(shared, {"w": 1}, parallel={"microbatches": 3}).spans("a") == [(0, 1), (6, 7), (12, 13)]
    own = [op("a", 1, out="x"), op("b", 0, "x"), op("side", 5, writes="x", stream=1)]
    assert simulate(own, {"x": 1}, parallel={"microbatches": 3}).spans("a") == [(0, 1), (1, 2), (2, 3)]


def test_recorded_steps_play_in_a_cycle(simulate, op):
    assert simulate([op("a", 1), op("b", 2, step=1)], steps=5).steps == [1, 2, 1, 2, 1]


def test_all_five_parts_in_one_step(simulate, op):
    # Device 0: launch 1; make 2, hog 3; make again 2; use 4; device 1 is twice as slow, so it arrives at 1 + 22, which
    # is 11 later; then 2 (1/2) 5 MB / (1 GB/s) = 5.
    tensors = {"x": "6MB", "big": "6MB", "dw": {"bytes": "5MB", "kind": "gradient"}}
    ops = [op("make", 2, out="x", host_time="1ms"), op("hog", 3, out="big"), op("use", 4, "x", "dw", phase="backward")]
    answer = simulate(
        ops,
        tensors,
        {"gpus": 2, "gpu": {"memory": "11MB"}, "link": {"bandwidth": "1GB/s"}},
        stragglers=[{"device": 1, "slowdown": 2}],
        policies={"memory": {"use": "lru"}},
    )
    assert answer.parts(0) == {"host": 1, "compute": 9, "memory": 2, "peers": 11, "communication": 5}
    assert answer.parts(1) == {"host": 1, "compute": 18, "memory": 4, "communication": 5}
    assert answer.devices[0].busy_s == pytest.approx(0.027)
