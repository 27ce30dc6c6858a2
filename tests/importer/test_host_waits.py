"""What a host waits for, shown by what another GPU speed does to it. A launch takes 10 us and its kernel 5 more."""

import pytest


def test_a_gpu_bound_step_follows_the_gpu(user, profile, view):
    for i in range(4):
        profile.launch(20 * i, 15 + 1000 * i, 1015 + 1000 * i)
    profile.call("cudaDeviceSynchronize", 80, 4025)
    profile.step(0, 4035)
    assert user.step_us(profile, view=view) == 4035
    assert user.step_us(profile, view=view, speed=2) == 15 + 2000 + 20


def test_a_host_bound_step_follows_the_gpu_only_once_that_is_slower(user, profile, view):
    for at in (0, 1000, 2000):
        profile.launch(at, at + 15, at + 115)
    profile.step(0, 3000)
    assert user.step_us(profile, view=view, speed=2) == 3000
    # Kernels that were never queued are taken to follow each other after 1 us.
    assert user.step_us(profile, view=view, speed=0.05) == pytest.approx(15 + 3 * 2000, abs=2)


def test_each_kernel_keeps_its_own_launch_lag(user, profile, view):
    profile.launch(0, 15, 115)
    profile.launch(1000, 1070, 1170)
    assert user.span_us(profile, view=view, speed=2) == 1070 + 50 - 15


def test_a_launch_that_waits_for_a_full_queue_is_not_work(user, profile, view):
    kernels, depth, at = 1500, 1024, 0
    for i in range(kernels):
        room = 15 + 100 * (i - depth + 1) if i >= depth else 0
        end = max(at, room) + 10
        profile.span("aten::mm", at, end - at)
        profile.work(profile.call("cudaLaunchKernel", at, end), 15 + 100 * i, 115 + 100 * i)
        at = end
    assert user.span_us(profile, view=view, speed=2) == 50 * kernels
    assert user.span_us(profile, view=view, speed=100) == pytest.approx(10 * kernels, rel=0.002)


def test_one_slow_launch_with_room_in_the_queue_is_work(user, profile, view):
    at = 0
    for i in range(400):
        end = at + (200 if i == 350 else 10)
        profile.span("aten::mm", at, end - at)
        profile.work(profile.call("cudaLaunchKernel", at, end), 15 + 100 * i, 115 + 100 * i)
        at = end
    profile.step(0, 100_000)
    # At half the speed the kernels take 80 ms, and still hide behind the host.
    assert user.step_us(profile, view=view, speed=0.5) == 100_000


@pytest.mark.parametrize("has_records", [False, True])
@pytest.mark.parametrize(
    ("call", "awaited_end"),
    [("cudaDeviceSynchronize", 900), ("cudaStreamSynchronize", 535), ("cudaEventSynchronize", 535)],
)
def test_a_sync_waits_for_its_own_target(user, profile, view, call, awaited_end, has_records):
    profile.work(profile.call("cudaMemcpyAsync", 0), 15, 900, "Memcpy HtoD (Pinned -> Device)", stream=9)
    profile.launch(20, 35, 1035)
    event = profile.call("cudaEventRecord", 30)
    sync = profile.call(call, 40, 1045)
    if has_records and call == "cudaEventSynchronize":
        profile.target(sync, record=event, record_stream=7)
    elif has_records:
        profile.target(sync, stream=7 if call == "cudaStreamSynchronize" else -1)
    profile.launch(1145, 1160, 2160)
    profile.step(0, 1200)
    assert user.step_us(profile, view=view, speed=2) == awaited_end + 10 + 100 + 15 + 500


def test_an_event_sync_ignores_work_after_its_record(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.call("cudaEventRecord", 10)
    profile.launch(20, 1015, 2015)
    profile.call("cudaEventSynchronize", 30, 1025)
    profile.step(0, 4025)
    assert user.step_us(profile, view=view, speed=0.5) == 2015 + 10 + 3000


def test_a_sync_that_found_the_gpu_idle_waits_for_a_slower_one(user, profile, view):
    profile.launch(0, 15, 115)
    profile.call("cudaStreamSynchronize", 500)
    profile.step(0, 1510)
    assert user.step_us(profile, view=view, speed=0.1) == 1015 + 10 + 1000


@pytest.mark.parametrize(
    ("call", "copy", "copy_us"),
    [
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", 100),
        ("cudaMemcpy", "Memcpy DtoH (Device -> Pinned)", 100),
        ("hipMemcpyWithStream", "Memcpy DtoD (Device -> Device)", 50),
        ("hipMemcpyWithStream", "__amd_rocclr_copyBuffer", 50),
        ("hipMemcpyWithStream", None, 100),
    ],
)
def test_a_synchronous_copy_waits_for_its_stream(user, profile, view, call, copy, copy_us):
    profile.launch(0, 15, 1015)
    correlation = profile.call(call, 30, 1125)
    if copy:
        profile.work(correlation, 1015, 1115, copy)
    profile.step(0, 1225)
    assert user.step_us(profile, view=view) == 1225
    assert user.step_us(profile, view=view, speed=2) == 515 + copy_us + 10 + 100


@pytest.mark.parametrize("skew", [-5000, 5000])
def test_a_gpu_clock_that_is_off_hides_no_wait(user, profile, view, skew):
    for at in (0, 2000):
        profile.launch(at, at + 15 + skew, at + 1015 + skew)
        profile.call("cudaDeviceSynchronize", at + 20, at + 1025)
    profile.step(0, 4000)
    assert user.step_us(profile, view=view) == 4000
    assert user.step_us(profile, view=view, speed=2) == 3000
    assert any("clock" in note for note in user.info(profile)["notes"])


def test_a_pinned_copy_does_not_hold_the_host(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.work(profile.call("cudaMemcpyAsync", 30), 1015, 1115, "Memcpy DtoH (Device -> Pinned)")
    profile.step(0, 3000)
    assert user.step_us(profile, view=view, speed=0.5) == 3000


def test_a_free_waits_and_then_works(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.call("hipFree", 30, 3015)
    profile.step(0, 3015)
    assert user.step_us(profile, view=view, speed=2) == 515 + 2000


def test_launch_blocking_is_waiting_and_is_noted(user, profile, view):
    for at in (0, 1100, 2200):
        profile.work(profile.call("cudaLaunchKernel", at, at + 1020), at + 15, at + 1015)
    profile.step(0, 3300)
    assert user.step_us(profile, view=view, speed=2) == 3300 - 1500
    assert any("CUDA_LAUNCH_BLOCKING" in note for note in user.info(profile)["notes"])


def test_the_main_thread_waits_for_autograd(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.backward(100, 2100)
    profile.launch(100, 1015, 2015, thread=2)
    profile.call("cudaStreamSynchronize", 120, 2025, thread=2)
    profile.launch(2125, 2140, 2240, "aten::add_")
    profile.step(0, 2200)
    assert user.step_us(profile, view=view) == 2240
    assert user.step_us(profile, view=view, speed=2) == 2200 - 1000


def test_autograd_waits_for_the_main_thread(user, profile, view):
    profile.launch(0, 15, 1015)
    profile.call("cudaStreamSynchronize", 20, 1025)
    profile.backward(1125, 1140)
    profile.launch(1125, 1140, 2140, thread=2)
    profile.step(0, 1200)
    assert user.step_us(profile, view=view, speed=2) == 515 + 10 + 100 + 15 + 500
