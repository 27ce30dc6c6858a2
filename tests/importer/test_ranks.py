"""Collectives between recorded ranks: matching, slow ranks, other sizes and other links."""

import pytest

SLOW_FIRST = [{"device": 0, "slowdown": 3}]


def ddp_step(profile, at, compute_us, reduced_at, number=1, **collective):
    """Computes from 15 us on, reduces 1 MB until `reduced_at`, and then updates for 100 us."""
    profile.backward(at, at + 10, thread=1)
    profile.launch(at, at + 15, at + 15 + compute_us)
    profile.collective(at + 20, at + 15 + compute_us, at + reduced_at, **collective)
    profile.call("cudaStreamWaitEvent", at + 40)
    profile.launch(at + 60, at + reduced_at, at + reduced_at + 100, "aten::add_")
    profile.call("cudaDeviceSynchronize", at + 80, at + reduced_at + 110)
    profile.step(at, at + reduced_at + 110, number)


def two_ranks(record, **collective):
    """Rank 0 waits 1000 us for rank 1, and the collective itself takes 500. Their clocks are hours apart."""
    ranks = [record(rank=rank, world_size=2, origin_us=10**6 + rank * 10**10) for rank in range(2)]
    for profile, compute_us in zip(ranks, (1000, 2000), strict=True):
        ddp_step(profile, 0, compute_us, 2515, **collective)
    return ranks


def near(time_us):
    """Work that waits for another stream wakes up after 1 us, unless the recording shows otherwise."""
    return pytest.approx(time_us, abs=2)


def notes(summary):
    return " ".join(summary["notes"])


def test_a_collective_starts_when_its_last_rank_arrives(user, record, view):
    ranks = two_ranks(record)
    assert user.step_us(*reversed(ranks), view=view) == near(2625)
    assert user.step_us(*ranks, view=view, stragglers=[{"device": 0, "slowdown": 1.5}]) == near(2625 + 50)
    assert user.step_us(*ranks, view=view, stragglers=SLOW_FIRST) == near(15 + 3000 + 500 + 300 + 10)
    assert user.step_us(*ranks, view=view, node={"gpus": 2}, speed=2) == near(15 + 1000 + 500 + 50 + 10)


@pytest.mark.parametrize(("gpus", "reduce_us"), [(2, 1000), (4, 1500)])
def test_links_time_the_collective(user, record, view, gpus, reduce_us):
    node = {"gpus": gpus, "link": {"bandwidth": "1GB/s"}}
    assert user.step_us(*two_ranks(record), view=view, node=node) == near(2015 + reduce_us + 110)


def test_another_size_keeps_the_recorded_bandwidth(user, record, view):
    assert user.step_us(*two_ranks(record), view=view, node={"gpus": 8}) == near(2015 + 500 * 2 * 7 / 8 + 110)


def test_a_collective_on_the_compute_stream(user, record, view):
    ranks = two_ranks(record, stream=7)
    assert user.step_us(*ranks, view=view, stragglers=SLOW_FIRST) == near(15 + 3000 + 500 + 300 + 10)


@pytest.mark.parametrize(
    "setting", [{"bucket": "1MB"}, {"first_bucket": 1}, {"buckets": "views"}, {"collective": "tree"}]
)
def test_a_setting_that_recorded_collectives_ignore_is_noted(user, record, setting):
    ranks = two_ranks(record)
    assert "no effect" not in notes(user.run(*ranks))
    assert "no effect" in notes(user.run(*ranks, parallel=setting))


def test_links_need_the_size(user, record):
    ranks = two_ranks(record, elements=-1)
    message = user.run(*ranks, node={"gpus": 2, "link": {"bandwidth": "1GB/s"}}, status=2)["message"]
    assert "does not give its size" in message


def test_an_annotations_shapes_give_the_size(user, record):
    profile = record(rank=0, world_size=2)
    profile.annotate("nccl:all_reduce", 0, 20, shapes=[[1000]])
    profile.work(profile.call("cudaLaunchKernel", 5), 20, 120, "_Z39ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t")
    kernel = user.imported(profile)["activities"][-1]
    assert (kernel["kind"], kernel["collective"], kernel["bytes"]) == ("collective", "all_reduce", 4000)


def test_only_replicas_can_be_resized(user, record):
    ranks = two_ranks(record, kind="all_to_all")
    assert "not plain replicas" in user.run(*ranks, node={"gpus": 4}, status=2)["message"]


def test_one_rank_of_a_job_says_that_its_times_include_waiting(user, record):
    summary = user.run(two_ranks(record)[0])
    assert summary["step_time_s"] == pytest.approx(2625e-6)
    assert "Only 1 of the job's 2 ranks" in notes(summary)


