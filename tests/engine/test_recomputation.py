"""Dropping and recomputing under lru. `hog` takes the whole budget as workspace, or all but what must stay."""

import pytest


def lru(budget, **keys):
    return {"policies": {"memory": {"use": "lru", "budget": budget, **keys}}}


@pytest.fixture
def hog(op):
    return lambda size: op("hog", 1, workspace=size)


def test_the_least_recently_used_goes_first(simulate, op, hog):
    ops = [op("a", 1, out="x"), op("b", 2, out="y"), op("touch", 1, "x"), hog(10), op("use", 1, "x y")]
    answer = simulate(ops, {"x": 10, "y": 10}, **lru(20))
    assert answer.work() == "a b touch hog b* use"
    assert answer.parts() == {"compute": 6, "memory": 2}
    assert (answer.peak, answer.devices[0].drops, answer.devices[0].recomputations) == (20, 1, 1)


def test_in_place_writers_run_again_in_order(simulate, op, hog):
    ops = [
        op("conv", 1, out="x"),
        op("skip", 1, out="s"),
        op("add", 1, "s", writes="x"),
        op("relu", 1, writes="x"),
        hog(20),
        op("use", 1, "x"),
    ]
    assert simulate(ops, {"x": 10, "s": 10}, **lru(20)).work().endswith("hog skip* conv* add* relu* use")


def test_a_tensor_comes_back_before_its_source_is_overwritten(simulate, op, hog):
    ops = [op("a", 1, "w", "x"), hog(10), op("change", 1, writes="w"), op("idle", 1), op("use", 1, "x")]
    assert simulate(ops, {"w": 0, "x": 10}, **lru(10)).work() == "a hog a* change idle use"
    ops[3] = hog(10)
    simulate(ops, {"w": 0, "x": 10}, status=3, **lru(10))


def test_a_tensor_comes_back_before_its_source_is_freed(simulate, op, hog):
    ops = [op("a", 1, "input", "x"), hog(10), op("free", 1, frees="input"), op("use", 1, "x")]
    assert simulate(ops, {"input": 0, "x": 10}, **lru(10)).work() == "a hog a* free use"


def test_running_statistics_do_not_pin_a_tensor(simulate, op, hog):
    ops = [op("norm", 1, out="x", writes="mean"), hog(10), op("use", 1, "x")]
    assert simulate(ops, {"x": 10, "mean": {"kind": "buffer"}}, **lru(10)).work() == "norm hog norm* use"
    simulate(ops, {"x": 10, "mean": {"kind": "parameter"}}, status=3, **lru(10))


@pytest.mark.parametrize(
    ("tensor", "maker"),
    [({"kind": "gradient"}, {}), ({"keep": True}, {}), ({}, {"opaque": True}), ({}, {"kind": "copy_in"})],
)
def test_what_cannot_be_recomputed_stays(simulate, op, hog, tensor, maker):
    ops = [op("a", 1, out="x", **maker), hog(10), op("use", 1, "x")]
    assert simulate(ops, {"x": {"bytes": 10, **tensor}}, status=3, **lru(10)).summary["shortage"]["op"] == "hog"


def test_one_run_brings_back_all_of_an_operators_outputs(simulate, op, hog):
    ops = [op("both", 1, out="x y"), hog(20), op("use_x", 1, "x"), op("use_y", 1, "y")]
    assert simulate(ops, {"x": 10, "y": 10}, **lru(20)).work() == "both hog both* use_x use_y"


def test_an_output_that_is_still_there_needs_room_again(simulate, op, hog):
    # Only x is dropped for `hog`, but making it again makes a second y: 30 bytes.
    ops = [op("both", 1, out="x y"), hog(20), op("use", 1, "x y")]
    assert simulate(ops, {"x": 10, "y": 10}, **lru(30)).counter("memory")[-3:] == [(2, 30), (3, 20), (4, 0)]


def test_a_chain_thousands_deep(simulate, op, hog):
    depth = 5000
    ops = [op("f", 1, out="0"), *(op("f", 1, str(i - 1), str(i)) for i in range(1, depth))]
    ops += [hog(20), op("use", 1, str(depth - 1))]
    answer = simulate(ops, {str(i): 10 for i in range(depth)}, timeline=False, **lru(20))
    assert (answer.steps, answer.peak) == ([2 * depth + 2], 20)


