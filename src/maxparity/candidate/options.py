"""The command line that every MAX stage shares, so that all of them run what is served."""

import json
from collections.abc import Mapping
from typing import Any

from maxparity.records.plan import Candidate

# With these, every prompt row is computed afresh and passes through `Model.execute`.
STEPPED = {
    "enable_prefix_caching": False,
    "enable_overlap_scheduler": False,
    "device_graph_capture": False,
}
# Echo yields logits for every token. A subgraph would hide its layers from the taps.
TAPPED = {**STEPPED, "enable_echo": True, "use_subgraphs": False}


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
    if candidate.port:
        options["custom_architectures"] = candidate.port.snapshot
    return [word for name, value in options.items() for word in _words(name, value)]


def _words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [word for item in value for word in _words(name, item)]
    return [f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
