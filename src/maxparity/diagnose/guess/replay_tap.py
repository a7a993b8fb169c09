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
from maxparity.reference.replay.isolated import Replay
from maxparity.reference.runner import open_reference
from maxparity.store.layout import PROBES
from maxparity.store.tables import read_records


def replay_tap(request: ReplayRequest) -> None:
    plan, entries = request.plan, request.entries
    dumps = entries["dump_reference"], entries["dump_max"]
    sides = sides_of(*dumps, plan.candidate.arithmetic, plan.alignment)
    probes = read_records(entries["check_reference"] / PROBES, Probe)
    probe = next(probe for probe in probes if probe.name == request.probe)
    stored = sides.reference.tensors.slot(probe.name, request.tap).rows

    def save(tap: str, rows: Tensor, _: object) -> None:
        if tap == request.tap:
            np.save(request.target, to_numpy(rows[-stored:]))

    model = open_reference(plan.reference)
    choosings = model.structure.choosings(sides.candidate.chosen_experts(probe.name))
    Replay(model, sides.candidate, probes, sides.arithmetic).run_forced(
        probe,
        sides.replayed,
        higher(sides.arithmetic),
        save,
        until=[request.tap],
        choosings=choosings,
    )


if __name__ == "__main__":
    replay_tap(ReplayRequest.model_validate_json(sys.stdin.read()))
