"""Fits the parameters of guesses, on the tokens set aside for that."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.catalogue.mistake import Guess, Mistake, Parameter
from maxparity.diagnose.catalogue.module_replay import ModuleReplay, Sample
from maxparity.store.dumps.tensors import Array

GRID_POINTS = 13
MOST_COLUMNS = 1024  # of a wide output, such as the logits, that a fit looks at
WORST = 1e3  # stands for an infinite error


def loss(replay: ModuleReplay, error: Array) -> float:
    """Average the logarithm, so that making some tokens right counts though others stay wrong."""
    return float(np.log(np.minimum(error, WORST) + replay.rule.least).mean())


def loss_on(replay: ModuleReplay, guesses: Sequence[Guess], sample: Sample) -> float:
    error = relative_error(sample.target, replay.run(guesses, sample))
    return loss(replay, error[sample.fit] if sample.fit.any() else error)


def add(
    replay: ModuleReplay, base: list[Guess], mistake: Mistake, sample: Sample, onset: int
) -> list[Guess]:
    """Add a mistake to `base` at its best value. `onset` is the first position that fails."""
    parameter = mistake.parameter
    if parameter is None:
        return [*base, Guess(mistake)]

    def loss_at(value: float) -> float:
        return loss_on(replay, [*base, Guess(mistake, value)], sample)

    if not parameter.choices:
        grid = np.geomspace(parameter.low, parameter.high, GRID_POINTS).tolist()
        if parameter.reference:  # a small slip is lost between the grid's points
            grid += [parameter.reference * 0.9, parameter.reference * 1.1]
        return refine(replay, [*base, Guess(mistake, min(grid, key=loss_at))], [sample])
    near = [onset] if parameter.is_position and onset > 0 else []
    losses = {value: loss_at(value) for value in (*parameter.choices, *near)}
    best = min(losses, key=losses.__getitem__)
    for step in (16, 8, 4, 2, 1, 1) if parameter.is_position else ():
        losses |= {v: loss_at(v) for v in (best - step, best + step) if v > 0 and v not in losses}
        best = min(losses, key=losses.__getitem__)
    return [*base, Guess(mistake, best)]


def refine(replay: ModuleReplay, guesses: list[Guess], samples: Sequence[Sample]) -> list[Guess]:
    """Fit all continuous parameters together, by least squares on their logarithms."""
    free = _continuous(guesses)
    if not free or not any(sample.fit.any() for sample in samples):
        return guesses

    def at(x: Array) -> list[Guess]:
        moved = list(guesses)
        for (index, parameter), step in zip(free.items(), x, strict=True):
            value = guesses[index].value * float(np.exp(np.clip(step - 1, -20, 20)))
            moved[index] = replace(
                guesses[index], value=min(max(value, parameter.low), parameter.high)
            )
        return moved

    found = least_squares(
        lambda x: _residuals(replay, at(x), samples),
        np.ones(len(free)),
        diff_step=1e-3,
        xtol=1e-8,
        ftol=1e-4,
        gtol=1e-15,
        max_nfev=12,
    )
    return at(found.x)


def round_values(replay: ModuleReplay, guesses: list[Guess]) -> list[Guess]:
    """Give each parameter the fewest digits that fit as well: 10000, and not 9999.98."""

    def misfit(tried: list[Guess]) -> float:
        return float(np.linalg.norm(_residuals(replay, tried, replay.samples)))

    # Float32's own rounding of a constant can make a value that is off in its last digit fit best.
    slack = 2.0**-20 * math.sqrt(sum(int(sample.fit.sum()) for sample in replay.samples))
    for index in _continuous(guesses):
        allowed = 1.03 * misfit(guesses) + slack
        for digits in range(1, 8):
            short = replace(guesses[index], value=float(f"{guesses[index].value:.{digits}g}"))
            tried = [*guesses[:index], short, *guesses[index + 1 :]]
            if misfit(tried) <= allowed:
                guesses = tried
                break
    return guesses


def _continuous(guesses: list[Guess]) -> dict[int, Parameter]:
    parameters = enumerate(guess.mistake.parameter for guess in guesses)
    return {index: found for index, found in parameters if found and not found.choices}


def _residuals(replay: ModuleReplay, guesses: list[Guess], samples: Sequence[Sample]) -> Array:
    parts = []
    for sample in samples:
        columns = slice(None, None, -(-sample.target.shape[1] // MOST_COLUMNS))
        target = sample.target[sample.fit, columns].astype(np.float64)
        size = np.linalg.norm(target, axis=1, keepdims=True)
        gap = replay.run(guesses, sample)[sample.fit, columns] - target
        parts.append((gap / np.where(size > 0, size, 1)).ravel())
    return np.clip(np.nan_to_num(np.concatenate(parts), nan=WORST), -WORST, WORST)
