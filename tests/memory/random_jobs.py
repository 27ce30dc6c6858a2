"""Seeded random training steps, with all that makes releasing a tensor hard."""

import random

MB = 1_000_000


def random_step(dice, tensors, step, has_side_streams):
    """Forward operators, a backward pass that reads their tensors in reverse, and an update."""
    ops, usable, gradients = [], ["input"], []

    def new(kind="activation"):
        name = f"t{len(tensors)}"
        size = dice.choice([0, 100, MB // 2, MB, 3 * MB, 3 * MB, 8 * MB]) + dice.randrange(2) * dice.randrange(MB)
        tensors.append({"name": name, "kind": kind, "bytes": size, "keep": dice.random() < 0.02})
        return name

    def add(phase, layer, reads, out, writes=()):
        op = {"name": f"o{step}.{len(ops)}", "phase": phase, "layer": layer, "step": step, "out": out}
        op |= {"in": sorted(set(reads) - set(writes)), "writes": sorted(set(writes)), "frees": []}
        op |= {"time": f"{dice.choice([20, 100, 500, 2000]) + dice.randrange(20)}us", "opaque": dice.random() < 0.03}
        op["workspace"] = dice.choice([0, 0, 0, MB, 4 * MB])
        if has_side_streams and dice.random() < 0.1:
            op |= {"stream": dice.randint(1, 2), "detached": dice.random() < 0.5}
        ops.append(op)

    def recent():
        return dice.choice(usable[-3:] if dice.random() < 0.8 else usable)

    saved = []
    for index in range(dice.randint(18, 26)):
        reads = [recent() for _ in range(dice.randint(1, 2))] + [f"w{index % 4}"]
        writes = [name for name in [recent()] if name != "input" and dice.random() < 0.2]
        out = [] if writes and dice.random() < 0.8 else [new() for _ in range(dice.choice([1, 1, 1, 2]))]
        add("forward", index // 3, reads, out, writes + ["statistics"] * (dice.random() < 0.15))
        saved.append((index // 3, [name for name in reads + out if dice.random() < 0.7]))
        usable += out
    flowing = usable[-1]
    for layer, reads in reversed(saved):
        out = [new(), new("gradient")] if dice.random() < 0.25 else [new()]
        add("backward", layer, [flowing, *reads], out)
        flowing, gradients = out[0], gradients + out[1:]
    for index, gradient in enumerate(gradients):
        add("update", 0, [gradient], [], [f"w{index % 4}", f"m{index % 4}"])
    for name in usable[1:]:
        last = max(i for i, op in enumerate(ops) if name in op["in"] + op["out"] + op["writes"])
        later = [op for op in ops[last:] if op["phase"] != "update"]
        if dice.random() < 0.2:
            dice.choice(later[:8])["frees"].append(name)
    return ops


def random_scenario(seed):
    dice = random.Random(seed)
    tensors = [{"name": "input", "kind": "input", "bytes": MB}, {"name": "statistics", "kind": "buffer", "bytes": 999}]
    for index in range(4):
        tensors += [{"name": f"w{index}", "kind": "parameter", "bytes": 2 * MB + index}]
        tensors += [{"name": f"m{index}", "kind": "optimizer", "bytes": 3 * MB + index}]
    has_side_streams = dice.random() < 0.3
    ops = [op for step in range(dice.choice([1, 1, 2])) for op in random_step(dice, tensors, step, has_side_streams)]
    node = {
        "gpus": dice.choice([1, 1, 2]),
        "gpu": {"allocator": dice.choice(["exact", "exact", "exact", "caching", "expandable"])},
        "link": {"bandwidth": "5GB/s"},
        "host_link": {"bandwidth": dice.choice(["2GB/s", "12GB/s", "100GB/s"]), "latency": "3us"},
    }
    if dice.random() < 0.3:
        node["host_memory"] = dice.choice([10, 30, 60]) * MB
    return {
        "trace": {"tensors": tensors, "ops": ops},
        "cluster": {"nodes": [node]},
        "parallel": {"microbatches": dice.choice([1, 1, 2, 3]), "first_bucket": "1TB"},
        "steps": 4,
        "seed": seed,
        "jitter": dice.choice([0, 0.1]),
    }
