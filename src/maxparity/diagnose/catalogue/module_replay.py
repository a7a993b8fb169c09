"""One module of the reference, with the candidate's inputs and outputs, to try guesses on."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.catalogue.attention_style import possible_styles
from maxparity.diagnose.catalogue.mistake import Guess, MistakeError, Mutant, Suspect, Symptom
from maxparity.diagnose.catalogue.token_errors import TokenErrors
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.base import Arithmetic
from maxparity.reference.load.hooks import hidden_of, to_numpy, with_hidden
from maxparity.reference.load.routing import ExpertChoice
from maxparity.reference.noise.arithmetic import Precision, dtype_of, higher, operations
from maxparity.reference.replay.calls import Calls
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class Example:
    """One probe at one module: the arguments that it gets, and what it should give."""

    probe: str
    calls: Calls
    target: Array  # the candidate's output
    start: int  # position of the target's first row
    fit: Array  # which rows a parameter may be fitted on
    experts: Array | None = None  # that the candidate chose
    left_out: int = 0  # first tokens that the calls lack, where the module takes each alone

    @property
    def tokens(self) -> int:
        return self.start + len(self.target) - self.left_out


class ModuleReplay:
    def __init__(
        self,
        suspect: Suspect,
        examples: list[Example],
        device: torch.device,
        takes_each_alone: bool = False,
    ) -> None:
        self._batches = [_joined(examples)] if takes_each_alone else examples
        self.suspect, self.examples, self._device = suspect, examples, device
        self.arithmetic: Arithmetic = suspect.arithmetic
        self.rule, self.high = LOCAL_RULES[self.arithmetic], higher(self.arithmetic)
        self._modules: dict[Precision, nn.Module] = {}
        self._judged: dict[tuple[Guess, ...], TokenErrors] = {}
        self._find_attention_style()

    def run(
        self, guesses: Sequence[Guess], example: Example, precision: Precision | None = None
    ) -> Array:
        """Return what the reference gives with those mistakes in it."""
        precision = precision or self.high
        with _blaming(guesses):
            return self._call(self._mutant(precision, guesses), example, precision)

    def as_function(
        self, guesses: Sequence[Guess], example: Example
    ) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """Return the module with those mistakes as a function of its input, and that input."""
        mutant, call = self._mutant(self.high, guesses), example.calls[self.high]

        def run(hidden: Tensor) -> Tensor:
            with operations(self.high):
                return mutant(*with_hidden(call, hidden), example.experts)

        return run, hidden_of(call)

    def judge(self, guesses: Sequence[Guess]) -> TokenErrors:
        """Measure error and noise afresh, since a mistake changes the noise too."""
        key = tuple(guesses)
        if key not in self._judged:
            error, noise = self._measured(guesses)
            held_out = ~np.concatenate([example.fit for example in self.examples])
            if self.suspect.symptom == Symptom.CHOICE:
                held_out = np.ones(len(error), bool)
            self._judged[key] = TokenErrors(error, self.rule.limit(error, noise), held_out)
        return self._judged[key]

    def _measured(self, guesses: Sequence[Guess]) -> tuple[Array, Array]:
        measures = {
            Symptom.VALUES: self._values,
            Symptom.CHOICE: self._choice,
            Symptom.NON_FINITE: self._non_finite,
        }
        measured = [measures[self.suspect.symptom](guesses, example) for example in self._batches]
        error, noise = map(np.concatenate, zip(*measured, strict=True))
        return error, noise

    def _values(self, guesses: Sequence[Guess], example: Example) -> tuple[Array, Array]:
        exact, rounded = (self.run(guesses, example, p) for p in (self.high, self.arithmetic))
        return relative_error(example.target, exact), relative_error(rounded, exact)

    def _choice(self, guesses: Sequence[Guess], example: Example) -> tuple[Array, Array]:
        """Measure by how much the candidate's experts trail those of the altered reference."""
        exact, rounded = (self._choosing(guesses, example, p) for p in (self.high, self.arithmetic))
        return exact.margin, exact.noise(rounded, dtype_of(self.arithmetic))

    def _non_finite(self, guesses: Sequence[Guess], example: Example) -> tuple[Array, Array]:
        """The same values must be non-finite, and all others must agree."""
        precision = (guesses[0].mistake.precision or self.arithmetic) if guesses else self.high
        exact, rounded = (self.run(guesses, example, p) for p in (self.high, precision))
        finite = np.isfinite(example.target)
        is_alike = (np.isfinite(rounded) == finite).all(axis=1)
        target, exact, rounded = (np.where(finite, v, 0) for v in (example.target, exact, rounded))
        error = np.where(is_alike, relative_error(target, exact), np.inf)
        return error, relative_error(rounded, exact)

    def worst_rows(self, before: Sequence[Guess], after: Sequence[Guess]) -> list[Array]:
        """Where `before` fails most, return the candidate's row and that of each replay."""
        errors = self.by_example(self.judge(before).error)
        at = int(np.argmax([error.max() for error in errors]))
        example, row = self.examples[at], int(errors[at].argmax())
        return [example.target[row], self.run(before, example)[row], self.run(after, example)[row]]

    def _choosing(
        self, guesses: Sequence[Guess], example: Example, precision: Precision
    ) -> ExpertChoice:
        with _blaming(guesses):
            mutant = self._mutant(precision, guesses)
            self._call(mutant, example, precision)
        assert mutant.choosing is not None
        return mutant.choosing

    def by_example(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(example.target) for example in self.examples])[:-1])

    def _mutant(self, precision: Precision, guesses: Sequence[Guess] = ()) -> Mutant:
        if precision not in self._modules:
            module = copy.deepcopy(self.suspect.module)
            self._modules[precision] = module.to(self._device, dtype_of(precision))
        mutant = Mutant(self.suspect, self._modules[precision])
        # The audit's guesses say what the weights are, so they go in before any that alter them.
        for guess in sorted(guesses, key=lambda guess: not guess.mistake.weights):
            guess.mistake.apply(mutant, guess.value)
        return mutant

    def _call(self, mutant: Mutant, example: Example, precision: Precision) -> Array:
        args, kwargs = example.calls.get(precision) or _cast(example.calls[self.high], precision)
        with torch.no_grad(), operations(precision):
            output = mutant(args, kwargs, example.experts)
        width = example.target.shape[1] if self.suspect.is_head else None  # less any padding
        return to_numpy(output.reshape(example.tokens, -1)[-len(example.target) :, :width])

    def _find_attention_style(self) -> None:
        """Adopt the first style under which our attention gives the module's own output."""
        if not self.suspect.is_attention or not hasattr(self.suspect.module, "config"):
            return
        longest = max(self.examples, key=lambda example: example.tokens)
        native = self.run([], longest)
        for style in possible_styles(longest.calls[self.high][1]):
            mutant = self._mutant(self.high)
            mutant.attention = style
            try:
                styled = self._call(mutant, longest, self.high)
            except (RuntimeError, TypeError, ValueError):
                raise_if_out_of_memory()
                continue  # a layout that our attention does not have
            if style.head_dim and relative_error(styled, native).max() < self.rule.least:
                self.suspect = replace(self.suspect, attention=style)
                return


def _joined(examples: list[Example]) -> Example:
    """Where no token depends on another, one call serves all, and reads the weights once."""
    calls: Calls = {
        at: ((torch.cat([s.calls[at][0][0][:, -len(s.target) :] for s in examples], 1),), {})
        for at in examples[0].calls
    }
    target, fit = (
        np.concatenate(rows) for rows in zip(*((s.target, s.fit) for s in examples), strict=True)
    )
    return Example("", calls, target, 0, fit)


@contextmanager
def _blaming(guesses: Sequence[Guess]) -> Iterator[None]:
    """The guesses before the last have run without it."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory()
        if not guesses:
            raise
        raise MistakeError(guesses[-1].mistake, error) from error


def _cast(value: Any, precision: Precision) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtype_of(precision)) if value.is_floating_point() else value
    if isinstance(value, dict):
        return {key: _cast(item, precision) for key, item in value.items()}
    return tuple(_cast(item, precision) for item in value) if isinstance(value, tuple) else value
