"""Where PyTorch computes."""

import torch


def torch_device(devices: str) -> torch.device:
    """Take the first of MAX's devices that this build of PyTorch can use."""
    if devices == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    first = devices.partition(":")[2].split(",")[0]
    return torch.device("cuda", int(first) if first.isdigit() else 0)
