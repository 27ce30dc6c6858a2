"""The checks' harness and table, with a stand-in for the program, so that nothing is trained."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from dryepoch.check.harness import Harness
from dryepoch.check.report import at_most, within

# Captures of vgg19 are refused, those of bert hang, and all others "succeed". No answer has the keys that checks need.
STAND_IN = """#!/bin/sh
case "$*" in
capture*"workloads vgg19"*) echo 'training'; echo '{"status": "error", "message": "a | b broke"}'; exit 2;;
capture*"workloads bert"*) exec sleep 100;;
*) echo '{}';;
esac
"""


@pytest.fixture
def check(root, tmp_path):
    program = tmp_path / "dryepoch"
    program.write_text(STAND_IN)
    program.chmod(0o755)

    def run(only, *options):
        command = [sys.executable, "-m", "dryepoch.check", "--program", program, "--device", "cpu", "--only", only]
        environment = {**os.environ, "PYTHONPATH": str(root / "capture")}
        command += ["-o", tmp_path / "out", *options]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)

    return run


def table_in(folder):
    return json.loads((folder / "out/table.json").read_text())


def test_checks_that_fail_or_crash_are_reported_and_do_not_stop_the_next(check, tmp_path):
    done = check("vgg19,resnet50,gpt2,llama,inception_v3,overhead")
    assert done.returncode == 1
    table = table_in(tmp_path)
    assert table["status"] == "failed"
    assert [row["verdict"] for row in table["rows"]] == ["FAIL"] * 5 + ["skipped"]
    refused, crashed = table["rows"][:2]
    assert refused["note"] == f"exit status 2: a | b broke; see {tmp_path}/out/logs/vgg19.capture.log"
    assert "KeyError('ranks')" in crashed["note"]
    assert "Traceback" in (tmp_path / "out/logs/resnet50.crash.log").read_text()
    assert "a | b broke" in done.stdout
    assert r"| FAIL | exit status 2: a \| b broke;" in (tmp_path / "out/table.md").read_text()


def test_a_skipped_check_fails_nothing(check, tmp_path):
    assert check("overhead").returncode == 0
    assert table_in(tmp_path)["status"] == "passed"


def test_a_process_that_hangs_is_stopped(check, tmp_path):
    assert check("bert", "--time-limit", "1").returncode == 1
    assert "ran out of time" in table_in(tmp_path)["rows"][0]["note"]


def test_an_unknown_check_is_refused(check):
    done = check("resnet")
    assert done.returncode == 2
    assert "there is no check 'resnet'; choose from resnet50," in done.stderr


@pytest.mark.parametrize("is_gated", [False, True])
def test_processes_take_turns_on_the_gpu(tmp_path, is_gated):
    (tmp_path / "logs").mkdir()
    harness = Harness(tmp_path, "cuda", tmp_path, tmp_path, 60)
    # mkdir fails if another process is between the two.
    script = f"cat; mkdir '{tmp_path}/busy' && sleep 0.1 && rmdir '{tmp_path}/busy'"
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(
            lambda label: harness.run(label, ["sh", "-c", script], uses_gpu=True, is_gated=is_gated), "abcd"
        )
        assert [run.status for run in runs] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("value", "reference", "limit", "verdict"),
    [
        (102, 100, 0.03, "pass"),
        (104, 100, 0.03, "FAIL"),
        (96, 100, 0.03, "FAIL"),
        (10**12 + 1, 10**12, 0, "FAIL"),
        (200, 100, None, "reported"),
        (0, 0, 0, "FAIL"),
        (float("nan"), 100, 0.03, "FAIL"),
    ],
)
def test_limits(value, reference, limit, verdict):
    assert within("", value, reference, limit).verdict == verdict


def test_upper_bounds():
    assert [at_most("", value, 2).verdict for value in [2, 3, float("nan")]] == ["pass", "FAIL", "FAIL"]
