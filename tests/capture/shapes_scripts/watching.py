import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Watch(TorchDispatchMode):
    """Sits above the mode, as the recorder does. `results` has each operator's last result, by its name."""

    def __init__(self):
        super().__init__()
        self.names, self.results = [], {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator._opname != "detach":  # PyTorch detaches results that are still referred to, as these are
            self.names.append(operator._opname)
            self.results[operator._opname] = result
        return result


def weight(*shape, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, device="cuda", requires_grad=True)
