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
from maxparity.diagnose.catalogue.mistake import Guess, MistakeError, Subject, Trial
from maxparity.diagnose.catalogue.projections import forget_projections, remember_projections
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.base import Arithmetic
from maxparity.reference.load.hooks import Call, hidden_of, to_numpy, with_hidden
from maxparity.reference.load.routing import Choosing
from maxparity.reference.noise.arithmetic import Precision, dtype_of, higher, operations
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class Sample:
    """One probe at one module."""

    probe: str
    calls: dict[Precision, Call]
    target: Array  # the candidate's output
    start: int  # position of the target's first row
    fit: Array  # which rows a parameter may be fitted on
    experts: Array | None = None  # that the candidate chose
    left_out: int = 0  # first tokens that the calls lack, where the module takes each alone

    @property
    def tokens(self) -> int:
        return self.start + len(self.target) - self.left_out


def fit_rows(count: int, probe_index: int) -> Array:
    """Take every other pair of tokens: a fault of odd positions then shows in both halves."""
    return np.equal((np.arange(count) // 2 + probe_index) % 2, 0)


@dataclass(frozen=True)
class Outcome:
    """A replay's error at every token of every probe."""

    error: Array
    limit: Array
    held_out: Array

    @property
    def failing(self) -> Array:
        return self.error > self.limit

    @property
    def passes(self) -> bool:
        return not self.failing.any()


class ModuleReplay:
    def __init__(
        self,
        subject: Subject,
        samples: list[Sample],
        device: torch.device,
        takes_each_alone: bool = False,
    ) -> None:
        self._batches = [_joined(samples)] if takes_each_alone else samples
        self.subject, self.samples, self._device = subject, samples, device
        self.arithmetic: Arithmetic = subject.arithmetic
        self.rule, self.high = LOCAL_RULES[self.arithmetic], higher(self.arithmetic)
        self._modules: dict[Precision, nn.Module] = {}
        self._outcomes: dict[tuple[Guess, ...], Outcome] = {}
        self._find_attention_style()

    def run(
        self, guesses: Sequence[Guess], sample: Sample, precision: Precision | None = None
    ) -> Array:
        """Return what the reference gives with those mistakes in it."""
        precision = precision or self.high
        with _blaming(guesses):
            return self._call(self._trial(precision, guesses), sample, precision)

    def as_function(
        self, guesses: Sequence[Guess], sample: Sample
    ) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """Return the module with those mistakes as a function of its input, and that input."""
        trial, call = self._trial(self.high, guesses), sample.calls[self.high]
        forget_projections(trial.module)

        def run(hidden: Tensor) -> Tensor:
            with operations(self.high):
                return trial(*with_hidden(call, hidden), sample.experts)

        return run, hidden_of(call)

    def judge(self, guesses: Sequence[Guess]) -> Outcome:
        """Measure error and noise afresh, since a mistake changes the noise too."""
        key = tuple(guesses)
        if key not in self._outcomes:
            error, noise = self._measured(guesses)
            held_out = ~np.concatenate([sample.fit for sample in self.samples])
            if self.subject.symptom == "choice":
                held_out = np.ones(len(error), bool)
            self._outcomes[key] = Outcome(error, self.rule.limit(error, noise), held_out)
        return self._outcomes[key]

    def _measured(self, guesses: Sequence[Guess]) -> tuple[Array, Array]:
        measures = {"values": self._values, "choice": self._choice, "non_finite": self._non_finite}
        measured = [measures[self.subject.symptom](guesses, sample) for sample in self._batches]
        error, noise = map(np.concatenate, zip(*measured, strict=True))
        return error, noise

    def _values(self, guesses: Sequence[Guess], sample: Sample) -> tuple[Array, Array]:
        exact, rounded = (self.run(guesses, sample, p) for p in (self.high, self.arithmetic))
        return relative_error(sample.target, exact), relative_error(rounded, exact)

    def _choice(self, guesses: Sequence[Guess], sample: Sample) -> tuple[Array, Array]:
        """Measure by how much the candidate's experts trail those of the altered reference."""
        exact, rounded = (self._choosing(guesses, sample, p) for p in (self.high, self.arithmetic))
        return exact.margin, exact.noise(rounded, dtype_of(self.arithmetic))

    def _non_finite(self, guesses: Sequence[Guess], sample: Sample) -> tuple[Array, Array]:
        """The same values must be non-finite, and all others must agree."""
        precision = (guesses[0].mistake.precision or self.arithmetic) if guesses else self.high
        exact, rounded = (self.run(guesses, sample, p) for p in (self.high, precision))
        finite = np.isfinite(sample.target)
        is_alike = (np.isfinite(rounded) == finite).all(axis=1)
        target, exact, rounded = (np.where(finite, v, 0) for v in (sample.target, exact, rounded))
        error = np.where(is_alike, relative_error(target, exact), np.inf)
        return error, relative_error(rounded, exact)

    def telling_rows(self, guesses: Sequence[Guess], others: Sequence[Guess]) -> list[Array]:
        """Where `others` fail most, return the candidate's row and both replays."""
        errors = self.by_sample(self.judge(others).error)
        at = int(np.argmax([error.max() for error in errors]))
        sample, row = self.samples[at], int(errors[at].argmax())
        whole = [sample.target, self.run(others, sample), self.run(guesses, sample)]
        return [rows[row].copy() for rows in whole]

    def _choosing(self, guesses: Sequence[Guess], sample: Sample, precision: Precision) -> Choosing:
        with _blaming(guesses):
            trial = self._trial(precision, guesses)
            self._call(trial, sample, precision)
        assert trial.choosing is not None
        return trial.choosing

    def by_sample(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(sample.target) for sample in self.samples])[:-1])

    def _trial(self, precision: Precision, guesses: Sequence[Guess] = ()) -> Trial:
        if precision not in self._modules:
            module = copy.deepcopy(self.subject.module)
            self._modules[precision] = module.to(self._device, dtype_of(precision))
            remember_projections(module)
        trial = Trial(self.subject, self._modules[precision])
        # The audit's guesses say what the weights are, so they go in before any that alter them.
        for guess in sorted(guesses, key=lambda guess: not guess.mistake.weights):
            guess.mistake.apply(trial, guess.value)
        return trial

    def _call(self, trial: Trial, sample: Sample, precision: Precision) -> Array:
        args, kwargs = sample.calls.get(precision) or _cast(sample.calls[self.high], precision)
        with torch.no_grad(), operations(precision):
            output = trial(args, kwargs, sample.experts)
        width = sample.target.shape[1] if self.subject.role == "head" else None  # less any padding
        return to_numpy(output.reshape(sample.tokens, -1)[-len(sample.target) :, :width])

    def _find_attention_style(self) -> None:
        """Adopt the first style under which our attention gives the module's own output."""
        if not hasattr(self.subject.module, "is_causal") or not hasattr(
            self.subject.module, "config"
        ):
            return
        longest = max(self.samples, key=lambda sample: sample.tokens)
        native = self.run([], longest)
        for style in possible_styles(longest.calls[self.high][1]):
            trial = self._trial(self.high)
            trial.attention = style
            try:
                styled = self._call(trial, longest, self.high)
            except (RuntimeError, TypeError, ValueError):
                raise_if_out_of_memory()
                continue  # a layout that our attention does not have
            if style.head_dim and relative_error(styled, native).max() < self.rule.least:
                self.subject = replace(self.subject, attention=style)
                return


def _joined(samples: list[Sample]) -> Sample:
    """Where no token depends on another, one call serves all, and reads the weights once."""
    calls: dict[Precision, Call] = {
        at: ((torch.cat([s.calls[at][0][0][:, -len(s.target) :] for s in samples], 1),), {})
        for at in samples[0].calls
    }
    target, fit = (
        np.concatenate(rows) for rows in zip(*((s.target, s.fit) for s in samples), strict=True)
    )
    return Sample("", calls, target, 0, fit)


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
