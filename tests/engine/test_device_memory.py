"""When tensors take memory and give it back, with no policy."""


def test_lifetimes(simulate, op):
    tensors = {"w": 1, "x": 10, "unread": 100, "freed": 1000, "kept": {"bytes": 10000, "keep": True}}
    ops = [op("a", 1, "w", "x unread freed kept"), op("b", 1, "x", workspace=5), op("c", 1, frees="freed"), op("d", 1)]
    assert simulate(ops, tensors).counter("memory") == [
        (0, 1),
        (0, 11111),
        (1, 11011),
        (1, 11016),
        (2, 11001),
        (3, 10001),
        (4, 1),
    ]


def test_what_the_peak_is_made_of(simulate, op):
    tensors = {"w": {"bytes": 1, "kind": "parameter"}, "x": {"bytes": 2, "bytes_per_sample": 10}}
    kinds = simulate([op("a", 1, "w", "x", workspace_per_sample=100)], tensors, batch=3).devices[0].peak_by_kind_bytes
    assert {kind: size for kind, size in kinds.items() if size} == {"parameter": 1, "activation": 32, "workspace": 300}


def test_a_freed_input_is_back_in_each_step(simulate, op):
    ops = [op("a", 1, "input", frees="input"), op("b", 1)]
    assert simulate(ops, {"input": 7}, steps=2).counter("memory") == [(0, 7), (1, 0), (2, 7), (3, 0)]


def test_out_of_memory_is_an_answer(simulate, op):
    ops = [op("a", 1, "w", "x"), op("b", 1, "x", "y")]
    tensors = {"w": 10, "x": 20, "y": 30}
    assert simulate(ops, tensors, {"gpu": {"memory": 60}}).peak == 60
    nodes = [{}, {"gpu": {"memory": 59}}]
    shortage = simulate(ops, tensors, cluster={"nodes": nodes}, status=3).summary["shortage"]
    expected = {"device": 1, "op": "b", "asked_bytes": 30, "free_bytes": 29, "capacity_bytes": 59}
    assert {key: shortage[key] for key in expected} == expected


def test_weights_that_do_not_fit_are_not_sent_to_a_policy(simulate, op):
    message = simulate([op("a", 1, "w")], {"w": 10}, {"gpu": {"memory": 9}}, status=3).message
    assert "what stays in memory" in message
    assert "smaller weights" in message
    assert "policy" not in message


def test_a_short_device_waits_for_a_side_stream(simulate, op):
    ops = [op("a", 1, out="x"), op("side", 5, "x", stream=1, kind="copy_out"), op("b", 1, out="y")]
    answer = simulate(ops, {"x": 10, "y": 10}, {"gpu": {"memory": 10}})
    assert answer.spans("b") == [(6, 7)]
    assert answer.parts() == {"compute": 2, "memory": 5}
    assert simulate(ops, {"x": 10, "y": 11}, {"gpu": {"memory": 10}}, status=3).summary["shortage"]["op"] == "b"


def test_a_short_side_stream_waits_for_the_main_one(simulate, op):
    ops = [op("a", 3, workspace=10), op("side", 1, out="x", stream=1, detached=True, gap="1ms")]
    assert simulate(ops, {"x": {"bytes": 10, "keep": True}}, {"gpu": {"memory": 10}}).spans("side") == [(3, 4)]


def test_a_side_stream_holds_an_input_that_the_main_one_has_freed(simulate, op):
    ops = [op("side", 5, "input", stream=1), op("a", 1, frees="input"), op("b", 9)]
    assert simulate(ops, {"input": 7}).counter("memory") == [(0, 7), (5, 0)]


def test_a_tensor_freed_before_a_side_stream_makes_it_goes_afterwards(simulate, op):
    ops = [op("first", 2, stream=1), op("make", 3, out="x", stream=1), op("a", 1, frees="x"), op("b", 9)]
    assert simulate(ops, {"x": 7}).counter("memory") == [(2, 7), (5, 0)]


def test_each_microbatch_has_its_own_tensor_while_a_side_stream_lags(simulate, op):
    ops = [op("a", 1, out="x"), op("side", 5, "x", stream=1)]
    keys = {"parallel": {"microbatches": 3}}
    memory = simulate(ops, {"x": 10}, **keys).counter("memory")
    assert memory == [(0, 10), (1, 20), (2, 30), (6, 20), (11, 10), (16, 0)]
    assert simulate(ops, {"x": 10}, {"gpu": {"memory": 20}}, **keys).spans("a") == [(0, 1), (1, 2), (6, 7)]