def test_ranks_must_be_one_jobs(user, record):
    first, second = two_ranks(record)
    assert "two traces are rank 0" in user.info(first, first, status=2)["message"]
    ddp_step(second, 3000, 1000, 1515, number=2)
    assert "record the same steps" in user.run(first, second, status=2)["message"]


def test_accumulation_needs_a_collective_in_one_phase_on_all_ranks(user, record):
    first, second = two_ranks(record)
    second.events = [event for event in second.events if "autograd" not in event["name"]]
    assert "different phases" in user.run(first, second, parallel={"microbatches": 2}, status=2)["message"]


ENDS = [1015, 2415, 3215, 5015, 6115, 8015]


@pytest.mark.parametrize("recorded", [[range(6), range(1, 6)], [range(5), range(6)], [range(5), range(1, 6)]])
def test_recordings_that_start_or_end_apart_are_aligned(user, record, recorded):
    ranks = [record(rank=rank, world_size=2) for rank in range(2)]
    for profile, numbers in zip(ranks, recorded, strict=True):
        for number in numbers:
            profile.collective(ENDS[number] - 515, ENDS[number] - 500, ENDS[number])
    summary = user.run(*ranks)
    assert summary["gpu_span_s"] == pytest.approx(7500e-6)
    assert f"{12 - sum(map(len, recorded))} collective" in notes(summary)


def test_a_groups_collectives_match_across_streams(user, record):
    ranks = [record(rank=rank, world_size=2) for rank in range(2)]
    for rank, profile in enumerate(ranks):
        for number, kind in enumerate(["allreduce", "broadcast", "allreduce"]):
            profile.collective(1000 * number, 1000 * number + 15, 1000 * number + 515, kind, stream=20 + number % 2)
        if rank == 1:
            profile.events.sort(key=lambda event: event["tid"] != 21)
    assert "could not be matched" not in notes(user.run(*ranks))


@pytest.mark.parametrize("peers", [(3, 1), (None, None)])
def test_a_send_meets_its_receive_with_or_without_its_peers_rank_in_the_job(user, record, view, peers):
    sender, receiver = (record(rank=rank, world_size=4) for rank in (1, 3))
    group = {"group": "5", "Process Group Ranks": "[1, 3]"}
    sender.launch(0, 15, 1015)
    sender.collective(20, 1015, 1515, "send", **group, **{"Dst Rank": peers[0]})
    receiver.collective(0, 15, 1515, "recv", stream=7, **group, **{"Src Rank": peers[1]})
    receiver.launch(20, 1515, 2515)
    assert user.span_us(sender, receiver, view=view, stragglers=SLOW_FIRST) == near(3000 + 500 + 1000)


@pytest.mark.parametrize("group", ["0", ""])
def test_a_pipelines_batched_sends_match_by_their_ends(user, record, view, group):
    stages = [record(rank=rank, world_size=3) for rank in range(3)]
    batch = {"name": "ncclDevKernel_SendRecv", "op": "c10d::send"}
    for rank, stage in enumerate(stages):
        stage.collective(0, 15, 115, group=group, size=3, stream=7)
        ready = 115 + 1100 * rank
        if rank > 0:
            stage.launch(20, 115, ready, **batch)
        stage.launch(40, ready, ready + 1000)
        if rank < 2:
            stage.launch(60, ready + 1000, ready + 1100, **batch)
    assert user.span_us(*stages, view=view) == 3300
    assert user.span_us(*stages, view=view, stragglers=SLOW_FIRST) == 3300 + 2000


def test_gloo_ranks_hold_each_other_up(user, record, view):
    ranks = [record(rank=rank, world_size=2) for rank in range(2)]
    for profile, compute_us in zip(ranks, (1000, 2000), strict=True):
        profile.backward(0, compute_us + 10, thread=1)
        profile.span("aten::mm", 0, compute_us)
        profile.span("c10d::allreduce_", compute_us, 10)
        profile.annotate("gloo:all_reduce", compute_us + 10, 2500 - compute_us, thread=3, shapes=[[250_000]])
        profile.span("aten::add_", 2510, 100)
        profile.step(0, 2610)
    assert user.step_us(*ranks, view=view) == near(2610)
    assert user.step_us(*ranks, view=view, stragglers=SLOW_FIRST) == near(3030 + 500 + 300)
    assert user.step_us(*ranks, view=view, node={"gpus": 2, "link": {"bandwidth": "1GB/s"}}) == near(3110)


def test_gloo_beside_a_gpu_is_noted(user, profile):
    profile.launch(0, 15, 115)
    profile.annotate("gloo:all_reduce", 200, 500, thread=3)
    assert "gloo collectives of a GPU profile" in notes(user.info(profile))
