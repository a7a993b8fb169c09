"""The command line that every MAX stage shares, so that all of them run what is served."""

import json
from collections.abc import Mapping
from typing import Any

from maxparity.records.plan import Candidate, first_gpu
from maxparity.records.tasks import TASKS

# With these, every pass goes through `Model.execute`.
STEPPED: dict[str, Any] = {"enable_overlap_scheduler": False, "device_graph_capture": False}
# A cached prefix would drop rows from a dump, and so would pooling.
DUMPED = {**STEPPED, "enable_prefix_caching": False, "pool_embeddings": False}
LARGEST_BATCH = 33  # of a stepped model, unless the user sets one


def one_device(candidate: Candidate) -> dict[str, Any]:
    """Keep the first of the candidate's GPUs. Any other of the host's may be someone else's."""
    devices = f"gpu:{first_gpu(candidate.devices)}"
    return {"devices": devices, "data_parallel_degree": 1, "ep_size": 1}


def batched(candidate: Candidate) -> dict[str, Any]:
    """Return the options of a stepped model that is to meet large batches."""
    return {**STEPPED, "max_batch_size": candidate.max_args.get("max_batch_size", LARGEST_BATCH)}


def serve_options(candidate: Candidate, overrides: Mapping[str, Any]) -> list[str]:
    """Return the arguments of `max serve` for this candidate."""
    options: dict[str, Any] = {
        "model": candidate.model.path,
        "devices": candidate.devices,
        "quantization_encoding": candidate.encoding,
        "max_length": candidate.max_length,
        "max_batch_size": 4,
        **candidate.max_args,
        **overrides,
    }
    if TASKS[candidate.model.task].generates:
        options.pop("pool_embeddings", None)
    else:
        options.setdefault("task", "embeddings_generation")
    if candidate.model.trust_remote_code:
        options["trust_remote_code"] = True
    if candidate.port:
        options["custom_architectures"] = candidate.port.snapshot
    return [word for name, value in options.items() for word in _words(name, value)]


def _words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [word for item in value for word in _words(name, item)]
    return [f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
