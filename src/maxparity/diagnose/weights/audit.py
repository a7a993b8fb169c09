"""The weights audit: what the candidate bound, against the checkpoint, by content."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from maxparity.compare.match.matching import match_names
from maxparity.compare.match.sides import Sides
from maxparity.compare.match.sketch import Sketch, sketch
from maxparity.records.sites import FUSED
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.noise.quantised import rounded
from maxparity.reference.runner import ReferenceModel
from maxparity.store.dumps.tensors import Array

# How far a row's sketch may be from the checkpoint's: the rounding of the candidate's weights.
_TOLERANCES = {"float32": 2e-5, "tf32": 2e-5, "float16": 2e-3, "bfloat16": 1.5e-2}


@dataclass(frozen=True)
class BoundWeight:
    """One weight of the reference, and what the candidate bound in its place."""

    name: str
    values: Tensor
    bound: Sketch | None


class Audit:
    """Each of its tables goes by the reference's names for the weights."""

    def __init__(self, runner: ReferenceModel, sides: Sides) -> None:
        self.tolerance, self.quantisation = _TOLERANCES[sides.arithmetic], runner.quantisation
        self.weights = dict(runner.structure.weights())
        modules = runner.structure.modules
        by_module = {module: site for site, module in modules.items()}
        self.embedding = f"{by_module.get(runner.model.get_input_embeddings())}.weight"
        self.head = f"{by_module.get(runner.model.get_output_embeddings())}.weight"
        self.is_tied = self.weights.get(self.head) is self.weights.get(self.embedding)
        self.quantised = {
            name
            for name, weight in self.weights.items()
            if weight.ndim > 1 and hasattr(modules[name.rpartition(".")[0]], "quantisation")
        }
        stored, bound = sides.sketches
        self.sketches = stored | {name: self.sketch(self.expected(name)) for name in self.quantised}
        self._all_bound = list(bound.values())

        self.bound = _by_name(bound, runner)
        self._split_fused()
        if self.weights.keys() - self.bound.keys() - {self.head}:
            self._place_by_content(bound, sides.identified)
        self._turn([n for n in self.bound if _is_conv1d(modules.get(n.rpartition(".")[0]))])
        if self.head not in self.bound and self.embedding in self.bound:
            self.bound[self.head] = self.bound[self.embedding]  # one weight serves both
        self._drop_vocabulary_padding()

    def expected(self, name: str) -> Tensor:
        """Return the weight as a right candidate would hold it."""
        scheme, weight = self.quantisation, self.weights[name]
        if scheme is None or name not in self.quantised:
            return weight
        return rounded(weight.bfloat16(), scheme.weights, scheme.block, square=True)

    def sketch(self, weight: Tensor) -> Sketch:
        return sketch(to_numpy(weight).astype(np.float32, copy=False))

    def differing(self) -> Iterator[BoundWeight]:
        for name, weight in self.weights.items():
            bound, stored = self.bound.get(name), self.sketches[name]
            if bound is None and (weight.ndim > 2 or self.is_used(name)):
                continue  # under another name, or experts that the port holds one by one
            if bound is None or not (
                self.same(bound, stored) or self._is_stored_sideways(bound, stored)
            ):
                yield BoundWeight(name, self.expected(name), bound)

    def is_used(self, name: str) -> bool:
        """Say whether the checkpoint's tensor was bound, unchanged, under any name."""
        stored = self.sketches[name]
        return any(self.same(bound, stored) for bound in (*self._all_bound, *self.bound.values()))

    def same(self, bound: Sketch, stored: Sketch) -> bool:
        if bound.rows.shape != stored.rows.shape:
            return False
        if self.bad_rows(bound.rows[:1], stored.rows[:1])[0]:  # most pairs are told apart here
            return False
        return not self.bad_rows(bound.rows, stored.rows).any()

    def bad_rows(self, bound: Array, stored: Array) -> Array:
        # A row's projections can all be small by chance, so a typical row's size counts too.
        sizes = np.linalg.norm(stored.astype(np.float64), axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.linalg.norm(bound.astype(np.float64) - stored, axis=1)
        bad: Array = ~(gaps <= self.tolerance * np.maximum(sizes, np.median(sizes)))
        return bad

    def _is_stored_sideways(self, bound: Sketch, stored: Sketch) -> bool:
        """An oblong matrix that is declared with its axes exchanged is a layout, not a fault."""
        if stored.columns is None or len(bound.rows) == len(stored.rows):
            return False
        return self.same(bound, Sketch(stored.columns, None))

    def _split_fused(self) -> None:
        for name, whole in list(self.bound.items()):
            *path, module, leaf = ["", *name.split(".")]
            parts = [".".join([*path[1:], part, leaf]) for part in FUSED.get(module, ())]
            if parts and all(part in self.weights for part in parts):
                self._split(whole, parts)

    def _split(self, whole: Sketch, parts: list[str]) -> None:
        axis, sizes = int(whole.is_vector), [len(self.weights[part]) for part in parts]
        if whole.rows.shape[axis] == sum(sizes):
            pieces = np.split(whole.rows, np.cumsum(sizes)[:-1], axis)
            for part, rows in zip(parts, pieces, strict=True):
                self.bound[part] = Sketch(rows, None, whole.is_vector)

    def _place_by_content(
        self, bound: Mapping[str, Sketch], identified: Mapping[str, list[str]]
    ) -> None:
        for bound_name, parts in identified.items():
            if len(parts) == 1:
                self.bound.setdefault(parts[0], bound[bound_name])
            elif not self.bound.keys() & set(parts):
                self._split(bound[bound_name], parts)

    def _turn(self, names: list[str]) -> None:
        """A port that turns GPT-2's oblong Conv1D weights round must turn the square ones too."""
        if any(
            self._is_stored_sideways(self.bound[n], self.sketches[n])
            for n in names
            if n in self.sketches
        ):
            for name in names:
                if (columns := self.bound[name].columns) is not None:
                    self.bound[name] = Sketch(columns, self.bound[name].rows)

    def _drop_vocabulary_padding(self) -> None:
        for name in {self.embedding, self.head} & self.bound.keys() & self.weights.keys():
            rows, size = self.bound[name].rows, len(self.weights[name])
            if len(rows) > size > self.weights[name].shape[1]:
                self.bound[name] = Sketch(rows[:size], None)


def _by_name(bound: Mapping[str, Sketch], runner: ReferenceModel) -> dict[str, Sketch]:
    """Match the weights' names as those of taps are: `mlp.weight` is spelt `mlp:weight` for it."""
    as_taps = {":".join(name.rsplit(".", 1)): sketch for name, sketch in bound.items()}
    named = match_names(list(as_taps), runner.structure.sites)
    return {stored.replace(":", "."): as_taps[tap] for stored, tap in named.items()}


def _is_conv1d(module: object) -> bool:
    return type(module).__name__ == "Conv1D"
