"""Trains one of the workloads."""

import argparse

from dryepoch.workloads import WORKLOADS, build


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dryepoch.workloads", description=__doc__)
    parser.add_argument("name", choices=WORKLOADS, help="ddp and fsdp run under torchrun")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batch", type=positive, help="samples in a batch")
    parser.add_argument("--small", action="store_true", help="shrink it for a CPU")
    parser.add_argument("--steps", type=positive, default=20)
    options = parser.parse_args()

    training = build(options.name, options.device, options.batch, options.small)
    try:
        loss = training.run(range(options.steps))
        print(f"{options.name}: loss {float(loss):.4f} after {options.steps} steps")
    finally:
        training.close()


if __name__ == "__main__":
    main()
