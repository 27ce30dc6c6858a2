"""Checks capture against PyTorch's own measurements, on a GPU or on the CPU: `python -m dryepoch.check`.

The checks run in threads of a process that never imports PyTorch. All that needs it is a subprocess: a workload, or
one of `probes`.
"""
