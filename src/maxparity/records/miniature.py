"""What a miniature, or a model's first layers, knows of the whole model."""

from typing import Any

from maxparity.records.base import Record

WHOLE = "whole_model.json"  # in the part's folder


class WholeModel(Record):
    """Seeded tensors in the part's folder stand in for those of every layer."""

    tensors: str = ""  # their file
    problem: str = ""  # why there are none
    stack: str = ""  # what the checkpoint calls its list of layers
    small: dict[str, Any] = {}  # the keys of the text config that give their sizes
    deep: dict[str, Any] = {}  # the keys that give the whole model's layers
    stand_ins: list[int | None] = []  # for each of those, a seeded layer with the same tensors
    real_sizes: dict[str, Any] = {}  # the real config, with only a miniature's layers
    inactive_caps: list[str] = []  # the part's clamps and soft caps that no value reaches


class Misplaced(Record):
    """A layer's tensor that the adapter does not treat as it does in a model of few layers."""

    layer: int
    name: str  # that it should have
    early: str  # its name in that model
    is_missing: bool  # nothing came out under its name
    holds: int | None  # the other layer whose values did
    found_as: str | None  # the name under which its own values came out

    @property
    def is_wrong(self) -> bool:
        """Otherwise the adapter may rightly compute it from the layer's number."""
        return self.is_missing or self.holds is not None or self.found_as is not None
