"""Records real models and compares their traces with PyTorch's own measurements."""

import argparse
import os
import shlex
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from dryepoch.check.checks import CHECKS
from dryepoch.check.harness import CheckError, Harness
from dryepoch.check.report import Report, failed, skipped

# One has the GPU, while the others import their libraries or do what needs none.
WORKERS_ON_A_GPU = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m dryepoch.check", description=__doc__)
    parser.add_argument("--program", type=Path, required=True, metavar="PATH", help="the dryepoch program")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="on the CPU the models are small")
    parser.add_argument("--only", metavar="NAME,NAME", help="some of: " + ", ".join(CHECKS))
    parser.add_argument("--time-limit", type=float, default=570, metavar="SECONDS", help="for all checks together")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for traces, table and logs")
    options = parser.parse_args()
    options.names = list(dict.fromkeys(options.only.split(",") if options.only else CHECKS))
    for name in options.names:
        if name not in CHECKS:
            parser.error(f"--only: there is no check {name!r}; choose from {', '.join(CHECKS)}")
    if not options.program.is_file() or not os.access(options.program, os.X_OK):
        parser.error(f"--program: {options.program} is not a program; `make` builds one")
    try:
        (options.output / "logs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"-o: {options.output} cannot be made: {error.strerror}")
    return options


def run_check(name: str, harness: Harness, report: Report) -> None:
    check = CHECKS[name]
    if check.needs_gpu and not harness.on_gpu:
        report.add(name, skipped("all", "it needs a GPU"))
        return
    try:
        for row in check.rows(harness):
            report.add(name, row)
    except CheckError as error:
        report.add(name, failed("ran to its end", str(error)))
    except Exception as error:
        log = harness.folder / "logs" / f"{name}.crash.log"
        log.write_text(traceback.format_exc())
        report.add(name, failed("ran to its end", f"{error!r}; see {log}"))


def main() -> int:
    options = parse_arguments()
    # The subprocesses are in groups of their own, so they must be stopped from here.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="dryepoch-check-") as scratch:
        harness = Harness(options.program.resolve(), options.device, options.output, Path(scratch), options.time_limit)
        command = shlex.join(["python", "-m", "dryepoch.check", *sys.argv[1:]])
        report = Report(options.output, options.names, {"command": command, **harness.describe_machine()})
        with ThreadPoolExecutor(WORKERS_ON_A_GPU if harness.on_gpu else min(os.cpu_count() or 1, 4)) as pool:
            try:
                for future in [pool.submit(run_check, name, harness, report) for name in options.names]:
                    future.result()
            except KeyboardInterrupt:
                harness.interrupt()
    return 0 if report.finish() else 1


if __name__ == "__main__":
    sys.exit(main())
