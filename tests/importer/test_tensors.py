"""Memory and tensors: the allocator's events, the execution trace, and the two joined."""

import json

import pytest

KB = 1024
WEIGHT, INPUT, HIDDEN, OUTPUT, GRADIENT = (1, 8 * KB), (2, 4 * KB), (3, 64 * KB), (4, 32 * KB), (5, 8 * KB)
AT_START = 20 * KB
# The second operator holds the first's output, its own, and 16 KB of workspace twice in turn.
PEAK = AT_START + (64 + 32 + 16) * KB
ACCUMULATE = "torch::autograd::AccumulateGrad"


def train(profile, at=0, number=1, has_nodes=True, has_memory=True):
    """Each kernel takes 100 us."""
    node = profile.node if has_nodes else lambda *_, **__: None
    node(profile.step(at, at + 1000, number))
    node(profile.launch(at + 10, at + 25, at + 125, "aten::linear", shapes=[[4, 256]]), [INPUT, WEIGHT], [HIDDEN])
    node(profile.launch(at + 200, at + 215, at + 315, "aten::softmax", shapes=[[4, 4096]]), [HIDDEN], [OUTPUT])
    profile.backward(at + 400, at + 450)
    node(profile.launch(at + 400, at + 415, at + 515, thread=2), [HIDDEN, OUTPUT], [GRADIENT])
    profile.backward(at + 500, at + 520, ACCUMULATE)
    profile.span(ACCUMULATE, at + 500, 20, thread=2, shapes=[[2048]])
    node(profile.span("aten::detach", at + 505, 5, thread=2), [GRADIENT], [GRADIENT])
    profile.annotate("Optimizer.step#SGD.step", at + 600, 20)
    update = profile.launch(at + 600, at + 615, at + 715, "aten::add_")
    node(update, [WEIGHT, GRADIENT], [WEIGHT], schema="(Tensor(a!) self, Tensor other)")
    changes = [(11, 3, 64), (201, 4, 32), (202, 9, 16), (203, 9, -16), (204, 9, 16), (205, 9, -16)]
    changes += [(401, 5, 8), (420, 3, -64), (421, 4, -32), (650, 5, -8)]
    for time, address, size in changes if has_memory else []:
        profile.memory(at + time, address, size * KB)


@pytest.fixture
def job(record):
    profile = record(allocated=AT_START)
    train(profile)
    return profile


