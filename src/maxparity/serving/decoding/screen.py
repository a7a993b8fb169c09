"""Holds each step of a long decode to the model's own whole prefill, which the reference judged."""

import logging
from collections.abc import Mapping

from maxparity.candidate.interface import Runner
from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.serving import Request, Scenario
from maxparity.records.taps import LOGITS, Tap
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.player import play
from maxparity.store.dumps.tensors import Array

_log = logging.getLogger(__name__)


def first_stray(
    runner: Runner, scenario: Scenario, ids: Mapping[str, list[int]], expected: Expected
) -> int | None:
    """Return the first step whose last tap does not agree, or cannot be shown to."""
    (request,) = scenario.requests
    whole = Request(probe=request.probe, prompt=request.prompt + request.steps)
    limit, step = expected.widest_limit(request.probe, LOGITS), 0
    taps: dict[Tap, Array] = {}
    runner.visit = taps.__setitem__
    try:
        list(play(runner, Scenario(condition="teacher_forced", requests=[whole]), ids))
        tap, right = taps.popitem()
        for (row,) in play(runner, scenario, ids):
            step = row.step
            (error,) = relative_error(taps.pop(tap)[-1:], right[row.position][None])
            if error > limit:
                _log.info("At step %d, %s is off by %.2g", step, tap.name, error)
                return step
    except Exception:  # the whole model will show whether that is the port's failure
        raise_if_out_of_memory()
        _log.exception("The long decode could not be screened")
        return step
    finally:
        runner.visit = None
    return None
