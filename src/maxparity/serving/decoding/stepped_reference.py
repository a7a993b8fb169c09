"""Steps the reference itself, so that a candidate is not blamed for what the reference does too.

Where RoPE's frequencies follow the length of the request, for one, a token's logits depend on
how much was prefilled with it.
"""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from maxparity.candidate.interface import Runner
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.evidence.decoding import Decoding
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.serving import Condition, Request, Scenario
from maxparity.records.taps import thinned
from maxparity.serving.budgets import RECORDED_OPENINGS
from maxparity.serving.decoding.expected import Expected, path_of
from maxparity.serving.decoding.judge import Judge
from maxparity.serving.decoding.scenarios import openings, scenarios, token_ids
from maxparity.serving.decoding.scheduler import play
from maxparity.store.dumps.tensors import Array, DumpWriter
from maxparity.store.layout import STEPPED_LOGITS

# A ragged batch's requests take the paths of these too.
_RECORDED: tuple[Condition, ...] = (
    "teacher_forced",
    "incremental_decode",
    "context_limit",
    "chunked_prefill",
    "long_decode",
)
_log = logging.getLogger(__name__)


def step_reference(
    reference: Runner, probes: list[Probe], expected: Expected, folder: Path
) -> ServingResult:
    """If the reference differs from itself, store what it gives on every path."""
    ids = token_ids(probes, reference.runtime.max_length)
    judge = Judge(reference, ids, expected)
    for scenario in _trials(reference, probes):
        if miss := next((miss for miss in judge(scenario).misses if not miss.raised), None):
            _record(reference, probes, expected, folder / STEPPED_LOGITS)
            note = Decoding.REFERENCE_DEPENDS_ON_PATH.of(
                error=miss.error, position=miss.position, probe=scenario.requests[0].probe
            )
            return ServingResult(notes=[note])
    return ServingResult()


def _trials(reference: Runner, probes: list[Probe]) -> Iterator[Scenario]:
    requests = [
        Request(probe=p.name, prompt=len(p.prompt_ids), steps=min(2, len(p.continuation) - 1))
        for p in probes
    ]
    first = requests[0]
    requests += [
        Request(probe=p.name, prompt=p.prompt.crosses - 1, steps=2)
        for p in probes
        if p.prompt.crosses
    ]
    requests.append(Request(probe=max(probes, key=lambda p: len(p.ids)).name, prompt=2, steps=1))
    if reference.runtime.chunked_prefill and first.prompt > 2:
        requests.append(first.model_copy(update={"chunk": first.prompt // 2}))
    return (Scenario(condition="incremental_decode", requests=[r]) for r in requests)


def _record(reference: Runner, probes: list[Probe], expected: Expected, folder: Path) -> None:
    ids, seen = token_ids(probes, reference.runtime.max_length), set()
    plans = [scenarios(c, probes, reference.runtime, can_decode=True) for c in _RECORDED]
    short = openings(probes, RECORDED_OPENINGS, 1)
    plans.append([Scenario(condition="large_batch", requests=short)])
    with DumpWriter(folder) as writer:
        for scenario in (
            s for planned in plans if not isinstance(planned, Remark) for s in planned
        ):
            is_long = scenario.condition == "long_decode"
            kept = thinned(expected.vocabulary) if is_long else slice(expected.vocabulary)
            for path, position, logits in _rows(reference, scenario, ids):
                if (path, position) not in seen:
                    seen.add((path, position))
                    writer.add(path, f"at {position}", logits[None, kept], position)


def _rows(
    reference: Runner, scenario: Scenario, ids: Mapping[str, list[int]]
) -> Iterator[tuple[str, int, Array]]:
    try:
        for rows in play(reference, scenario, ids):
            for row in rows:
                yield path_of(scenario.requests[row.request]), row.position, row.logits
    except (RuntimeError, ValueError, IndexError):  # the rest of that path goes unjudged
        raise_if_out_of_memory()
        _log.exception("The reference raised in scenario %s", scenario.condition)
