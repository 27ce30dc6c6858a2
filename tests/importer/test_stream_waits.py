"""What device work waits for. Copies keep their time on a faster GPU, which shows who waits for them."""

import pytest

COPY = "Memcpy HtoD (Pinned -> Device)"


def wait_for_copy(profile, has_records, start):
    profile.work(profile.call("cudaMemcpyAsync", 0), 15, 1015, COPY, stream=9)
    event = profile.call("cudaEventRecord", 10)
    profile.launch(20, 35, start if has_records else 235)
    wait = profile.call("cudaStreamWaitEvent", 30)
    profile.launch(40, start, start + 1000)
    profile.step(0, 60)
    if has_records:
        profile.target(wait, stream=7, record=event, record_stream=9)


def test_a_recorded_wait_holds_though_it_cost_nothing_then(user, profile, view):
    wait_for_copy(profile, has_records=True, start=1635)
    assert user.step_us(profile, view=view) == 2635
    assert user.step_us(profile, view=view, speed=4) == 1015 + 250


def test_a_wait_passes_through_a_stream_with_no_work(user, profile, view):
    profile.work(profile.call("cudaMemcpyAsync", 0), 15, 1015, COPY, stream=9)
    profile.launch(10, 25, 1625)
    for at, source, waiter in [(20, 9, 30), (40, 30, 7)]:
        event = profile.call("cudaEventRecord", at)
        profile.target(profile.call("cudaStreamWaitEvent", at + 10), stream=waiter, record=event, record_stream=source)
    profile.launch(60, 1625, 2625)
    profile.step(0, 80)
    assert user.step_us(profile, view=view, speed=4) == 1015 + 250


def test_a_wait_with_no_record_is_inferred_from_the_timing(user, profile, view):
    profile.launch(0, 15, 1015, stream=9)
    profile.call("cudaEventRecord", 10)
    profile.call("cudaStreamWaitEvent", 20)
    profile.launch(30, 1020, 3020)
    profile.step(0, 60)
    assert user.step_us(profile, view=view, speed=2) == pytest.approx(515 + 5 + 1000, abs=5)


def test_an_inferred_wait_for_a_copy_does_not_shrink(user, profile, view):
    wait_for_copy(profile, has_records=False, start=1016)
    assert user.step_us(profile, view=view, speed=4) == pytest.approx(1016 + 250, abs=1)


def test_streams_with_no_wait_stay_independent(user, profile, view):
    profile.work(profile.call("cudaMemcpyAsync", 0), 15, 1015, COPY, stream=9)
    profile.launch(20, 35, 1016)
    profile.launch(40, 1016, 4035)
    profile.step(0, 60)
    assert user.step_us(profile, view=view, speed=4) == 35 + 1000


def test_kernels_launched_before_the_recording_hold_up_later_ones(user, profile):
    profile.work(1, 0, 1000)
    profile.work(2, 1000, 2000)
    profile.launch(100, 2000, 3000)
    assert user.info(profile)["kernels"] == 3
    assert user.span_us(profile, speed=2) == 1500


def test_a_kernel_whose_launch_is_missing_follows_the_call_before(user, profile, view):
    profile.launch(0, 15, 115)
    profile.call("cudaStreamIsCapturing", 1000)
    profile.work(next(profile.ids), 1015, 1115)
    profile.launch(2000, 2015, 2115)
    assert user.span_us(profile, view=view, speed=2) == 2000 + 50
    assert user.span_us(profile, view=view, speed=0.05) == pytest.approx(3 * 2000, abs=2)


def test_a_profile_with_no_launches_is_one_step_of_all_its_kernels(user, profile):
    profile.span("aten::mm", 0, 10)
    profile.step(0, 20)
    profile.work(1, 0, 1000)
    profile.work(2, 1000, 3000)
    assert user.step_us(profile) == 3000
    assert user.step_us(profile, speed=2) == 1500
    assert "no launches" in user.info(profile)["notes"][0]


def test_one_graph_launch_owns_kernels_on_several_streams(user, profile, view):
    launch = profile.call("cudaGraphLaunch", 0)
    profile.work(launch, 15, 1015)
    profile.work(launch, 1015, 2015, stream=9)
    profile.work(launch, 2015, 3015)
    profile.call("cudaDeviceSynchronize", 20, 3025)
    profile.step(0, 3025)
    assert user.step_us(profile, view=view) == pytest.approx(3025, abs=2)
    assert user.step_us(profile, view=view, speed=2) == pytest.approx(15 + 1500 + 10, abs=2)


def test_a_long_pause_in_queued_work_is_unrecorded_work(user, profile, view):
    launch = profile.call("cudaGraphLaunch", 0)
    profile.work(launch, 15, 4015)
    profile.work(launch, 5015, 6015)
    assert user.span_us(profile, view=view, speed=2) == 3000
    assert any("profiler missed" in note for note in user.info(profile)["notes"])


def test_overlapping_neighbours_keep_the_streams_busy_time(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.launch(20, 1000, 2015)
    profile.launch(40, 2015, 2015)
    assert user.info(profile)["gpu_busy_s"] == 2000e-6
    assert user.span_us(profile, view=view, speed=2) == 1000
