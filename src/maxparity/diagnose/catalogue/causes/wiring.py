"""Mistakes in the glue between modules, which is a sum: its coefficients are fitted outright."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.figures import Figures
from maxparity.compare.measure.floor import LOCAL_RULES, Rule
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.catalogue.token_errors import (
    TokenErrors,
    figures_of,
    fit_rows,
    measured_hypothesis,
)
from maxparity.diagnose.fitting import DIGITS
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.results import Local
from maxparity.records.sites import is_block, module_of
from maxparity.records.taps import LOGITS, Tap, input_of, output_of
from maxparity.records.verdict import Fitted
from maxparity.store.dumps.tensors import Array

Formula = dict[str, float]  # tap -> coefficient


class _Sum:
    """One tap as a weighted sum of others, on one side."""

    def __init__(self, target: Array, terms: dict[str, Array], rule: Rule) -> None:
        self._target, self._terms, self._rule = target, terms, rule
        self._fit = fit_rows(len(target))
        sizes = np.linalg.norm(target, axis=1, keepdims=True)
        self._weights = 1 / np.where(sizes > 0, sizes, 1)  # or token 0 would decide alone

    def has(self, formula: Formula) -> bool:
        return formula.keys() <= self._terms.keys()

    def judge(self, formula: Formula) -> TokenErrors:
        parts = [factor * self._terms[tap] for tap, factor in formula.items()]
        error = relative_error(self._target, sum(parts, np.zeros_like(self._target)))
        # Each term is rounded, so a sum that cancels is noisier than one that does not.
        spread = sum((np.linalg.norm(part, axis=1) for part in parts), np.zeros(len(error)))
        noise = self._rule.least * spread * self._weights[:, 0] / 2
        return TokenErrors(error, self._rule.limit(error, noise), ~self._fit)

    def worst_rows(self, wrong: Formula, right: Formula) -> list[Array]:
        row = int(self.judge(wrong).error.argmax())
        sums = [np.sum([c * self._terms[t][row] for t, c in f.items()], 0) for f in (wrong, right)]
        return [self._target[row], *sums]

    def solve(self) -> Formula | None:
        """Return the shortest, roundest formula that is within noise, if there is one."""
        formula = self._fit_terms(list(self._terms))
        if not self.judge(formula).passes:
            return None
        allowed = max(1.2 * self._misfit(formula), self._rule.least / 4)
        for tap in self._terms:
            shorter = self._fit_terms([other for other in formula if other != tap])
            formula = shorter if shorter and self._misfit(shorter) <= allowed else formula
        digits = range(1, DIGITS + 1)
        roundings = ({tap: float(f"{c:.{n}g}") for tap, c in formula.items()} for n in digits)
        formula = next((short for short in roundings if self._misfit(short) <= allowed), formula)
        return formula if self.judge(formula).passes else None

    def _misfit(self, formula: Formula) -> float:
        return float(self.judge(formula).error[self._fit].mean())

    def _fit_terms(self, taps: list[str]) -> Formula:
        if not taps:
            return {}
        columns = [(self._terms[tap] * self._weights)[self._fit].ravel() for tap in taps]
        wanted = (self._target * self._weights)[self._fit].ravel()
        factors = np.linalg.lstsq(np.stack(columns, axis=1), wanted, rcond=1e-6)[0]
        return dict(zip(taps, factors.tolist(), strict=True))


@dataclass
class _WrongSum:
    fault: Local
    candidate: _Sum
    actual: Formula
    expected: Formula
    cause: str


def explain_sums(
    faults: list[Local], sides: Sides, probes: set[str], figures: Figures
) -> list[Hypothesis]:
    """Explain one site's faulty sums."""
    sums = [found for fault in faults if (found := _wrong_sum(fault, sides, probes))]
    # Moving a norm changes its own input too, and a multiplier two sums. Each is one mistake.
    moved = {norm for own in sums for norm in _moved_norms(own.actual, own.expected)}
    for own in sums:
        if module_of(own.fault.tap) in moved and own.cause != "residual_multiplier":
            own.cause = "norm_position"
    # A parallel block changes one input. Sublayers in the other order change two.
    if len(parallel := [own for own in sums if own.cause == "parallel_residual"]) > 1:
        for own in parallel:
            own.cause = "residual_wiring"
    return [_hypothesis(own, [s for s in sums if s.cause == own.cause], figures) for own in sums]


def _hypothesis(own: _WrongSum, together: list[_WrongSum], figures: Figures) -> Hypothesis:
    """`together` are all the site's sums that the one mistake changes."""
    site, actual, expected = own.fault.site, own.actual, own.expected
    computed = (f"{_label(s.fault.tap, site)} as {_write(s.actual, site)}" for s in together)
    claim = KnownMistake(
        cause=own.cause,
        does=f"computes {', and '.join(computed)}",
        instead=", and ".join(f"as {_write(s.expected, site)}" for s in together),
        fix=" ".join(_correction(s, site) for s in together),
        fitted=[
            Fitted(name=_label(tap, site), candidate=factor, reference=expected.get(tap))
            for tap, factor in actual.items()
            if factor != expected.get(tap)
        ],
    )
    before, after = own.candidate.judge(expected), own.candidate.judge(actual)
    found = measured_hypothesis(own.fault.tap, site, claim, before, after, was_fit=True)
    rows = own.candidate.worst_rows(expected, actual)
    return found.model_copy(update={"figures": figures_of(figures, site, *rows)})


