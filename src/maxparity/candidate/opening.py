"""Opens a candidate on any side. A side's framework is imported only when it is asked for."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from maxparity.candidate.interface import Runner
from maxparity.records.base import RunnerName
from maxparity.records.plan import Candidate

# ruff: noqa: PLC0415


def open_runner(
    name: RunnerName,
    candidate: Candidate,
    overrides: Mapping[str, Any],
    widened: Path,
    is_tapped: bool = False,
) -> AbstractContextManager[Runner]:
    """`overrides` are further options of `max serve`. `widened` is a folder for a float32 copy."""
    match name:
        case "torch":
            from maxparity.candidate.pytorch.runner import load_torch

            return load_torch(candidate)
        case "traced":
            from maxparity.candidate.traced.runner import load_traced

            return load_traced(candidate, overrides, widened, is_verified=True)
        case "compiled":
            from maxparity.candidate.compiled.runner import load_compiled

            return load_compiled(candidate, overrides, widened, is_tapped)
