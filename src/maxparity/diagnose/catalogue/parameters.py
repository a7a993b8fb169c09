"""Fits the parameters of guesses, on the tokens set aside for that."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.budget import FITTED_COLUMNS, GRID_POINTS
from maxparity.diagnose.catalogue.mistake import Guess, Guesses, Mistake, Parameter
from maxparity.diagnose.catalogue.module_replay import Example, ModuleReplay
from maxparity.diagnose.fitting import WORST, fit, roundings
from maxparity.store.dumps.tensors import Array


def loss(replay: ModuleReplay, error: Array) -> float:
    """Average the logarithm, so that making some tokens right counts though others stay wrong."""
    return float(np.log(np.minimum(error, WORST) + replay.rule.least).mean())


def loss_on(replay: ModuleReplay, guesses: Sequence[Guess], example: Example) -> float:
    error = relative_error(example.target, replay.run(guesses, example))
    return loss(replay, error[example.fit] if example.fit.any() else error)


def with_mistake(
    replay: ModuleReplay, base: Guesses, mistake: Mistake, example: Example, onset: int
) -> Guesses:
    """Add a mistake to `base` at its best value. `onset` is the first position that fails."""
    parameter = mistake.parameter
    if parameter is None:
        return [*base, Guess(mistake)]

    def loss_at(value: float) -> float:
        return loss_on(replay, [*base, Guess(mistake, value)], example)

    if not parameter.choices:
        grid = np.geomspace(parameter.low, parameter.high, GRID_POINTS).tolist()
        if parameter.reference:  # a small slip is lost between the grid's points
            grid += [parameter.reference * 0.9, parameter.reference * 1.1]
        return refine(replay, [*base, Guess(mistake, min(grid, key=loss_at))], [example])
    near = [onset] if parameter.is_position and onset > 0 else []
    losses = {value: loss_at(value) for value in (*parameter.choices, *near)}
    best = min(losses, key=losses.__getitem__)
    for step in (16, 8, 4, 2, 1, 1) if parameter.is_position else ():
        losses |= {v: loss_at(v) for v in (best - step, best + step) if v > 0 and v not in losses}
        best = min(losses, key=losses.__getitem__)
    return [*base, Guess(mistake, best)]


def refine(replay: ModuleReplay, guesses: Guesses, examples: Sequence[Example]) -> Guesses:
    """Fit all continuous parameters together, by least squares on their logarithms."""
    free = _continuous(guesses)
    if not free or not any(example.fit.any() for example in examples):
        return guesses

    def at(x: Array) -> Guesses:
        moved = list(guesses)
        for (index, parameter), step in zip(free.items(), x, strict=True):
            value = guesses[index].value * float(np.exp(np.clip(step - 1, -20, 20)))
            moved[index] = replace(
                guesses[index], value=min(max(value, parameter.low), parameter.high)
            )
        return moved

    return at(fit(lambda x: _residuals(replay, at(x), examples), np.ones(len(free))))


def round_values(replay: ModuleReplay, guesses: Guesses) -> Guesses:
    """Give each parameter the fewest digits that fit as well: 10000, and not 9999.98."""

    def misfit(tried: Guesses) -> float:
        return float(np.linalg.norm(_residuals(replay, tried, replay.examples)))

    # Float32's own rounding of a constant can make a value that is off in its last digit fit best.
    slack = 2.0**-20 * math.sqrt(sum(int(example.fit.sum()) for example in replay.examples))
    for index in _continuous(guesses):
        allowed = 1.03 * misfit(guesses) + slack
        for value in roundings(guesses[index].value):
            short = replace(guesses[index], value=value)
            tried = [*guesses[:index], short, *guesses[index + 1 :]]
            if misfit(tried) <= allowed:
                guesses = tried
                break
    return guesses


def _continuous(guesses: Guesses) -> dict[int, Parameter]:
    parameters = enumerate(guess.mistake.parameter for guess in guesses)
    return {index: found for index, found in parameters if found and not found.choices}


def _residuals(replay: ModuleReplay, guesses: Guesses, examples: Sequence[Example]) -> Array:
    parts = []
    for example in examples:
        columns = slice(None, None, -(-example.target.shape[1] // FITTED_COLUMNS))
        target = example.target[example.fit, columns].astype(np.float64)
        size = np.linalg.norm(target, axis=1, keepdims=True)
        gap = replay.run(guesses, example)[example.fit, columns] - target
        parts.append((gap / np.where(size > 0, size, 1)).ravel())
    return np.concatenate(parts)
