"""`Run.replayed`: what the reference gives at one tap, from the candidate's own input.

It runs in the reference's interpreter, and reads its request from standard input.
"""

import sys

import numpy as np
from torch import Tensor

from maxparity.compare.match.sides import sides_of
from maxparity.records.guess import ReplayRequest
from maxparity.records.probes import Probe
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.noise.arithmetic import higher
from maxparity.reference.replay.isolated import forced
from maxparity.reference.runner import open_reference
from maxparity.store.layout import PROBES
from maxparity.store.tables import read_records


def replay_tap(request: ReplayRequest) -> None:
    plan, entries = request.plan, request.entries
    dumps = entries["dump_reference"], entries["dump_max"]
    sides = sides_of(*dumps, plan.candidate.arithmetic, plan.alignment)
    probes = read_records(entries["check_reference"] / PROBES, Probe)
    probe = next(probe for probe in probes if probe.name == request.probe)
    points = {point.tap: point for point in sides.replayed}
    stored = sides.reference.tensors.slot(probe.name, request.tap).rows

    def visit(tap: str, rows: Tensor) -> Tensor | None:
        if tap == request.tap:
            np.save(request.target, to_numpy(rows[-stored:]))
        actual = sides.candidate.read(probe.name, points[tap]) if tap in points else None
        fits = actual is not None and actual.shape[1] == rows.shape[1]
        return forced(rows, actual) if actual is not None and fits else None

    model = open_reference(plan.reference)
    choosings = model.structure.choosings(sides.candidate.chosen_experts(probe.name))
    model.run(probe.ids, higher(sides.arithmetic), model.structure.modules, visit, choosings)


if __name__ == "__main__":
    replay_tap(ReplayRequest.model_validate_json(sys.stdin.read()))
