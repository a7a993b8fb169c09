"""Loads a candidate that MAX compiles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from max.driver import accelerator_count

from maxparity.candidate.max_pipeline.encoder import MaxEncoder
from maxparity.candidate.max_pipeline.float32_copy import load_widened_if_refused
from maxparity.candidate.max_pipeline.pipeline import MaxModel, as_served, pipeline_config
from maxparity.candidate.max_pipeline.tapping import tapping
from maxparity.errors import InputError
from maxparity.records.plan import Candidate
from maxparity.records.tasks import TASKS


@contextmanager
def load_compiled(
    candidate: Candidate, overrides: Mapping[str, Any], widened: Path, is_tapped: bool = False
) -> Iterator[MaxModel]:
    if candidate.devices != "cpu" and accelerator_count() == 0:
        raise InputError(
            f"devices is '{candidate.devices}', and MAX finds no GPU to compile for. Check the "
            "driver, or set devices=cpu or compile=never."
        )

    runtime, options = as_served(candidate)
    overrides = {**options, **overrides}

    def load(source: Candidate) -> MaxModel:
        if not TASKS[source.model.task].generates:
            return MaxEncoder(pipeline_config(source, overrides), taps)
        try:  # echo yields the logits of every token
            echo = {"enable_echo": True} if taps else {}
            return MaxModel(pipeline_config(source, {**overrides, **echo}), taps)
        except ValueError as error:
            if "echo" not in str(error):
                raise
        return MaxModel(pipeline_config(source, overrides), taps)

    with tapping() if is_tapped else nullcontext() as taps:
        model = load_widened_if_refused(load, candidate, widened)
        if not is_tapped:  # the server is judged by these
            served = {"stop_ids": model.tokenizer.stop_ids(), **runtime}
            model.runtime = model.runtime.model_copy(update=served)
        yield model
