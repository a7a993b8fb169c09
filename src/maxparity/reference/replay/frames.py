"""Turns the frames of a PyTorch model into a line of source."""

import inspect
import os
from collections.abc import Sequence
from itertools import takewhile

from torch import nn

from maxparity.records.verdict import Frame, Source
from maxparity.reference.load.model import logits_of
from maxparity.reference.replay.tape import TORCH, Frames
from maxparity.stacks import callers, from_package, text_at
from maxparity.store.layout import PACKAGE


def modelling_file(model: nn.Module) -> str:
    return inspect.getfile(type(model))


def model_frames() -> Frames:
    """Return the frames of the forward pass that is running."""
    inside = takewhile(lambda frame: frame.f_code is not logits_of.__code__, callers())
    return [frame for frame in inside if not frame.f_code.co_filename.startswith(TORCH)]


def source_of(frames: Frames, homes: Sequence[str]) -> Source | None:
    """Take the innermost frame in the first of `homes`, files or folders, that has one."""
    every = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
    lines = [line for line in every if not line[0].startswith(f"{PACKAGE}{os.sep}")]
    own = (line for home in homes for line in lines if line[0].startswith(home))
    if (chosen := next(own, lines[0] if lines else None)) is None:
        return None
    return Source(
        file=from_package(chosen[0], homes),
        line=chosen[1],
        text=text_at(*chosen),
        stack=[Frame(file=from_package(file, homes), line=line) for file, line in lines],
    )
