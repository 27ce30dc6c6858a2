"""The policy `checkpoint` on a plain capture, against a capture of torch.utils.checkpoint itself."""

import json

import pytest


def timed_by_flops(trace, path):
    """Measured times are noisy, so each operator takes a nanosecond for each thousand FLOPs."""
    (rank,) = trace.ranks()
    for op in rank["ops"]:
        flops = op.get("flops", 0) + rank["batch"] * op.get("flops_per_sample", 0)
        op |= {"time": flops / 1e12, "time_per_sample": 0, "gap": 0}
    path.write_text(json.dumps({key: rank[key] for key in ("tensors", "ops", "batch")}))
    return path


def test_peak_and_flops_are_pytorchs(captured, ask, tmp_path):
    plain, wrapped = (timed_by_flops(captured("checkpointed", how), tmp_path / how) for how in ("plain", "wrapped"))
    policy = json.dumps({"use": "checkpoint", "modules": "^blocks%.%d+"})
    real, unchanged = ask("run", wrapped), ask("run", plain)
    simulated = ask("run", plain, "--set", f"policies.memory={policy}")
    peaks = [summary["devices"][0]["peak_allocated_bytes"] for summary in (unchanged, real, simulated)]
    times = [summary["step_time_s"] for summary in (unchanged, real, simulated)]
    print(f"plain, torch.utils.checkpoint, the policy: peaks {peaks}, time by FLOPs {times}")
    assert peaks[1] < peaks[0] / 2
    assert peaks[2] == pytest.approx(peaks[1], rel=0.03)
    assert times[2] == pytest.approx(times[1], rel=0.03)
