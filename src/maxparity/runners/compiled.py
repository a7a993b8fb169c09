"""Loads a candidate that MAX compiles."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from max.driver import accelerator_count

from maxparity.errors import InputError
from maxparity.records.plan import Candidate
from maxparity.runners.graph_taps import Taps
from maxparity.runners.pipeline import MaxModel, pipeline_config
from maxparity.runners.widen import widening


def load_compiled(
    candidate: Candidate, overrides: Mapping[str, Any], widened: Path, taps: Taps | None = None
) -> MaxModel:
    if candidate.devices != "cpu" and accelerator_count() == 0:
        raise InputError(
            f"devices is '{candidate.devices}', and MAX finds no GPU to compile for. Check the "
            "driver, or set devices=cpu or compile=never."
        )

    def load(source: Candidate) -> MaxModel:
        try:  # echo yields the logits of every token
            echo = {"enable_echo": True} if taps else {}
            return MaxModel(pipeline_config(source, {**overrides, **echo}), taps)
        except ValueError as error:
            if "echo" not in str(error):
                raise
        return MaxModel(pipeline_config(source, overrides), taps)

    return widening(load, candidate, widened)
