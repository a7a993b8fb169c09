"""A block whose one norm feeds two sublayers, computed as if the second followed the first."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.figures import Figures
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.diagnose.catalogue.token_errors import TokenErrors, figures_of, measured_hypothesis
from maxparity.records.evidence.catalogue import KnownMistake
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.results import Local
from maxparity.records.sites import module_of
from maxparity.records.taps import Tap, input_of, output_of
from maxparity.reference.noise.arithmetic import operations
from maxparity.store.dumps.tensors import Array


def explain_sequence(
    fault: Local, sides: Sides, modules: Mapping[str, nn.Module], probes: set[str], figures: Figures
) -> list[Hypothesis]:
    reference, sources = sides.reference.tensors, sides.alignment.sources
    probe, second = reference.probes[0], module_of(fault.tap)
    content = reference.slot(probe, fault.tap).sha256
    same = [
        Tap.parse(t) for t in reference.taps(probe) if reference.slot(probe, t).sha256 == content
    ]
    if [tap.role for tap in same] != ["out", "in", "in"] or same[-1].name != fault.tap:
        return []
    if any(sides.reference.sites[tap.site].parent != fault.site for tap in same):
        return []
    norm, first = same[0].site, same[1].site
    taps = fault.tap, input_of(norm), output_of(first)
    if not set(taps) <= sources.keys():
        return []
    parts = [[sides.candidate.dump.read(p, sources[tap]) for tap in taps] for p in sorted(probes)]
    target, given, added = (
        np.concatenate([own[at][-min(map(len, own)) :] for own in parts], dtype=np.float64)
        for at in range(len(taps))
    )
    module, rule = copy.deepcopy(modules[norm]).double(), LOCAL_RULES[sides.arithmetic]

    def normalised(rows: Array) -> Array:
        with torch.no_grad(), operations("float64"):
            return np.asarray(module(torch.from_numpy(rows)))

    def judge(rows: Array) -> TokenErrors:
        error = relative_error(target, rows)
        return TokenErrors(
            error, rule.limit(error, np.zeros_like(error)), np.ones(len(error), bool)
        )

    right = normalised(given)
    before = judge(right)
    norm, first, second = (name.rpartition(".")[2] for name in (norm, first, second))
    mistakes = {f"{norm} of ": normalised(given + added), "": given + added}
    for how, rows in mistakes.items():
        if (after := judge(rows)).passes:
            claim = KnownMistake(
                cause="parallel_residual",
                does=f"gives {second} {how}the block's input + {first}",
                instead=f"gives it what it gives {first}",
                fix=f"Give both sublayers the output of {norm}, and add their outputs afterwards.",
            )
            found = measured_hypothesis(fault.tap, fault.site, claim, before, after, was_fit=False)
            worst = before.error.argmax()
            drawn = figures_of(figures, fault.site, target[worst], right[worst], rows[worst])
            return [found.model_copy(update={"figures": drawn})]
    return []
