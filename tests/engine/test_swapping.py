"""Swapping in the engine. The host link moves a byte in a millisecond, and policies follow a script."""

import pytest

LINK = {"bandwidth": 1000}

# After the operator of each name, does what the script says: "swap x, copy y".
SCRIPTED = """
local SCRIPT, IDS = %s, %s
return {
    kind = "memory", swaps = true,
    after_operator = function(device, op)
        for action, name in (SCRIPT[op.name] or ""):gmatch("(%%w+) (%%w+)") do
            if action == "report" then
                print(string.format("%%.3f %%.3f", device:copy_time(10), (device:backlog())))
            else
                print(device[action](device, IDS[name]))
            end
        end
    end,
}
"""


@pytest.fixture
def scripted(simulate, tmp_path):
    def run(ops, tensors, script, memory=1000, node=None, **keys):
        def table(pairs):
            return "{" + ", ".join(f"{key} = {value!r}" for key, value in pairs) + "}"

        ids = table((name, index) for index, name in enumerate(tensors))
        (tmp_path / "p.lua").write_text(SCRIPTED % (table(script.items()), ids))
        node = {"gpu": {"memory": memory}, "host_link": LINK, **(node or {})}
        return simulate(ops, tensors, node, policies={"memory": {"use": "p.lua"}}, **keys)

    return run


@pytest.fixture
def swapped(simulate):
    def run(ops, tensors, memory, node=None, status=0, scenario=None, **settings):
        node = {"gpu": {"memory": memory}, "host_link": LINK, **(node or {})}
        policies = {"memory": {"use": "swap", **settings}}
        return simulate(ops, tensors, node, status, policies=policies, **(scenario or {}))

    return run


@pytest.fixture
def squeeze(op):
    """x must leave for `hog`, and come back for `use`."""
    return [op("a", 1, out="x"), op("hog", 1, workspace=10), op("use", 1, "x")]


def test_both_copies_of_swap_block(swapped, squeeze):
    answer = swapped(squeeze, {"x": 10}, 10, {"host_link": LINK | {"latency": "2ms"}})
    assert answer.spans("x") == [(1, 13), (14, 26)]
    assert answer.parts() == {"compute": 3, "memory": 24}
    device = answer.devices[0]
    assert (device.swaps, device.swapped_out_bytes, device.swapped_in_bytes, device.peak_host_bytes) == (1, 10, 10, 10)


def test_a_clean_copy_is_made_once_and_a_written_one_again(swapped, squeeze, op):
    assert swapped(squeeze + squeeze[1:], {"x": 10}, 10).steps == [5 + 10 + 2 * 10]
    changed = [*squeeze[:2], op("change", 1, writes="x"), *squeeze[1:]]
    assert swapped(changed, {"x": 10}, 10).steps == [5 + 2 * 10 + 2 * 10]


def test_neighbours_share_a_link_only_where_the_cluster_says_so(swapped, squeeze):
    assert swapped(squeeze, {"x": 10}, 10, {"gpus": 2}).steps == [23]
    assert swapped(squeeze, {"x": 10}, 10, {"gpus": 2, "group": {"gpus": 2, "host_link": LINK}}).steps == [43]


def test_a_swap_shares_the_link_with_the_traces_own_copy(swapped, squeeze, op):
    ops = [squeeze[0], op("save", kind="copy_out", bytes=10, stream=1), *squeeze[1:]]
    assert swapped(ops, {"x": 10}, 10).spans("x")[0] == (1, 21)


def test_a_swap_and_a_prefetch_hide_behind_computation(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 10), op("hog", 1, workspace=10), op("c", 10), op("use", 1, "x")]
    answer = scripted(ops, {"x": 10}, {"a": "swap x", "hog": "prefetch x"}, memory=10)
    assert answer.parts() == {"compute": 23}
    assert answer.counter("memory") == [(0, 10), (11, 0), (11, 10), (12, 0), (12, 10), (23, 0)]


def test_a_prefetch_waits_for_room(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 11), op("hog", 4, workspace=10), op("c", 4), op("use", 1, "x")]
    answer = scripted(ops, {"x": 10}, {"a": "swap x", "b": "prefetch x"}, memory=10)
    assert answer.spans("x") == [(1, 11), (16, 26)]
    assert answer.steps == [27]


