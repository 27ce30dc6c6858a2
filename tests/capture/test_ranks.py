"""Jobs of several processes."""

import os
import socket
import subprocess

import pytest


def collectives(rank, step=0):
    ops = [op for op in rank["ops"] if "collective" in op and op.get("step", 0) == step]
    return [(op["collective"], op["bytes"], op["group_size"]) for op in ops]


def test_ddp_reduces_each_gradient_once(captured, profiled_peak):
    trace = captured("data_parallel", ranks=2)
    ranks = trace.ranks()
    assert [(rank["rank"], rank["world_size"]) for rank in ranks] == [(0, 2), (1, 2)]
    for rank in ranks:
        assert {(kind, size) for kind, _, size in collectives(rank)} == {("all_reduce", 2)}
        assert sum(moved for _, moved, _ in collectives(rank)) == 4 * (257 * 1024 + 1025 * 1024 + 1025 * 8)
    assert trace.peak() == pytest.approx(profiled_peak("data_parallel", ranks=2), rel=0.01)


@pytest.mark.parametrize("view", ["timeline", "graph"])
def test_a_slow_link_holds_captured_ranks_up(captured, view):
    link = ["--set", "cluster.nodes.0.link.bandwidth=1MB/s", "--set", f"view={view}"]
    summary = captured("data_parallel", ranks=2).run(*link)
    assert summary["step_time_s"] == pytest.approx(5.2838, rel=0.05)
    assert not any("could not be matched" in note for note in summary["notes"])


def test_fsdp_gathers_and_frees_each_layer(captured, profiled_peak):
    trace = captured("sharded", ranks=2)
    weight = 4 * 512 * 512
    rank = trace.ranks()[0]
    assert sorted(collectives(rank)) == [("all_gather", weight, 2)] * 8 + [("reduce_scatter", weight, 2)] * 4
    assert trace.info()["ranks"][0]["layers"] == 4
    kinds = trace.run()["devices"][0]["peak_by_kind_bytes"]
    assert kinds["parameter"] == 4 * weight / 2, "the local shards, not the global size"
    assert trace.peak() == pytest.approx(profiled_peak("sharded", ranks=2), rel=0.03)


def test_a_sharded_optimizer_is_not_taken_for_replicas(captured):
    trace = captured("sharded_optimizer", ranks=2)
    assert trace.info()["ranks"][0]["batch"] == 6
    assert any("keeps its 2 shards on 4" in note for note in trace.run("--set", "cluster.nodes.0.gpus=4")["notes"])


def test_accelerate_prepares_ranks(captured):
    ranks = captured("accelerated", ranks=2).ranks()
    assert [rank["batch"] for rank in ranks] == [6, 6]
    assert sum(moved for kind, moved, _ in collectives(ranks[1]) if kind == "all_reduce") == 4 * (257 * 1024 + 1025 * 8)


def test_a_capture_for_each_task_gives_a_file_for_each_rank(program, ask, command, tmp_path):
    """As under `srun dryepoch capture ...`."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    words = [program, "capture", "--mode", "cpu", "-o", tmp_path / "t.h5", "--", *command("data_parallel")]
    tasks = [subprocess.Popen(words, env=os.environ | job | {"RANK": rank, "OMP_NUM_THREADS": "1"}) for rank in "01"]
    assert [task.wait(120) for task in tasks] == [0, 0]
    files = sorted(tmp_path.iterdir())
    assert [path.name for path in files] == ["t.rank0.h5", "t.rank1.h5"]
    assert len(ask("run", *files)["devices"]) == 2
