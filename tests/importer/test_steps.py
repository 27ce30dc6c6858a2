"""Steps, phases and gradients, from a profile alone."""

import pytest

ACCUMULATE = "torch::autograd::AccumulateGrad"


def accumulate(profile, at, shape):
    profile.backward(at, at + 10, ACCUMULATE)
    profile.span(ACCUMULATE, at, 10, thread=2, shapes=[shape])
    profile.span("aten::detach", at + 1, 5, thread=2)


def passes(profile, at):
    profile.launch(at, at + 15, at + 65, "aten::linear", shapes=[[32, 10]])
    profile.backward(at + 100, at + 150)
    profile.launch(at + 100, at + 115, at + 165, thread=2)
    accumulate(profile, at + 160, [250, 10])


def update(profile, at):
    profile.annotate("Optimizer.step#SGD.step", at, 20)
    profile.launch(at, at + 15, at + 35, "aten::add_")


def train(profile, at):
    passes(profile, at)
    update(profile, at + 200)


def phases(rank):
    return [(op["name"], op.get("phase", "forward")) for op in rank["ops"][:-1]]


def reduced_bytes(user, *files):
    """Between two GPUs at a byte a second, an all-reduce takes a second for each byte."""
    return round(user.run(*files, node={"gpus": 2, "link": {"bandwidth": 1}})["step_time_s"])


ONE_STEP = [
    ("aten::linear", "forward"),
    ("aten::mm", "backward"),
    ("aten::detach", "backward"),
    ("aten::add_", "update"),
]


def test_phases_and_batch(user, profile):
    train(profile, 0)
    rank = user.imported(profile)
    assert phases(rank) == ONE_STEP
    assert rank["batch"] == 32


@pytest.mark.parametrize("name", ["Trainer::step", "ForwardBackward"])
def test_an_annotation_is_no_operator_whatever_its_name(user, profile, name):
    profile.annotate(name, 0, 300)
    train(profile, 0)
    assert phases(user.imported(profile)) == ONE_STEP


@pytest.mark.parametrize("copies", [1, 2])
def test_marks_give_the_steps_also_when_doubled(user, profile, view, copies):
    for number, (start, end) in enumerate([(0, 1000), (1000, 3000)]):
        train(profile, start + 10)
        for inset in range(copies):
            profile.step(start + inset, end - inset, number)
    assert user.run(profile, view=view)["steps_s"] == [1000e-6, 2000e-6]


@pytest.mark.parametrize("has_work", [False, True])
def test_a_last_mark_around_what_follows_the_loop_is_no_step(user, profile, view, has_work):
    train(profile, 0)
    profile.step(0, 1000)
    profile.step(1000, 1100, 2)
    profile.call("cudaDeviceSynchronize", 1050)
    if has_work:
        profile.launch(1010, 1025, 1030, "aten::mean")
    assert user.run(profile, view=view)["steps_s"] == [1000e-6]


def test_with_no_marks_the_optimizer_ends_each_step(user, profile):
    for at in (0, 1000, 2000):
        passes(profile, at)
        train(profile, at + 300)
    assert user.info(profile)["ranks"][0]["steps"] == 3
    assert user.run(profile)["steps_s"][1:] == pytest.approx([1000e-6, 1000e-6])


def test_with_neither_it_is_one_step_and_says_so(user, profile):
    passes(profile, 0)
    passes(profile, 1000)
    info = user.info(profile)
    assert info["ranks"][0]["steps"] == 1
    assert any("counts as one step" in note for note in info["notes"])


def test_a_step_lasts_until_its_kernels_end_when_the_host_runs_ahead(user, profile, view):
    for number in range(2):
        profile.launch(100 * number, 15 + 5000 * number, 5015 + 5000 * number)
        profile.step(100 * number, 100 * number + 100, number)
    assert user.run(profile, view=view)["steps_s"] == pytest.approx([5015e-6, 5000e-6])


def test_gradients_that_accumulate_are_reduced_once(user, profile):
    passes(profile, 0)
    train(profile, 300)
    assert reduced_bytes(user, profile) == 250 * 10 * 4


def test_a_reentrant_checkpoints_input_is_no_parameter(user, profile):
    sequence = {"Sequence number": 3}
    profile.span("CheckpointFunction", 0, 50, shapes=[[], [32, 10]], **sequence)
    profile.launch(10, 25, 75)
    profile.backward(100, 300, "CheckpointFunctionBackward")
    profile.span("CheckpointFunctionBackward", 101, 198, thread=2, **sequence)
    profile.launch(110, 125, 175, thread=2)
    for at, shape in [(200, [32, 10]), (220, [100]), (240, [32, 10])]:
        accumulate(profile, at, shape)
    update(profile, 400)
    assert reduced_bytes(user, profile) == (320 + 100) * 4


def test_data_parallelism_without_shapes_says_how_to_record(user, profile):
    train(profile, 0)
    for event in profile.events:
        event["args"].pop("Input Dims", None)
    assert "record_shapes=True" in user.run(profile, node={"gpus": 2}, status=2)["message"]


def test_old_pytorchs_sums_between_backward_nodes_are_backward(user, profile):
    profile.launch(0, 15, 65, "aten::linear")
    profile.backward(100, 150)
    profile.launch(100, 115, 165, thread=2)
    profile.launch(160, 175, 185, "aten::add", thread=2)
    accumulate(profile, 200, [10])
    update(profile, 300)
    assert phases(user.imported(profile)) == [*ONE_STEP[:2], ("aten::add", "backward"), *ONE_STEP[2:]]


def test_the_next_microbatchs_forward_pass_stays_forward(user, profile):
    for at in (0, 200):
        profile.span("aten::linear", at, 50, **{"Sequence number": at})
        profile.backward(at + 100, at + 150, thread=1)
        profile.launch(at + 100, at + 115, at + 165)
    assert phases(user.imported(profile)) == ONE_STEP[:2] * 2


def test_a_step_that_starts_idle_says_that_a_long_run_is_faster(user, profile):
    profile.launch(1000, 1015, 3015)
    profile.step(0, 1010)
    # Later steps hide the host's 1,015 us of 3,015 behind the kernel before.
    assert any("about 34% shorter" in note for note in user.run(profile)["notes"])
    longer = user.run(profile, steps=100)
    assert longer["steps_s"] == pytest.approx([3015e-6] + [2000e-6] * 99, abs=1.5e-6)
    assert not any("long run" in note for note in longer["notes"])


def test_a_step_that_synchronises_is_like_a_long_runs(user, profile):
    profile.launch(1000, 1015, 3015)
    profile.call("cudaDeviceSynchronize", 1010, 3025)
    profile.step(0, 3025)
    assert not any("long run" in note for note in user.run(profile)["notes"])


@pytest.mark.parametrize(("earlier", "lead_us"), [("gemm", 250), ("Memcpy HtoD (Pinned -> Device)", 500)])
def test_a_faster_gpu_shortens_only_the_computation_left_from_before(user, profile, view, earlier, lead_us):
    profile.work(profile.call("cudaLaunchKernel", -15), 0, 500, earlier)
    profile.launch(1000, 1015, 1115)
    profile.step(0, 3000)
    assert user.step_us(profile, view=view) == 3000 - 500
    assert user.step_us(profile, view=view, speed=2) == 3000 - lead_us