def sizes_by_kind(rank):
    sizes = {}
    for tensor in rank["tensors"]:
        sizes.setdefault(tensor.get("kind", "activation"), []).append(tensor.get("bytes", 0) // KB)
    return sizes


def test_the_allocator_alone_gives_the_peak(user, job, view):
    assert user.peak_bytes(job, view=view) == PEAK
    assert user.imported(job)["ops"][1]["workspace"] == 16 * KB
    assert not user.info(job)["ranks"][0]["serves_memory_policies"]


def test_blocks_from_before_the_recording_go_when_they_are_freed(user, record, view):
    profile = record(allocated=100 * KB)
    for at in (0, 100, 200):
        profile.launch(at, at + 15, at + 65)
    profile.memory(5, 1, 10 * KB)
    profile.memory(105, 77, -60 * KB)
    profile.memory(205, 2, 70 * KB)
    assert user.peak_bytes(profile, view=view) == 120 * KB


def test_the_hosts_allocations_are_not_the_gpus(user, job):
    job.memory(201, 8, 10**9)
    job.events[-1]["args"] |= {"Device Type": 0, "Device Id": -1}
    assert user.peak_bytes(job) == PEAK


def test_a_profile_with_neither_addresses_nor_totals_counts_from_its_start(user, job):
    for event in job.events:
        event["args"].pop("Addr", None)
        event["args"].pop("Total Allocated", None)
    assert user.peak_bytes(job) == PEAK - AT_START
    assert user.info(job)["ranks"][0]["memory_source"] == "since_start"


@pytest.mark.parametrize("flat", [False, True], ids=["nested", "flat"])
@pytest.mark.parametrize("id_offset", [0, 1000], ids=["by id", "by name"])
def test_an_execution_trace_names_the_tensors(user, job, flat, id_offset):
    execution = job.save_execution(flat=flat, id_offset=id_offset)
    expected = {"input": [4], "parameter": [8], "activation": [64, 32], "gradient": [8], "other": [8]}
    assert sizes_by_kind(user.imported(execution, job)) == expected
    assert user.peak_bytes(job, execution, view="graph") == PEAK


@pytest.mark.parametrize("keys", [("nodes", "schema", "pid"), ("schema", "nodes", "pid")])
def test_execution_traces_find_their_profiles_in_any_order_of_keys(user, record, keys):
    files = []
    for rank, size in enumerate((4 * KB, 8 * KB)):
        profile = record(rank=rank, world_size=2)
        profile.node(profile.launch(0, 15, 115), [], [(1, size)])
        for event in profile.events:
            event["pid"] += rank if event["cat"] != "kernel" else 0
        document = profile.execution_document()
        document["pid"] += rank
        path = profile.path.with_suffix(".et.json")
        path.write_text(json.dumps({key: document[key] for key in keys}))
        files = [path, *files, profile]
    assert [device["peak_allocated_bytes"] for device in user.run(*files)["devices"]] == [4 * KB, 8 * KB]


def test_with_no_allocator_events_tensors_go_at_their_last_use(user, profile):
    train(profile, has_memory=False)
    summary = user.run(profile, profile.save_execution())
    assert summary["devices"][0]["peak_allocated_bytes"] == (8 + 4 + 64 + 32 + 8) * KB
    assert any("low estimate" in note for note in summary["notes"])


def test_a_reused_storage_id_is_a_new_tensor_and_a_view_is_not(user, profile):
    profile.node(profile.launch(0, 15, 115), [INPUT], [(3, 16 * KB)])
    profile.node(profile.span("aten::view", 150, 5), [(3, 16 * KB)], [(3, 16 * KB)])
    profile.node(profile.launch(200, 215, 315), [(3, 16 * KB)], [(4, 2 * KB)])
    profile.node(profile.launch(400, 415, 515), [(4, 2 * KB)], [(3, 12 * KB)])
    assert sizes_by_kind(user.imported(profile, profile.save_execution()))["activation"] == [16, 2, 12]


def test_operators_inside_an_annotation_keep_their_own_tensors(user, profile):
    outer = profile.annotate("FSDP::pre_forward", 0, 300)
    profile.node(outer)
    profile.node(profile.launch(0, 15, 115), [INPUT], [HIDDEN], parent=outer)
    profile.node(profile.launch(200, 215, 315), [HIDDEN], [OUTPUT], parent=outer)
    ops = user.imported(profile, profile.save_execution())["ops"]
    assert ops[1]["in"] == ops[0]["out"]


def test_lru_recomputes_an_imported_tensor(user, profile):
    first, second, third, last = (3, 64 * KB), (4, 64 * KB), (5, 64 * KB), (6, 4 * KB)
    flow = [([INPUT], first), ([first], second), ([second], third), ([third], last), ([first, last], (7, 4 * KB))]
    for i, (inputs, output) in enumerate(flow):
        profile.node(profile.launch(20 * i, 15 + 1000 * i, 1015 + 1000 * i), inputs, [output])
    files = profile, profile.save_execution()
    node = {"gpu": {"memory": 150 * KB}}
    user.run(*files, node=node, status=3)
    assert user.step_us(*files, node=node, policies={"memory": {"use": "lru"}}) == pytest.approx(15 + 6000, abs=1)


def test_steps_outside_the_execution_trace_keep_their_peak_and_gradients(user, record, view):
    profile = record(allocated=12 * KB)
    for number in range(3):
        train(profile, 1000 * number, number, has_nodes=number == 1)
    files = profile, profile.save_execution(id_offset=1000)
    assert user.peak_bytes(*files, view=view) == PEAK - 8 * KB
    assert sizes_by_kind(user.imported(*files))["gradient"] == [8, 8, 8]


def test_what_compiled_code_allocates_unseen_is_counted_once(user, profile):
    profile.span("CompiledFunction", 0, 300)
    profile.node(profile.span("aten::mm", 10, 100), [(3, 64 * KB)])
    profile.node(profile.span("aten::mm", 150, 100), [(4, 64 * KB)])
    for time, change in [(5, 64 * KB), (120, -64 * KB), (140, 64 * KB), (260, -64 * KB)]:
        profile.memory(time, 1, change)
        profile.events[-1]["args"]["Device Type"] = 0
    profile.step(0, 300)
    execution = profile.save_execution()
    execution.write_text(execution.read_text().replace("cuda:0", "cpu"))
    summary = user.run(profile, execution)
    assert summary["devices"][0]["peak_allocated_bytes"] == 64 * KB
    assert any("torch.compile" in note for note in summary["notes"])


@pytest.mark.parametrize(("old", "new"), [("aten::softmax", "aten::relu"), ("[4, 4096]", "[8, 4096]")])
def test_another_programs_execution_trace_is_refused(user, job, old, new):
    execution = job.save_execution()
    execution.write_text(execution.read_text().replace(old, new))
    assert "matches at most 80%" in user.info(job, execution, status=2)["message"]


def test_an_execution_trace_needs_its_profile(user, job):
    assert "has no times" in user.info(job.save_execution(), status=2)["message"]


def test_a_node_with_no_id_is_named(user, job):
    document = job.execution_document()
    del document["nodes"][2]["id"]
    execution = job.save_execution()
    execution.write_text(json.dumps(document))
    assert "nodes[2]" in user.info(job, execution, status=2)["message"]


def test_the_shipped_resnet_is_as_its_readme_says(user, root):
    trace = user.folder / "resnet50.h5"
    files = [root / f"traces/resnet50.{kind}.json.gz" for kind in ("kineto", "et")]
    rank = user.command("import", files, "-o", trace)["ranks"][0]
    assert (rank["device"], rank["steps"], rank["batch"]) == ("CPU", 1, 32)
    for view in ("timeline", "graph"):
        summary = user.run(trace, view=view)
        assert summary["step_time_s"] == pytest.approx(14.63, abs=0.005)
        # The execution trace adds a few scalars that the allocator never counted.
        assert summary["devices"][0]["peak_allocated_bytes"] == pytest.approx(2_997_571_472, abs=1000)
    tensors = user.imported(trace)["tensors"]
    # torchvision documents 25,557,032 parameters.
    for kind in ("parameter", "gradient", "optimizer"):
        assert sum(tensor["bytes"] for tensor in tensors if tensor.get("kind") == kind) == 4 * 25_557_032