def _correction(own: _WrongSum, site: str) -> str:
    """Say which terms to change. How the port came by its own is not known."""
    actual, expected = own.actual, own.expected
    lacking = _write({tap: c for tap, c in expected.items() if tap not in actual}, site)
    extra = _write({tap: c for tap, c in actual.items() if tap not in expected}, site)
    changes = [
        f"multiply {_label(tap, site)} by {factor:.7g} and not by {actual[tap]:.7g}"
        for tap, factor in expected.items()
        if actual.get(tap, factor) != factor
    ]
    if lacking and extra:
        changes.append(f"take {lacking} in place of {extra}")
    elif lacking or extra:
        changes.append(f"add {lacking}" if lacking else f"leave out {extra}")
    return f"For {_label(own.fault.tap, site)}, {', and '.join(changes)}."


def _wrong_sum(fault: Local, sides: Sides, probes: set[str]) -> _WrongSum | None:
    """Solve for the sum on each side. Give nothing unless both have a formula, and those differ."""
    reference, dump = sides.reference.tensors, sides.candidate.dump
    sources = sides.alignment.sources
    names = [probe for probe in reference.probes if probe in probes]
    rows = {
        p: min(dump.slot(p, sources[fault.tap]).rows, reference.slot(p, LOGITS).rows) for p in names
    }
    width = reference.slot(names[0], fault.tap).width
    taps = [
        tap
        for tap in _terms(fault, sides)
        if tap in sources
        and reference.slot(names[0], tap).width == width
        and all(dump.slot(p, sources[tap]).rows >= rows[p] for p in names)
    ]

    def side(read: Callable[[str, str], Array]) -> _Sum:
        def stacked(tap: str) -> Array:
            return np.concatenate([read(p, tap)[-rows[p] :] for p in names], dtype=np.float64)

        terms = {tap: values for tap in taps if np.isfinite(values := stacked(tap)).all()}
        return _Sum(stacked(fault.tap), terms, LOCAL_RULES[sides.arithmetic])

    candidate = side(lambda probe, tap: dump.read(probe, sources[tap]))
    actual, expected = candidate.solve(), side(reference.read).solve()
    if not actual or not expected or actual == expected or not candidate.has(expected):
        return None
    return _WrongSum(fault, candidate, actual, expected, _classify(fault, sides, actual, expected))


def _terms(fault: Local, sides: Sides) -> list[str]:
    """List what the sum may be made of: its block's input and outputs, or what came just before."""
    sites, order = sides.reference.sites, sides.reference.tensors.taps()
    module = sites[module_of(fault.tap)]
    if fault.site in (module.parent, module.name):
        inside = [output_of(name) for name, site in sites.items() if site.parent == fault.site]
        return [input_of(fault.site), *inside]
    if sites[fault.site].level == "block":
        return [output_of(fault.site)]
    return [tap for tap in order[: order.index(fault.tap)] if Tap.parse(tap).role == "out"]


def _classify(fault: Local, sides: Sides, actual: Formula, expected: Formula) -> str:
    if sides.reference.sites[fault.site].level == "outer":
        return "embedding_multiplier" if actual.keys() == expected.keys() else "residual_wiring"
    if actual.keys() == expected.keys():
        return "residual_multiplier"
    if _moved_norms(actual, expected):
        return "norm_position"
    stream = {input_of(fault.site)}
    is_parallel = fault.role == "in" and stream in (set(actual), set(expected))
    is_one_term = len(actual.keys() ^ expected.keys()) == 1
    return "parallel_residual" if is_parallel and is_one_term else "residual_wiring"


def _moved_norms(actual: Formula, expected: Formula) -> tuple[str, ...]:
    """A sum that only lacks a norm's output, or only has one too many, has moved no norm."""
    if actual.keys() <= expected.keys() or expected.keys() <= actual.keys():
        return ()
    modules = sorted(map(module_of, actual.keys() ^ expected.keys()))
    return tuple(module for module in modules if re.search(r"norm|^ln", module.rpartition(".")[2]))


def _label(tap: str, site: str) -> str:
    """Name a tap without its layer's number, so that all layers read alike."""
    module, end = module_of(tap), "input" if Tap.parse(tap).role == "in" else "output"
    if module == site and is_block(module):
        return f"the block's {end}"
    name = module.removeprefix(f"{site}.")
    return name if end == "output" else f"the input of {name}"


def _write(formula: Formula, site: str) -> str:
    return " + ".join(
        _label(tap, site) if factor == 1 else f"{factor:.7g} * {_label(tap, site)}"
        for tap, factor in formula.items()
    )
