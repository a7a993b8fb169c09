"""Where PyTorch computes."""

import torch

from maxparity.records.plan import first_gpu


def torch_device(devices: str) -> torch.device:
    """Take the first of MAX's devices that this build of PyTorch can use."""
    if devices == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", first_gpu(devices))
