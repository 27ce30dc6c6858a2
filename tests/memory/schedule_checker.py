"""Checks an executed schedule, read from the timeline, against the trace alone. It shares nothing with the engine.

Each tensor's contents are a hash. Running the trace in order says what every operator must read; playing the schedule
says what it did read. The checker counts memory itself, as the least that the schedule can have needed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

RELEASES, FETCHES = {"drop", "swap"}, {"prefetch", "reload"}


def nanoseconds(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event.get("dur", 0) * 1000)


@dataclass
class Block:
    """One stay of a tensor on the device. It lasts until `end`, and while it is not released, until `dies` at least."""

    name: str
    contents: set  # the timeline does not say which of several blocks was copied, so one that comes back may be any
    start: int
    end: int
    dies: float = 0
    is_arriving: bool = False
    made_at: int = 0
    busy_until: int = 0


def possible(blocks):
    return {contents for block in blocks for contents in block.contents}


class Checker:
    def __init__(self, trace, events):
        self.tensors = {tensor["name"]: tensor for tensor in trace["tensors"]}
        self.ops = {op["name"]: op for op in trace["ops"]}
        self.order = {name: index for index, name in enumerate(self.ops)}
        self.found = set(self.tensors) - {name for op in trace["ops"] for name in op["out"]}
        self.events = events
        self.work = [event for event in events if event.get("cat") in {"compute", "recompute", "collective"}]
        self.blocks, self.on_device, self.on_host = [], defaultdict(list), {}
        self.copying, self.extras = {}, []
        self.seen = Counter(event["name"] for event in events if event.get("cat") == "decision")
        self.run_in_order()

    def key(self, event):
        return event["args"]["step"], event["args"]["microbatch"], event["name"].removesuffix(" (recomputed)")

    def accumulates(self, name):
        return self.tensors[name]["kind"] == "gradient" or self.tensors[name].get("keep")

    def run_in_order(self):
        """Sets what each operator must find and leave, and when each tensor of each microbatch is last needed."""
        own = {self.key(event): event for event in self.work if event["cat"] != "recompute"}
        assert len(own) == sum(event["cat"] != "recompute" for event in self.work), "an operator ran twice"
        contents = {name: name for name in self.found}
        self.before, self.after, self.deaths = {}, {}, defaultdict(int)

        def place(key):
            op = self.ops.get(key[2], {"phase": "reduce"})
            return key[0], {"reduce": 1, "update": 2}.get(op["phase"], 0), key[1], self.order.get(key[2], 0)

        for key in sorted(own, key=place):
            step, microbatch, name = key
            made = {tensor for tensor in contents if contents[tensor][0] == step}
            gradients = [tensor for tensor in made if self.tensors[tensor]["kind"] == "gradient"]
            op = self.ops.get(name, {"in": [], "out": [], "frees": [], "writes": gradients})
            summed = [tensor for tensor in op["out"] if tensor in made and self.accumulates(tensor)]
            self.before[key] = {tensor: contents[tensor] for tensor in op["in"] + op["writes"] + summed}
            self.after[key] = dict.fromkeys(op["out"] + op["writes"], (step, microbatch, name))
            contents |= self.after[key]
            for tensor in op["in"] + op["out"] + op["writes"] + op["frees"]:
                life = self.life(tensor, step, microbatch)
                self.deaths[life] = max(self.deaths[life], nanoseconds(own[key])[1])

    def life(self, name, step, microbatch):
        return name, step, None if self.accumulates(name) else microbatch

    def place(self, name, contents, time, dies):
        self.blocks.append(Block(name, contents, time, time, dies))
        self.on_device[name].append(self.blocks[-1])
        return self.blocks[-1]

    def start(self, event):
        key, again = self.key(event), event["cat"] == "recompute"
        start, end = nanoseconds(event)
        op = self.ops.get(key[2], {})
        assert not (again and (op["opaque"] or op.get("stream"))), f"{key} cannot run again"
        self.extras.append((start, end, op.get("workspace", 0)))
        inputs = {}
        for name, wanted in self.before[key].items():
            # As with batch norm's statistics, running again works on a scratch copy.
            if again and (self.tensors[name]["kind"] == "buffer" or name in op["out"]):
                continue
            right = [block for block in self.on_device[name] if wanted in block.contents]
            assert right, f"{key} at {start} needs {name} as {wanted} left it, and finds {self.on_device[name]}"
            inputs[name] = max(right, key=lambda block: (block.dies >= end, block.start))
        for name, contents in self.after[key].items():
            if name in op.get("out", []) and (again or name not in inputs):
                dies = 0 if again else self.deaths[self.life(name, *key[:2])]
                is_partial = again and self.tensors[name]["kind"] == "gradient"
                inputs[name] = self.place(name, set() if is_partial else {contents}, start, dies)
                inputs[name].made_at = end
            elif name in inputs:
                inputs[name].contents = {contents}
                self.copying |= {name: set()} if name in self.copying else {}
        for block in inputs.values():
            block.end, block.busy_until = max(block.end, end), max(block.busy_until, end)

    def release(self, kind, name, time):
        blocks = self.on_device.pop(name, [])
        # A recomputation under way may be making a second one, which it will throw away.
        blocks = [block for block in blocks if not (block.dies == 0 and time < block.made_at)] or blocks
        assert all(block.busy_until <= time for block in blocks), f"{name} goes at {time} while it is in use"
        if kind == "swap":
            assert self.on_host.get(name, set()) & possible(blocks), f"the host lacks {name}"
        else:
            assert name not in self.found
            self.on_host.pop(name, None)
        for block in blocks:
            block.end, block.dies = max(block.end, min(block.dies, time)), 0

    def decide(self, kind, name, time):
        if kind in RELEASES:
            self.release(kind, name, time)
        elif kind in FETCHES:
            assert self.on_host.get(name), f"the host lacks {name} at {time}"
            lives = [self.life(name, *contents[:2]) for contents in self.on_host[name]]
            dies = float("inf") if name in self.found else max(self.deaths[life] for life in lives)
            self.place(name, set(), time, dies).is_arriving = True
        elif kind == "copy":
            blocks = self.on_device[name]
            assert blocks, f"{name} is copied at {time}, and is not there"
            self.copying[name] = possible(blocks)

    def finish_copy(self, event):
        name = event["name"]
        if event["cat"] == "swap_in":
            for block in self.on_device[name]:
                if block.is_arriving:
                    block.contents, block.end = self.on_host.get(name, set()), nanoseconds(event)[1]
                    block.is_arriving = False
            return
        self.on_host[name] = self.copying.pop(name)

    def play(self):
        """At one instant, operators start last."""
        for name in self.found:
            self.on_host[name] = {name}
            self.place(name, {name}, 0, float("inf"))
        happenings = [(nanoseconds(event)[0], 1, index, self.start, (event,)) for index, event in enumerate(self.work)]
        for index, event in enumerate(self.events):
            if event.get("cat") == "decision":
                time = nanoseconds(event)[0]
                happenings.append((time, 0, index, self.decide, (event["name"], event["args"]["tensor"], time)))
            elif event.get("cat") in {"swap_out", "swap_in"}:
                happenings.append((nanoseconds(event)[1], 0, index, self.finish_copy, (event,)))
        for *_, action, arguments in sorted(happenings, key=lambda happening: happening[:3]):
            action(*arguments)

    def check_memory(self, budget):
        """The least that the schedule needs is within the budget, and within what the engine says that it used."""
        changes = defaultdict(int)
        stays, counted_until = [], defaultdict(int)
        # A tensor counts once, however many of its blocks may be there.
        for block in sorted(self.blocks, key=lambda block: block.start):
            start = max(block.start, counted_until[block.name])
            counted_until[block.name] = max(start, block.end, block.dies)
            stays.append((start, counted_until[block.name], self.tensors[block.name]["bytes"]))
        for start, end, size in stays + self.extras:
            changes[start] += size
            changes[end] -= size
        counters = [event for event in self.events if event["ph"] == "C" and event["name"] in {"memory", "reserved"}]
        assert all(event["args"]["bytes"] <= budget for event in counters)
        said = {nanoseconds(event)[0]: event["args"]["bytes"] for event in counters if event["name"] == "memory"}
        needed = claimed = 0
        for time in sorted({*changes, *said}):
            needed, claimed = needed + changes[time], said.get(time, claimed)
            assert needed <= min(claimed, budget), f"at {time} it needs {needed}, and the engine counts {claimed}"

    def check_streams(self):
        ends = defaultdict(int)
        for event in sorted((event for event in self.events if event["ph"] == "X"), key=nanoseconds):
            if event["cat"] != "wait":
                assert nanoseconds(event)[0] >= ends[event["tid"]], f"{event} overlaps on its stream"
                ends[event["tid"]] = nanoseconds(event)[1]


def check(trace, events, device, budget):
    """Raises AssertionError on a fault. Returns how often each kind of decision was made."""
    checker = Checker(trace, [event for event in events if event["pid"] == device + 1])
    checker.check_streams()
    checker.play()
    checker.check_memory(budget)
    return checker.seen
