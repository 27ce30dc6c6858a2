"""Damaged files get an answer or a refusal: never a crash, a hang or a deadlock. MUTATIONS=N tries more of them."""

import copy
import json
import os
import random

import pytest

ROUNDS = int(os.environ.get("MUTATIONS", "6"))
FIRST_SEED = int(os.environ.get("MUTATION_SEED", "0"))
EXTREMES = [
    0,
    -1,
    1,
    2**31 - 1,
    2**31,
    2**53,
    2**62,
    -(2**62),
    1e-9,
    1e7,
    1e11,
    9e13,
    1e300,
    "",
    "x",
    None,
    [],
    {},
    True,
]
WHAT_IFS = [
    "seed=1",
    'cluster={"nodes": [{"gpus": 2, "gpu": {"speed": 3}, "link": {"bandwidth": "1GB/s"}}]}',
    'cluster={"nodes": [{"gpus": 3}]}',
    'stragglers=[{"device": 0, "slowdown": 5}]',
    'policies={"memory": {"use": "lru", "budget": "90%"}}',
    "parallel.microbatches=2",
]


def record_step(profile, at, number):
    """A little of everything that the importer reads."""
    accumulate = "torch::autograd::AccumulateGrad"
    profile.node(profile.step(at, at + 3000, number))
    profile.work(profile.call("cudaMemcpyAsync", at, at + 40), at + 15, at + 35, "Memcpy HtoD (Pageable -> Device)")
    first = profile.launch(at + 50, at + 65, at + 565, "aten::linear", shapes=[[4, 8]])
    profile.node(first, [(1, 128), (2, 4096)], [(3, 8192)])
    profile.node(profile.launch(at + 70, at + 565, at + 665, "aten::relu"), [(3, 8192)], [(4, 8192)])
    graph = profile.call("cudaGraphLaunch", at + 90)
    profile.work(graph, at + 665, at + 700)
    profile.work(graph, at + 700, at + 750, stream=9)
    profile.backward(at + 200, at + 300)
    profile.node(profile.launch(at + 200, at + 750, at + 1000, thread=2), [(3, 8192), (4, 8192)], [(5, 4096)])
    profile.span(accumulate, at + 220, 20, thread=2, shapes=[[1024]])
    profile.node(profile.span("aten::detach", at + 225, 5, thread=2), [(5, 4096)], [(5, 4096)])
    event = profile.call("cudaEventRecord", at + 310)
    profile.target(profile.call("cudaStreamWaitEvent", at + 320), stream=20, record=event, record_stream=7)
    profile.node(profile.collective(at + 340, at + 1000, at + 1500), [(5, 4096)])
    profile.node(profile.collective(at + 360, at + 1500, at + 1600, "broadcast", stream=21, group="1"), [(2, 4096)])
    profile.call("cudaStreamWaitEvent", at + 380)
    profile.annotate("Optimizer.step#SGD.step", at + 400, 20)
    update = profile.launch(at + 400, at + 1600, at + 1700, "aten::add_")
    profile.node(update, [(2, 4096), (5, 4096)], [(2, 4096)], schema="(Tensor(a!) self, Tensor other)")
    profile.call("cudaStreamSynchronize", at + 430, at + 1710)
    profile.call("cudaFree", at + 1800, at + 1900)
    changes = [(51, 3, 8192), (71, 4, 8192), (201, 5, 4096), (215, 3, -8192), (216, 4, -8192), (425, 5, -4096)]
    for time, address, change in changes:
        profile.memory(at + time, address, change)


def slots_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from slots_in(value[key])


def mutate(chance, document):
    slots = list(slots_in(document))
    rows = [(owner, key) for owner, key in slots if isinstance(owner, list) and isinstance(owner[key], dict)]
    if not rows:
        return
    owner, key = chance.choice(rows if chance.random() < 0.25 else slots)
    kin = [other[name] for other, name in slots if name == key]
    action = chance.randrange(7)
    if action == 0:
        del owner[key]
    elif action == 1 and isinstance(owner, list):
        owner.insert(chance.randrange(len(owner)), copy.deepcopy(owner[key]))
    elif action == 2 and isinstance(owner, list):
        owner.insert(chance.randrange(len(owner)), owner.pop(key))
    elif action == 3:
        owner[key] = copy.deepcopy(chance.choice(EXTREMES))
    elif action == 4 and type(owner[key]) is int:
        owner[key] += chance.choice([-1, 1]) * chance.choice([1, 10, 500, 3000])
    else:
        owner[key] = copy.deepcopy(chance.choice(kin))


def check(dryepoch, *arguments):
    """Returns whether the command gave an answer."""
    done = dryepoch(*arguments, "--json", timeout=30)
    assert done.returncode != 1, done.stdout
    assert "deadlock" not in done.stdout.lower()
    return json.loads(done.stdout)["status"] == "ok"


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + ROUNDS))
def test_mutated_files(user, record, dryepoch, seed):
    chance = random.Random(seed)
    ranks = [record(rank=rank, world_size=2, allocated=10_000) for rank in range(2)]
    for profile in ranks:
        record_step(profile, 0, 1)
        record_step(profile, 3000, 2)
    files = [profile.save() for profile in ranks] + [profile.save_execution(flat=seed % 2) for profile in ranks]
    trace = user.folder / "trace.json"
    victim = [files[0], files[2], trace][seed % 3]
    if victim == trace:
        user.command("import", files, "-o", trace)
        files = [trace]
    document = json.loads(victim.read_text())
    for _ in range(chance.choice([1, 2] if victim == trace else [1, 4, 16, 40])):
        mutate(chance, document)
    victim.write_text(json.dumps(document))
    stored = user.folder / "trace.h5"
    if check(dryepoch, "import", *files, "-o", stored):
        assert check(dryepoch, "info", stored)
        for view in ("timeline", "graph"):
            check(dryepoch, "run", stored, "--set", f"view={view}", "--set", chance.choice(WHAT_IFS))
