"""The contents of config_sweep.json, and what the two sides of a sweep tell each other."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from maxparity.records.base import Record
from maxparity.records.plan import ModelFiles
from maxparity.records.verdict import NotChecked

KeyResult = Literal["followed", "ignored", "wrong", "refused", "no_effect"]


class Variant(Record):
    """A miniature whose config differs from the first one's in one key."""

    key: str  # empty for the first
    change: str = ""  # its two values, in words
    folder: Path  # of its dumps
    model: ModelFiles
    has_same_weights: bool = True
    effect: list[float] = []  # how far each token's logits moved in the reference
    least_effect: float = 0  # how far some had to

    @property
    def reference(self) -> Path:
        return self.folder / "reference"

    @property
    def candidate(self) -> Path:
        return self.folder / "candidate"


class DumpFailure(Record):
    """Why the candidate has no dump of a variant."""

    message: str
    is_refusal: bool  # the port or MAX raised, as opposed to the tracer


class SweptKey(Record):
    key: str
    result: KeyResult
    sites: list[str] = []
    change: str = ""
    detail: str = ""


class Variants(Record):
    first: Variant
    changed: list[Variant]
    without_effect: list[SweptKey]  # no value moves the reference


class Sweep(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = Field(default=1, alias="schema")
    keys: list[SweptKey] = []
    not_checked: list[NotChecked] = []  # keys that the evidence does not settle
    notes: list[str] = []
