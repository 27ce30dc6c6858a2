"""DTR as its paper states it (Kirisame and others, ICLR 2021), slowly and recursively: a reference for `dtr`.

It differs from the engine on purpose where the authors' runtime does: a tensor that is rebuilt after its release stays
until it is evicted like any other, and staleness counts from when an operator asks for its inputs.
"""

import math
import sys


def functional(rank, speed=1):
    """A captured step as DTR's runtime logs it: writing in place makes a new tensor, and there is no workspace."""
    batch = rank["batch"]
    sizes = {t["name"]: t.get("bytes", 0) + round(t.get("bytes_per_sample", 0) * batch) for t in rank["tensors"]}
    latest, tensors, ops = {}, {}, []
    for index, op in enumerate(rank["ops"]):
        if op.get("phase") == "update" or op.get("step", 0) > 0:
            break
        changed = [name for name in op.get("writes", []) if name in latest]
        reads = [latest.get(name, name) for name in op.get("in", []) + op.get("writes", [])]
        tensors |= {name: sizes[name] for name in reads if name not in tensors}
        frees = [latest[name] for name in changed]
        for name in op.get("out", []) + changed:
            latest[name] = f"{name}@{index}"
            tensors[latest[name]] = sizes[name]
        out = [latest[name] for name in op.get("out", []) + changed]
        frees += [latest.pop(name) for name in op.get("frees", []) if name in latest]
        time = round((op.get("time", 0) + op.get("time_per_sample", 0) * batch) / speed, 9)
        ops.append({"name": op["name"], "phase": op.get("phase", "forward"), "time": time, "in": reads, "out": out})
        ops[-1]["frees"] = frees
    ops.append({"name": "end", "phase": "backward", "time": 0, "in": list(latest.values()), "out": [], "frees": []})
    return {"tensors": [{"name": name, "bytes": size} for name, size in tensors.items()], "ops": ops}


class Group:
    def __init__(self, cost):
        self.cost, self.parent = cost, None

    def root(self):
        group = self
        while group.parent:
            group = group.parent
        self.parent = group if group is not self else None
        return group


class SlowDtr:
    def __init__(self, trace, budget=math.inf):
        self.size = {tensor["name"]: tensor["bytes"] for tensor in trace["tensors"]}
        self.maker = {name: op for op in trace["ops"] for name in op["out"]}
        self.budget, self.clock = budget, 0.0
        self.used = self.peak = sum(size for name, size in self.size.items() if name not in self.maker)
        self.present, self.groups, self.asked = {}, {}, {}
        self.locks = dict.fromkeys(self.size, 0)
        self.neighbours = {name: set() for name in self.size}
        last = {name: op for op in trace["ops"] for name in op["out"] + op["in"] + op.get("frees", [])}
        sys.setrecursionlimit(20000)
        for op in trace["ops"]:
            for made in op["out"]:
                for source in op["in"]:
                    self.neighbours[made].add(source)
                    self.neighbours[source].add(made)
            self.run(op)
            self.asked |= dict.fromkeys(op["out"], self.clock)
            for name in op["out"] + op["in"] + op.get("frees", []):
                if last[name] is op and name in self.present:
                    self.evict(name)

    def near(self, name):
        return {self.groups[other].root() for other in self.neighbours[name] if other in self.groups}

    def score(self, name):
        gain = self.size[name] * (self.clock - self.asked[name])
        return (self.maker[name]["time"] + sum(group.cost for group in self.near(name))) / gain if gain else math.inf

    def evict(self, name):
        near = self.near(name)
        self.used -= self.present.pop(name)
        self.groups[name] = Group(self.maker[name]["time"] + sum(group.cost for group in near))
        for group in near:
            group.parent = self.groups[name]

    def run(self, op):
        inputs = [name for name in op["in"] if name in self.maker]
        self.asked |= dict.fromkeys(inputs, self.clock)
        for name in sorted(inputs, key=lambda name: name not in self.present):
            if name not in self.present:
                self.run(self.maker[name])
            self.locks[name] += 1
        needed = sum(self.size[name] for name in op["out"])
        while self.used + needed > self.budget:
            self.evict(min((name for name in self.present if not self.locks[name]), key=self.score))
        self.peak = max(self.peak, self.used + needed)
        self.clock += op["time"]
        for name in op["out"]:
            if name in self.groups:
                self.groups.pop(name).root().cost -= op["time"]
            self.used += self.size[name] * (name not in self.present)
            self.present[name] = self.size[name]
        for name in inputs:
            self.locks[name] -= 1
