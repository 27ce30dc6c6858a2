"""DDP's buckets and gradient accumulation. On these two GPUs, reducing a megabyte takes a millisecond."""

import pytest

PAIR = {"gpus": 2, "link": {"bandwidth": "1GB/s"}}


def gradients(**megabytes):
    return {name: {"bytes": f"{size}MB", "kind": "gradient"} for name, size in megabytes.items()}


@pytest.fixture
def backward(op):
    return lambda name, time, **keys: op(name, time, out=name, phase="backward", **keys)


def test_buckets_close_at_their_limits_and_follow_each_other(simulate, op, backward):
    # a and b pass 1 MiB at 2; c passes 25 MiB at 3, but waits until 5; d and e are left over.
    ops = [*(backward(name, 1) for name in "abcde"), op("step", 2, phase="update")]
    answer = simulate(ops, gradients(a=1, b=2, c=27, d=1, e=3), PAIR)
    assert answer.spans("all_reduce") == [(2, 5), (5, 32), (32, 36)]
    assert answer.spans("step") == [(36, 38)]
    assert answer.parts() == {"compute": 7, "communication": 31}


def test_bucket_sizes_can_be_set(simulate, backward):
    ops = [backward(name, 10) for name in "abc"]
    answer = simulate(ops, gradients(a=1, b=2, c=3), PAIR, parallel={"first_bucket": "3MB", "bucket": 1})
    assert answer.spans("all_reduce") == [(20, 23), (30, 33)]


def test_a_gradient_is_ready_after_its_last_writer(simulate, op, backward):
    ops = [backward("a", 1), backward("b", 1), op("tied", 8, writes="a", phase="backward")]
    assert simulate(ops, gradients(a=2, b=3), PAIR).spans("all_reduce") == [(2, 5), (10, 12)]


def test_a_bucket_waits_for_all_its_gradients(simulate, backward):
    ops = [backward("a", 9, stream=1), backward("b", 1)]
    assert simulate(ops, gradients(a=1, b=2), PAIR).spans("all_reduce") == [(9, 12)]


def test_gradients_are_reduced_though_no_phase_is_written(simulate, op):
    assert simulate([op("a", 1, out="a")], gradients(a=5), PAIR).steps == [6]


def test_buckets_that_are_copies_take_memory(simulate, backward):
    ops = [backward("a", 1), backward("b", 1)]
    assert simulate(ops, gradients(a=2, b=3), PAIR).peak == 5e6
    assert simulate(ops, gradients(a=2, b=3), PAIR, parallel={"buckets": "copies"}).peak == 10e6
    assert simulate(ops, gradients(a=2, b=3), parallel={"buckets": "copies"}).peak == 5e6


def test_accumulation_reduces_and_updates_once(simulate, op):
    # Microbatches of 24 / (2 * 3) = 4 samples: f takes 1 + 4 * 0.5, and y 4 MB.
    tensors = {"y": {"bytes_per_sample": "1MB"}, **gradients(dw=5)}
    ops = [
        op("zero", 1, phase="update"),
        op("f", 1, out="y", time_per_sample="0.5ms"),
        op("b", 2, "y", "dw", phase="backward"),
        op("step", 1, "dw", phase="update"),
    ]
    answer = simulate(ops, tensors, PAIR, batch=24, parallel={"microbatches": 3})
    assert answer.work() == "zero f b f b f b step"
    assert answer.spans("all_reduce") == [(16, 21)]
    assert (answer.peak, answer.devices[0].local_batch) == (9e6, 12)
    assert answer.summary["samples_per_s"] == pytest.approx(24 / 0.022)


def test_a_written_reduction_runs_in_the_last_microbatch_only(simulate, op, backward):
    ops = [backward("a", 1), op("c", collective="all_reduce", bytes="5MB", phase="backward")]
    answer = simulate(ops, gradients(a=5), PAIR, parallel={"microbatches": 3})
    assert (answer.spans("c"), answer.spans("all_reduce")) == ([(3, 8)], [])
    assert "no_sync" in answer.notes


@pytest.mark.parametrize(("collective", "reader"), [({"writes": "x"}, {"reads": "x"}), ({}, {"after": [1]})])
def test_an_all_reduce_that_the_pass_needs_runs_in_every_microbatch(simulate, op, collective, reader):
    ops = [
        op("a", 1, out="x", phase="backward"),
        op("c", collective="all_reduce", bytes="5MB", phase="backward", stream=1, **collective),
        op("b", 1, phase="backward", **reader),
    ]
    answer = simulate(ops, {"x": "5MB"}, PAIR, parallel={"microbatches": 3})
    assert answer.spans("c") == [(1, 6), (8, 13), (15, 20)]
    assert "no_sync" not in answer.notes
    resized = simulate({"ops": ops, "tensors": [{"name": "x"}], "world_size": 4}, node=PAIR)
    assert "tensor parallelism" in resized.notes


def test_an_accumulated_gradient_goes_when_it_is_freed(simulate, op, backward):
    ops = [backward("a", 1), op("zero", 1, frees="a", phase="update"), op("log", 1, workspace="6MB", phase="update")]
    assert simulate(ops, gradients(a=5), parallel={"microbatches": 3}).peak == 6e6


def test_the_slowest_replica_sets_the_step(simulate, backward):
    nodes = [{"link": PAIR["link"]}, {"link": PAIR["link"], "gpu": {"speed": 0.25}}, {"gpu": {"speed": 0.01}}]
    answer = simulate([backward("a", 2)], gradients(a=5), cluster={"nodes": nodes}, parallel={"data": 2})
    assert answer.parts() == {"compute": 2, "peers": 6, "communication": 5}
    assert "first 2 of the cluster's 3" in answer.notes


def test_ranks_with_different_gradients_are_refused(simulate, backward):
    def rank(size):
        return {"ops": [backward("a", 1)], "tensors": [{"name": "a", "bytes": size, "kind": "gradient"}]}

    for sizes in (1, 2), (0, 2), (2, 0):
        assert "not replicas" in simulate({"ranks": [rank(size) for size in sizes]}, status=2).message
