"""A training script that runs torch.profiler itself. Its one argument is the device."""

import sys

from torch.profiler import profile

from dryepoch.workloads import build

if __name__ == "__main__":
    training = build("accumulate", sys.argv[1], small=True)
    with profile():
        training.run(range(12))
