"""A mistake that a port can make, and a copy of the reference's module to try it on."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from maxparity.diagnose.catalogue.attention_style import Style
from maxparity.diagnose.weights.audit import Difference
from maxparity.records.base import Arithmetic
from maxparity.reference.load.routing import Choosing, Intercept
from maxparity.reference.noise.arithmetic import Precision
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class Subject:
    """What a family of causes needs to know about the module under suspicion."""

    site: str
    role: Literal["embedding", "head", "other"]
    module: nn.Module
    config: Any
    arithmetic: Arithmetic  # the candidate's
    symptom: Literal["values", "choice", "non_finite"]  # "choice" is that of a mixture's experts
    differences: Sequence[Difference] = ()  # that the audit found in its weights
    attention: Style | None = None  # None unless our attention reproduces the module
    scale: float = 1.0  # what the reference does to the module's output
    softcap: float | None = None
    experts: int = 0
    chosen: int = 0  # experts to which the candidate routes a token


class Trial:
    """The module, to be altered freely. It shares its weights until one is replaced."""

    def __init__(self, subject: Subject, module: nn.Module) -> None:
        self._subject = subject
        shared: dict[int, Any] = {id(t): t for t in (*module.parameters(), *module.buffers())}
        held = (value for part in module.modules() for value in vars(part).values())
        # Most of a copy's time would go to the empty tables of hooks.
        shared |= {id(x): type(x)() for x in held if isinstance(x, dict | set) and not x}
        configs = [vars(part)["config"] for part in module.modules() if "config" in vars(part)]
        self.module: Any = copy.deepcopy(module, shared | {id(c): copy.copy(c) for c in configs})
        self.scale, self.softcap = subject.scale, subject.softcap
        self.choosing: Choosing | None = None
        self.any_k = False

    @cached_property
    def attention(self) -> Style:
        """Reading this puts our own attention, which has every option, in place of the module's."""
        assert self._subject.attention is not None
        return replace(self._subject.attention)

    def set_weight(self, name: str, value: Tensor) -> None:
        path, _, leaf = name.rpartition(".")
        owner = self.module.get_submodule(path)
        setattr(owner, leaf, nn.Parameter(value.to(getattr(owner, leaf)), requires_grad=False))

    def __call__(self, args: Any, kwargs: dict[str, Any], experts: Array | None = None) -> Tensor:
        """`experts` are the candidate's choices, to be forced."""
        if "attention" in vars(self):
            kwargs = self.attention.install(self.module, kwargs)
        self.choosing = Choosing(self._subject.experts, experts, self.any_k)
        with Intercept(self.choosing) if self._subject.experts else nullcontext():
            output = self.module(*args, **kwargs)
        result: Tensor = (output[0] if isinstance(output, tuple) else output) * self.scale
        return result if self.softcap is None else self.softcap * torch.tanh(result / self.softcap)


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
    """`{value}` in the texts stands for the fitted parameter."""

    cause: str
    does: str  # completes "The candidate ..."
    instead: str  # completes "the reference ..."
    fix: str
    apply: Callable[[Trial, float], object]
    parameter: Parameter | None = None
    weights: tuple[str, ...] = ()  # set if the weights audit saw this in what was bound
    precision: Precision | None = None  # set if it is a mistake of computing in that precision

    @property
    def identity(self) -> tuple[str, str]:
        """The same for one mistake in any layer."""
        return self.cause, self.does


@dataclass(frozen=True)
class Guess:
    mistake: Mistake
    value: float = 0.0

    @property
    def does(self) -> str:
        return self.mistake.does.replace("{value}", f"{self.value:.7g}")


def setting(name: str, value: Any) -> Callable[[Trial, float], None]:
    """Return an `apply` that gives an option of the attention a fixed value."""
    return lambda trial, _: setattr(trial.attention, name, value)


def fitting(name: str) -> Callable[[Trial, float], None]:
    """Return an `apply` that gives an option of the attention the fitted value."""
    return lambda trial, value: setattr(trial.attention, name, value)


class MistakeError(Exception):
    """The reference's module raised with this mistake in it."""

    def __init__(self, mistake: Mistake, error: Exception) -> None:
        super().__init__(mistake.cause)
        self.mistake, self.error = mistake, error