def test_a_needed_reload_goes_before_prefetches_that_have_not_begun(scripted, op):
    ops = [op("a", 1, out="x y z"), op("b", 30), op("c", 1), op("first", 1, "z"), op("rest", 1, "x y")]
    answer = scripted(ops, dict.fromkeys("xyz", 10), {"a": "swap x, swap y, swap z", "b": "prefetch x, prefetch y"})
    assert [answer.spans(name)[1] for name in "xzy"] == [(31, 41), (41, 51), (51, 61)]


def test_a_swap_goes_before_copies_ahead_of_need(scripted, op):
    ops = [op("a", 1, out="x y z"), op("b", 1), op("c", 40), op("use", 1, "x y z")]
    answer = scripted(ops, dict.fromkeys("xyz", 10), {"a": "copy x, copy y", "b": "swap z"})
    assert [answer.spans(name)[0] for name in "xzy"] == [(1, 11), (11, 21), (21, 31)]


def test_a_swap_is_called_off_if_the_tensor_is_needed_first(scripted, op):
    answer = scripted([op("a", 1, out="x"), op("b", 2), op("use", 20, "x")], {"x": 10}, {"a": "swap x"})
    assert (answer.steps, answer.devices[0].swaps) == ([23], 0)


def test_a_copy_is_void_if_the_tensor_is_written_meanwhile(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 1), op("change", 19, writes="x"), op("c", 10), op("use", 1, "x")]
    assert scripted(ops, {"x": 10}, {"a": "copy x", "change": "swap x"}).spans("x") == [(1, 11), (21, 31), (31, 41)]


def test_a_dead_tensor_holds_memory_only_while_a_copy_writes_to_it(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 2, frees="x"), op("c", 20)]
    assert scripted(ops, {"x": 10}, {"a": "copy x"}).counter("memory") == [(0, 10), (3, 0)]
    ops[1:1] = [op("wait", 11)]
    memory = scripted(ops, {"x": 10}, {"a": "swap x", "wait": "prefetch x"}).counter("memory")
    assert memory == [(0, 10), (11, 0), (12, 10), (22, 0)]


def test_a_run_does_not_wait_for_a_last_copy(scripted, op):
    answer = scripted([op("a", 1, out="x"), op("b", 1, "x")], {"x": 500}, {"a": "copy x"})
    assert answer.summary["total_time_s"] == 0.002


def test_recomputing_fetches_a_swapped_source(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 1, "x", "y"), op("c", 10), op("use", 1, "y"), op("last", 1, "x")]
    answer = scripted(ops, {"x": 10, "y": 10}, {"b": "swap x, drop y"})
    assert (answer.work(), answer.steps) == ("a b c b* use last", [14 + 10 + 1])


def test_a_swapped_tensor_needs_no_rebuilding_before_its_source_changes(scripted, op):
    ops = [op("a", 1, "w", "x"), op("b", 10), op("change", 1, writes="w"), op("use", 1, "x")]
    assert scripted(ops, {"w": 1, "x": 10}, {"a": "swap x"}).spans("x") == [(1, 11), (12, 22)]


def test_a_held_tensor_outlives_its_last_use_as_a_source(scripted, op):
    ops = [op("a", 5, out="x"), op("b", 1, "x", "y"), op("use", 1, "y")]
    assert scripted(ops, {"x": 10, "y": 10}, {"b": "drop y"}).work() == "a b a* b* use"
    assert scripted(ops, {"x": 10, "y": 10}, {"a": "hold x", "b": "drop y"}).work() == "a b b* use"


def test_a_policy_sees_the_stated_bandwidth_and_then_the_observed_one(scripted, op):
    ops = [op("a", 1, out="x"), op("b", 50), op("use", 1, "x")]
    slow = [{"link": "host_link", "device": 0, "slowdown": 4}]
    answer = scripted(ops, {"x": 10}, {"a": "copy x, report x", "b": "report x"}, degraded_links=slow)
    assert answer.summary["policy_printed"] == ["true", "0.010 0.010", "0.040 0.000"]


def test_the_hosts_memory_is_a_limit_that_a_node_shares(swapped, squeeze):
    assert swapped(squeeze, {"x": 10}, 10, {"host_memory": 10}).steps == [23]
    assert "the host's memory is full" in swapped(squeeze, {"x": 10}, 10, {"host_memory": 9}, status=3).message
    # The second device can swap once the first has its tensor back, at 22.
    assert swapped(squeeze, {"x": 10}, 10, {"host_memory": 10, "gpus": 2}).steps == [22 + 22]


