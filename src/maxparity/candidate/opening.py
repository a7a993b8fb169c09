"""Opens a candidate on any side. A side's framework is imported only when it is asked for."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from maxparity.candidate.interface import Runner
from maxparity.records.base import RunnerName
from maxparity.records.plan import Candidate

# ruff: noqa: PLC0415

# It takes further options of `max serve`, a folder for a float32 copy, and whether to tap.
Opener = Callable[[Candidate, Mapping[str, Any], Path, bool], AbstractContextManager[Runner]]


def opener(name: RunnerName) -> Opener:
    match name:
        case "torch":
            from maxparity.candidate.pytorch.runner import load_torch

            return lambda candidate, *_: load_torch(candidate)
        case "traced":
            from maxparity.candidate.traced.runner import load_traced

            return lambda model, options, widened, _: load_traced(model, options, widened, True)
        case "compiled":
            from maxparity.candidate.compiled.runner import load_compiled

            return load_compiled


def open_runner(
    name: RunnerName,
    candidate: Candidate,
    overrides: Mapping[str, Any],
    widened: Path,
    is_tapped: bool = False,
) -> AbstractContextManager[Runner]:
    return opener(name)(candidate, overrides, widened, is_tapped)
