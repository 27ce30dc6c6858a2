"""The shapes-only mode. It cannot be left again, so its checks, in shapes_scripts/, run in other processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "shapes_scripts"


@pytest.fixture
def launch(root, tmp_path):
    def run(*arguments):
        settings = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(root / "capture")}
        command = [sys.executable, SCRIPTS / "launch.py", *arguments]
        done = subprocess.run(
            command, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("topics", ["values operators ranks", "checkpoints models"])
def test_checks(launch, tmp_path, topics):
    files = [SCRIPTS / f"check_{topic}.py" for topic in topics.split()]
    launch("-m", "pytest", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}", *files)


def test_an_8b_llama_trains_in_little_memory(launch):
    report = json.loads(launch(SCRIPTS / "llama.py"))
    # Llama 3 8B has 8,030,261,248 parameters, here of two bytes, and AdamW keeps two moments of each.
    assert (report["weight_bytes"], report["state_bytes"]) == (2 * 8_030_261_248, 4 * 8_030_261_248)
    assert report["resident_bytes"] < 500e6
