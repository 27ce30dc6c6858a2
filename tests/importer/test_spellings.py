"""The same job, as other versions and vendors write it, and files that are no good."""

import gzip
import json
import re

import pytest


@pytest.fixture
def job(profile):
    """1125 us for a kernel and a copy; at twice the speed, 625."""
    profile.launch(0, 15, 1015)
    profile.work(profile.call("cudaMemcpyAsync", 20), 1015, 1115, "Memcpy DtoH (Device -> Pinned)")
    profile.call("cudaStreamSynchronize", 30, 1125)
    profile.step(0, 1125)
    return profile


def assert_is_the_job(user, path):
    assert user.info(path)["kernels"] == 1
    assert user.step_us(path, speed=2) == 625


DIALECTS = {
    "2021": {
        '"kernel"': '"Kernel"',
        "gpu_memcpy": "Memcpy",
        "cuda_runtime": "Runtime",
        "cpu_op|user_annotation": "Operator",
        '"tid": 7': '"tid": "stream 7"',
        '"tid": 1': '"tid": "25738"',
    },
    "negative thread": {'"tid": 1': '"tid": -1140853184'},
    "driver": {"cuda_runtime": "cuda_driver", '"cuda([A-Z])': r'"cu\1'},
    "rocm": {'"cuda([A-Z])': r'"hip\1', r"DtoH \(Device -> Pinned\)": "DeviceToHost"},
    "xpu": {"cuda_runtime": "xpu_runtime", "cudaStreamSynchronize": "urQueueFinish", "DtoH": "D2M"},
    "mlu": {"cuda_runtime": "mlu_runtime", "gpu_memcpy": "mlu_memcpy"},
    "mtia": {"cuda_runtime": "mtia_runtime", '"kernel"': '"mtia_ccp_events"', "cudaStreamS": "mtiaStreamS"},
    "numbers as text": {r'": (\d+)': r'": "\1"'},
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(user, job, dialect):
    text = job.save().read_text()
    for pattern, replacement in DIALECTS[dialect].items():
        text, count = re.subn(pattern, replacement, text)
        assert count > 0
    job.path.write_text(text)
    assert_is_the_job(user, job.path)


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_containers_and_event_order(user, job, is_bare, pack):
    job.events.reverse()
    job.path.write_bytes(pack(json.dumps(job.events if is_bare else job.document()).encode()))
    assert_is_the_job(user, job.path)


def test_epoch_times_keep_their_nanoseconds(user, record):
    profile = record(origin_us=1_700_000_000_000_000)
    profile.launch(0, 15, 115)
    profile.launch(1000, 1015, 1115)
    text = profile.save().read_text()
    profile.path.write_text(text.replace("000015,", "000015.001,").replace("001015,", "001015.124,"))
    assert user.span_us(profile.path) == 1100.123


def test_a_thread_with_another_id_in_its_calls_is_one_thread(user, profile):
    profile.span("aten::mm", 0, 20, **{"External id": 5})
    profile.work(profile.call("cudaLaunchKernel", 5, thread=99), 20, 1020)
    profile.events[1]["args"]["external id"] = 5
    first = user.imported(profile)["ops"][0]
    assert (first["name"], first["time"]) == ("aten::mm", 1000e-6)


def test_kernels_whose_times_were_lost_are_left_out_and_counted(user, job):
    job.launch(25, -job.origin_us, -job.origin_us)
    assert user.span_us(job) == 1100
    assert any("1 of 3 kernels" in note for note in user.info(job)["notes"])


def test_annotations_on_the_gpu_and_arrows_are_no_work(user, job):
    job.event("gpu_user_annotation", "ProfilerStep#1", 0, 9000, 0, 7, {})
    job.event("overhead", "Activity Buffer Request", 0, 9000, -1, 0, {})
    job.events.append({"ph": "f", "id": 11, "pid": 0, "tid": 7, "ts": 5, "cat": "ac2g", "name": "ac2g"})
    assert_is_the_job(user, job)


def test_a_profile_with_no_gpu_work_runs_on_the_cpu(user, profile, view):
    profile.span("aten::linear", 0, 1000)
    profile.span("aten::addmm", 100, 800)
    profile.span("aten::relu", 1000, 500)
    profile.step(0, 1500)
    info = user.info(profile)
    assert info["ranks"][0]["device"] == "CPU"
    assert "no GPU work" in info["notes"][0]
    assert user.step_us(profile, view=view, speed=2) == 750


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ts": None}, 'traceEvents[2]: "ts" must be'),
        ({"ts": 1e300}, 'traceEvents[2]: "ts" must be'),
        ({"dur": "long"}, 'traceEvents[2]: "dur" must be'),
        ({"ts": 4e15}, "years apart"),
        ({"name": "[memory]"}, '"Bytes"'),
    ],
)
def test_a_bad_event_is_named(user, job, change, words):
    job.events[2] |= change
    message = user.info(job, status=2)["message"]
    assert message.startswith(str(job.path))
    assert words in message


def test_an_empty_profile_says_how_to_record(user, profile):
    assert "export_chrome_trace" in user.info(profile, status=2)["message"]


def test_a_cut_off_profile_is_refused(user, job):
    job.path.write_text(job.save().read_text()[:-40])
    assert user.info(job.path, status=2)["message"].startswith(str(job.path))
