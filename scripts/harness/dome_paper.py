"""The tables of scenarios/papers/dome."""

import json
import os
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.memory_bound import Bound
from harness.program import ROOT, Program, Summary
from harness.report import Report

FOLDER = ROOT / "scenarios/papers/dome"
MODELS = ["resnet50", "vgg19", "inception_v3", "bert", "gpt2", "tree_lstm"]
POLICIES = ["lru", "swap", "dtr", "delta", "checkpoint", "belady", "dome", "planned"]
EARLIER = ["swap", "dtr", "delta"]
OFFLOADING = ["swap", "delta", "belady", "dome", "planned"]
SHARES = [80, 65, 50]
BANDWIDTH = 12e9  # that of the scenarios


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


@dataclass(frozen=True)
class Model:
    """A scenario, with settings of its own."""

    program: Program
    name: str
    settings: tuple[str, ...] = ()
    scenario: str = ""

    def file(self) -> Path:
        return FOLDER / f"{self.scenario or self.name}.json"

    def run(self, policy: dict[str, str], *flags: str) -> Summary:
        words = [word for text in (*self.settings, f"policies.memory={json.dumps(policy)}") for word in ("--set", text)]
        return self.program.summary("run", self.file(), *words, *flags)

    def compare(self, names: list[str], keys: dict[str, str], *flags: str) -> dict[str, Summary]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(names, pool.map(lambda name: self.run({"use": name, **keys}, *flags), names), strict=True))

    def bound(self, batch: int) -> Bound:
        scenario = json.loads(self.file().read_text())
        settings = dict(text.split("=") for text in self.settings)
        speed = float(settings.get("cluster.nodes.0.gpu.speed", scenario["cluster"]["nodes"][0]["gpu"]["speed"]))
        with tempfile.TemporaryDirectory() as scratch:
            self.program.summary("import", ROOT / f"traces/{self.name}.h5", "-o", Path(scratch, "t.json"))
            return Bound(json.loads(Path(scratch, "t.json").read_text())["ranks"][0], batch, speed)


def steady_rate(summary: Summary) -> float:
    """Samples a second over the last quarter of the steps, which is a whole pass through the trace. 0 if it fails."""
    if summary["status"] != "ok":
        return 0
    steps = summary["steps_s"][-len(summary["steps_s"]) // 4 :]
    return float(summary["batch"] * len(steps) / sum(steps))


def shown(rate: float) -> str:
    return "-" if not rate else f"{rate:.0f}" if rate >= 1000 else f"{rate:.4g}"


def batch_rows(models: list[Model], *flags: str) -> Iterable[list[str]]:
    for model in models:
        found = {name: run["max_batch"] for name, run in model.compare(POLICIES, {}, "--max-batch", *flags).items()}
        plain = model.run({"use": "none"}, "--max-batch")["max_batch"]
        cells = [str(found[name] or "-") for name in POLICIES]
        yield [model.name, str(plain), *cells, f"{found['dome'] / plain:.2f}"]


def gain(rates: dict[str, float]) -> str:
    best = max(rates.get(name, 0) for name in EARLIER)
    return f"{rates['dome'] / best - 1:+.1%}" if best and rates["dome"] else ""


def budget_rows(models: list[Model], report: Report, too_tight: list[tuple[Model, int]]) -> Iterable[list[str]]:
    for model in models:
        unlimited = model.run({"use": "none", "budget": "100%"})
        batch, peak = unlimited["batch"], unlimited["devices"][0]["peak_allocated_bytes"]
        bound = model.bound(batch)
        floor = bound.least_bytes() / peak
        for share in SHARES:
            label = [f"{model.name}, {batch}", f"{share}%", shown(steady_rate(unlimited))]
            rates = {name: steady_rate(run) for name, run in model.compare(POLICIES, {"budget": f"{share}%"}).items()}
            best = batch / bound.least_step_seconds(peak * share / 100, BANDWIDTH) if share >= 100 * floor else 0
            report.check(max(rates.values()) <= best * (1 + 1e-6), f"{label[0]} at {share}%: none beats the bound")
            if best:
                yield [*label, shown(best), *(shown(rates[name]) for name in POLICIES), gain(rates)]
            else:
                too_tight.append((model, share))
                yield [*label, f"needs {floor:.0%}", *[""] * (len(POLICIES) + 1)]


def offload_rows(cases: list[tuple[Model, int]]) -> Iterable[list[str]]:
    for model, share in cases:
        # Where the state lies carries over from step to step, so these take longer to settle.
        runs = model.compare(OFFLOADING, {"budget": f"{share}%", "offload": "all"}, "--set", "steps=16")
        rates = {name: steady_rate(run) for name, run in runs.items()}
        yield [f"{model.name}, {runs['dome']['batch']}", f"{share}%", *map(shown, rates.values()), gain(rates)]


def variant_rows(models: list[Model]) -> Iterable[list[str]]:
    variants = {
        "4 microbatches": ("--set", "parallel.microbatches=4", "--set", "batch=null"),
        "caching allocator": ("--set", "cluster.nodes.0.gpu.allocator=caching", "--set", "steps=16"),
        "3 GB/s host link": ("--set", "cluster.nodes.0.host_link.bandwidth=3GB/s"),
    }
    for label, flags in variants.items():
        for model in models:
            runs = model.compare([*EARLIER, "dome", "planned"], {"budget": "50%"}, *flags)
            rates = {name: steady_rate(run) for name, run in runs.items()}
            yield [label, f"{model.name}, {runs['dome']['batch']}", *map(shown, rates.values()), gain(rates)]


def print_tables(program: Program, report: Report) -> None:
    models = [Model(program, name) for name in MODELS]
    header = ["model", "no policy", *POLICIES, "dome ÷ no policy"]
    print_table("Largest batch", header, batch_rows(models))
    print_table("Largest batch within 20% slowdown", header, batch_rows(models, "--max-slowdown", "20%"))
    header = ["model, batch", "budget", "no limit", "bound", *POLICIES, "dome's gain"]
    too_tight: list[tuple[Model, int]] = []
    print_table("Samples a second", header, budget_rows(models, report, too_tight))
    recorded = [Model(program, name, ("batch=null",)) for name in MODELS]
    llama = ("batch=null", f"trace={ROOT}/traces/llama.h5", "cluster.nodes.0.gpu.speed=254")
    recorded.append(Model(program, "llama", llama, "gpt2"))
    print_table("Samples a second at the recorded batches", header, budget_rows(recorded, report, too_tight))
    header = ["model, batch", "budget", *OFFLOADING, "dome's gain"]
    print_table("Samples a second with offload=all, where nothing else fits", header, offload_rows(too_tight))
    header = ["with", "model, batch", *EARLIER, "dome", "planned", "dome's gain"]
    three = [model for model in models if model.name in {"resnet50", "inception_v3", "gpt2"}]
    print_table("Samples a second at 50%, in other conditions", header, variant_rows(three))
