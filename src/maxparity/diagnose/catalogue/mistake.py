"""A mistake that a port can make, and a copy of the reference's module to try it on."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from maxparity.diagnose.catalogue.attention_style import AttentionStyle
from maxparity.records.base import Arithmetic
from maxparity.records.config_values import plain_settings
from maxparity.records.results import Local
from maxparity.records.verdict import Fitted
from maxparity.reference.load.routing import ExpertChoice, ForceChoice
from maxparity.reference.noise.arithmetic import Precision
from maxparity.store.dumps.tensors import Array

IN_ADAPTER = "Correct that in the weight adapter."
Identity = tuple[str, str]


class Symptom(Enum):
    VALUES = auto()
    CHOICE = auto()  # of a mixture's experts
    NON_FINITE = auto()

    @classmethod
    def of(cls, fault: Local) -> "Symptom":
        if fault.role == "ids":
            return cls.CHOICE
        return cls.NON_FINITE if fault.state == "non_finite" else cls.VALUES


class Quote(Enum):
    """Which of the reference's code shows how to do right what a mistake does wrong."""

    CHANGED = auto()  # that of the first result which the mistake changes
    FREQUENCIES = auto()  # of RoPE, which are computed outside the module
    ROUTER = auto()  # that chooses and weighs the experts


@dataclass(frozen=True)
class WeightDifference:
    """An account of how a bound weight came to differ from the checkpoint's."""

    weight: str
    cause: str
    does: str  # completes "The candidate ..."; `{names}` stands for the weights
    rebuild: Callable[[], Tensor] | None  # None if what was bound cannot be reconstructed
    fix: str = IN_ADAPTER

    @property
    def rules_out_a_layout(self) -> bool:
        return self.rebuild is None or self.cause == "non_finite_weight"

    def does_to(self, names: str) -> str:
        return self.does.format(names=names)


@dataclass(frozen=True)
class Suspect:
    """What a family of causes needs to know about the module under suspicion."""

    site: str
    module: nn.Module
    config: Any
    arithmetic: Arithmetic  # the candidate's
    symptom: Symptom
    is_head: bool
    differences: Sequence[WeightDifference] = ()  # that the audit found in its weights
    attention: AttentionStyle | None = None  # None unless our attention reproduces the module
    scale: float = 1.0  # what the reference does to the module's output
    softcap: float | None = None
    experts: int = 0
    chosen: int = 0  # experts to which the candidate routes a token

    @property
    def is_attention(self) -> bool:
        return hasattr(self.module, "is_causal")

    @property
    def selection_biases(self) -> dict[str, Tensor]:
        """By name, what a mixture adds to its experts' scores only to choose among them."""
        held = (*self.module.named_parameters(), *self.module.named_buffers())
        return {
            name: values
            for name, values in held
            if name.endswith("_bias") and values.numel() == self.experts
        }

    def keys_with(self, value: float, pattern: str) -> str:
        """Name the keys of this config that match a pattern and have that value.

        Advice gets its keys from here, so it never names one that the config lacks.
        """
        (wanted,) = plain_settings({"value": value})
        alike = (s.name for s in plain_settings(self.config.to_dict()) if s.value == wanted.value)
        return " and ".join(name for name in alike if re.search(pattern, name))

    def cite(self, value: float, pattern: str) -> str:
        """Write a number of the reference's, with its key if the config has one."""
        keys = self.keys_with(value, pattern)
        return f"{value:.7g} ({keys} in the config)" if keys else f"{value:.7g}"