def test_residual_blocks_are_rebuilt_once_each(simulate, op, hog):
    # Each block reads its input twice; rebuilding it for each reader would take 2^40 runs.
    ops = [op("f", 1, out="x0")]
    for i in range(40):
        ops += [op("branch", 1, f"x{i}", f"b{i}"), op("add", 1, f"b{i} x{i}", f"x{i + 1}")]
    tensors = {name: 10 for described in ops for name in described["out"]}
    assert simulate([*ops, hog(30), op("use", 1, "x40")], tensors, **lru(30)).devices[0].recomputations == 81


def test_sources_that_were_rebuilt_go_before_the_operator_starts(simulate, op, hog):
    ops = [op("a", 1, out="s"), op("b", 1, "s"), op("c", 1, "s", "x"), hog(99), op("use", 1, "x", workspace=5)]
    memory = simulate(ops, {"s": 10, "x": 20}, **lru(99)).counter("memory")
    assert memory[-5:] == [(4, 10), (5, 30), (6, 20), (6, 25), (7, 0)]


def test_each_microbatch_and_step_recomputes_its_own(simulate, op, hog):
    ops = [op("f", 1, out="x"), hog(10), op("b", 1, "x", "dw", phase="backward"), op("u", 1, "dw", phase="update")]
    answer = simulate(ops, {"x": 10, "dw": {"kind": "gradient"}}, steps=2, parallel={"microbatches": 2}, **lru(10))
    assert answer.work() == " ".join(["f hog f* b f hog f* b u"] * 2)


def test_a_side_stream_gets_room_once_a_tensor_can_be_dropped(simulate, op):
    # x is in use until 3, and nothing is released then.
    side = op("side", 1, out="y", stream=1, detached=True, gap="1ms")
    ops = [op("a", 3, out="x"), side, op("b", 1, "y"), op("use", 1, "x")]
    assert simulate(ops, {"x": 10, "y": 10}, **lru(10)).work() == "a side b a* use"


def test_a_budget_is_a_share_of_the_peak_and_never_above_the_gpu(simulate, op, hog):
    ops = [op("a", 1, out="x"), hog(60), op("use", 1, "x")]
    assert simulate(ops, {"x": 40}, **lru("75%")).devices[0].capacity_bytes == 75
    assert simulate(ops, {"x": 40}, {"gpu": {"memory": 70}}, **lru("75%")).devices[0].capacity_bytes == 70
    simulate(ops, {"x": 40}, status=3, **lru("59%"))


def test_each_decision_costs_host_time(simulate, op, hog):
    ops = [op("a", 1, out="x"), op("b", 1, out="y"), hog(20), op("use", 1, "x y")]
    answer = simulate(ops, {"x": 10, "y": 10}, **lru(20, decision_cost="3ms"))
    assert answer.parts() == {"compute": 4, "memory": 2, "host": 2 * 3}
    assert answer.summary["hook_calls"] == 2


def test_the_host_launches_each_recomputation(simulate, op, hog):
    def step(launch):
        ops = [op("a", 1, out="x"), hog(10), op("use", 1, "x"), op("b", 1), op("c", 1)]
        return simulate([described | {"host_time": launch} for described in ops], {"x": 10}, **lru(10)).steps

    # A slow host makes six launches before the last operator; a fast one hides all but its first.
    assert step("10ms") == [6 * 10 + 1]
    assert step("0.5ms") == [0.5 + 6]


def test_thrashing_is_stopped(simulate, op):
    # A block's input does not fit beside its `wide`, so it is made twice, and so is all before it.
    ops = [op("f", 1, out="x0")]
    for i in range(30):
        ops += [op("f", 1, f"x{i}", f"a{i}"), op("wide", 1, f"a{i}", f"b{i}", workspace=1500)]
        ops += [op("f", 1, f"x{i}", f"c{i}"), op("f", 1, f"b{i} c{i}", f"x{i + 1}")]
    tensors = {name: 1000 if name[0] == "x" else 1 for described in ops for name in described["out"]}
    assert "thrashes" in simulate(ops, tensors, status=3, timeline=False, **lru(2000)).message