def test_only_a_swap_takes_the_room_of_a_spare_copy(scripted, op):
    ops = [op("a", 1, out="x y"), op("b", 11), op("c", 11), op("use", 1, "x y")]
    answer = scripted(ops, {"x": 10, "y": 10}, {"a": "copy x", "b": "copy y, swap y"}, node={"host_memory": 15})
    assert answer.summary["policy_printed"][:2] == ["true", "false"]
    assert (answer.devices[0].swaps, answer.devices[0].peak_host_bytes) == (1, 10)


def test_a_gradient_comes_back_to_be_summed_and_to_be_reduced(swapped, op):
    ops = [op("b", 1, out="g", phase="backward"), op("hog", 1, workspace=10, phase="backward")]
    tensors = {"g": {"bytes": 10, "kind": "gradient"}}
    assert swapped(ops, tensors, 10, scenario={"parallel": {"microbatches": 2}}).steps == [4 + 3 * 10]
    assert swapped(ops, tensors, 10, {"gpus": 2, "link": LINK}, scenario={"parallel": {"first_bucket": 1}}).steps == [
        22
    ]
    # With a second gradient, the bucket closes after `hog`.
    ops[1]["out"], tensors["h"] = ["h"], {"kind": "gradient"}
    answer = swapped(ops, tensors, 10, {"gpus": 2, "link": LINK}, scenario={"parallel": {"first_bucket": 99}})
    assert (answer.spans("g"), answer.spans("all_reduce")) == ([(1, 11), (12, 22)], [(22, 32)])


@pytest.fixture
def training(op):
    tensors = {"w": {"bytes": 4, "kind": "parameter"}, "m": {"bytes": 8, "kind": "optimizer"}}
    return [op("f", 1, "w", workspace=10), op("update", 1, writes="w m", phase="update")], tensors


def test_state_stays_unless_the_policy_asks_for_its_kind(swapped, training):
    swapped(*training, 14, status=3)
    swapped(*training, 14, status=3, offload="parameter")
    assert swapped(*training, 14, scenario={"steps": 2}, offload="optimizer").steps == [18, 18]
    assert 'did you mean "optimizer"' in swapped(*training, 14, status=1, offload="optimiser").message


def test_state_that_does_not_fit_starts_on_the_host(swapped, op):
    tensors = {name: {"bytes": 10, "kind": "parameter"} for name in "uv"}
    ops = [op("f", 1, "u"), op("g", 1, "v")]
    # u is written out once. After that both have clean copies, and each is only fetched.
    assert swapped(ops, tensors, 10, scenario={"steps": 3}, offload="all").steps == [22, 22, 22]
    assert (
        swapped(ops, tensors, 10, {"host_memory": 9}, status=3, offload="all").summary["shortage"]["cause"]
        == "resident"
    )


def test_what_waits_in_a_chain_is_swapped_as_a_last_resort(simulate, op):
    # Rebuilding y needs all 20 bytes, while `use` already has its other input.
    ops = [op("a", 1, out="y", workspace=10), op("hog", 1, workspace=20), op("b", 99, out="x"), op("use", 1, "x y")]
    node = {"gpu": {"memory": 20}, "host_link": LINK}
    simulate(ops, {"x": 10, "y": 10}, node, status=3, policies={"memory": {"use": "dtr"}})
    assert simulate(ops, {"x": 10, "y": 10}, node, policies={"memory": {"use": "delta"}}).steps == [102 + 1 + 20]


def test_free_swapping_is_owned_up_to(simulate, squeeze):
    answer = simulate(squeeze, {"x": 10}, {"gpu": {"memory": 10}}, policies={"memory": {"use": "swap"}})
    assert answer.steps == [3]
    assert "no host link" in answer.notes


def test_copying_for_ever_is_thrashing(simulate, squeeze, tmp_path):
    (tmp_path / "p.lua").write_text("""
        local function bounce(device)
            for tensor in device:victims() do device:swap(tensor) end
            for tensor in device:swapped() do device:prefetch(tensor) end
        end
        return { kind = "memory", swaps = true, after_operator = bounce, after_copy = bounce }""")
    answer = simulate(squeeze, {"x": 10}, status=3, timeline=False, policies={"memory": {"use": "p.lua"}})
    assert answer.summary["shortage"]["cause"] == "thrashing"