class Mutant:
    """A copy of the module, to put mistakes in. It shares its weights until one is replaced."""

    def __init__(self, suspect: Suspect, module: nn.Module) -> None:
        self._suspect = suspect
        shared: dict[int, Any] = {id(t): t for t in (*module.parameters(), *module.buffers())}
        held = (value for part in module.modules() for value in vars(part).values())
        # Most of a copy's time would go to the empty tables of hooks.
        shared |= {id(x): type(x)() for x in held if isinstance(x, dict | set) and not x}
        configs = [vars(part)["config"] for part in module.modules() if "config" in vars(part)]
        self.module: Any = copy.deepcopy(module, shared | {id(c): copy.copy(c) for c in configs})
        self.scale, self.softcap = suspect.scale, suspect.softcap
        self.choosing: ExpertChoice | None = None
        self.any_k = False

    @cached_property
    def attention(self) -> AttentionStyle:
        """Reading this puts our own attention, which has every option, in place of the module's."""
        assert self._suspect.attention is not None
        return replace(self._suspect.attention)

    def set_weight(self, name: str, value: Tensor) -> None:
        path, _, leaf = name.rpartition(".")
        owner = self.module.get_submodule(path)
        setattr(owner, leaf, nn.Parameter(value.to(getattr(owner, leaf)), requires_grad=False))

    def __call__(self, args: Any, kwargs: dict[str, Any], experts: Array | None = None) -> Tensor:
        """`experts` are the candidate's choices, to be forced."""
        if "attention" in vars(self):
            kwargs = self.attention.install(self.module, kwargs)
        self.choosing = ExpertChoice(self._suspect.experts, experts, self.any_k)
        with ForceChoice(self.choosing) if self._suspect.experts else nullcontext():
            output = self.module(*args, **kwargs)
        result: Tensor = (output[0] if isinstance(output, tuple) else output) * self.scale
        return result if self.softcap is None else self.softcap * torch.tanh(result / self.softcap)


Apply = Callable[[Mutant, Any], object]  # puts a mistake in, given its parameter's value


@dataclass(frozen=True)
class Parameter:
    """A value to fit: a positive number between `low` and `high`, or a whole one."""

    name: str
    reference: float | None
    low: float = 0
    high: float = 0
    choices: Sequence[int] = ()  # if given, the value is whole
    is_position: bool = False  # then it is also looked for where the errors begin


@dataclass(frozen=True, eq=False)
class Mistake:
    """A row of the catalogue.

    A replay proves what a module computes, and not how its port came to. So `fix` says what the
    reference computes, with its values, and names no argument to pass or layer to build.
    In `does` and `fix`, `{value}` stands for the fitted parameter, `{ratio}` for its ratio to the
    reference's, and `{root}` for the square root of that.
    """

    cause: str
    does: str  # completes "The candidate ..."
    instead: str  # completes "the reference ..."
    fix: str
    apply: Apply
    parameter: Parameter | None = None
    weights: tuple[str, ...] = ()  # set if the weights audit saw this in what was bound
    precision: Precision | None = None  # set if it is a mistake of computing in that precision
    quote: Quote = Quote.CHANGED

    @property
    def identity(self) -> Identity:
        """The same in any layer. `does` serves as the name of one variant of the cause."""
        return self.cause, self.does


@dataclass(frozen=True)
class Guess:
    """A mistake, with a value for its parameter."""

    mistake: Mistake
    value: float = 0.0

    @property
    def does(self) -> str:
        return self._filled(self.mistake.does)

    @property
    def fix(self) -> str:
        return self._filled(self.mistake.fix)

    @property
    def fitted(self) -> list[Fitted]:
        if not (parameter := self.mistake.parameter):
            return []
        return [Fitted(name=parameter.name, candidate=self.value, reference=parameter.reference)]

    def _filled(self, phrase: str) -> str:
        if not (parameter := self.mistake.parameter):
            return phrase
        ratio = self.value / (parameter.reference or 1)
        root = math.sqrt(abs(ratio))
        return phrase.format(value=f"{self.value:.7g}", ratio=f"{ratio:.6g}", root=f"{root:.6g}")


Guesses = list[Guess]


def without(guesses: Guesses, guess: Guess) -> Guesses:
    return [other for other in guesses if other is not guess]


def setting(name: str, value: Any) -> Apply:
    """Give an option of the attention a fixed value."""
    return lambda mutant, _: setattr(mutant.attention, name, value)


def fitting(name: str) -> Apply:
    """Give an option of the attention the fitted value."""
    return lambda mutant, value: setattr(mutant.attention, name, value)


def capping(
    cause: str, verb: str, what: str, fix: str, apply: Apply, cap: Parameter
) -> Iterator[Mistake]:
    """A cap on some values may be added, changed or dropped. `apply` takes None for no cap."""
    instead = f"at {cap.reference:g}" if cap.reference else "does not"
    yield Mistake(cause, f"{verb}s {what} at {{value}}", instead, fix, apply, cap)
    if cap.reference:
        does = f"does not {verb} {what}"
        yield Mistake(cause, does, f"does, {instead}", fix, lambda mutant, _: apply(mutant, None))


class MistakeError(Exception):
    """The reference's module raised with this mistake in it."""

    def __init__(self, mistake: Mistake, error: Exception) -> None:
        super().__init__(mistake.cause)
        self.mistake, self.error = mistake, error
