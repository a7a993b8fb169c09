"""Plays a scenario on a candidate, as a scheduler would, with every token forced."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from maxparity.candidate.interface import Runner
from maxparity.records.serving import Scenario
from maxparity.store.dumps.tensors import Array


@dataclass(frozen=True)
class LogitRow:
    """One request's part in one forward pass."""

    request: int
    probe: str
    step: int  # 0 in prefill
    span: range
    logits: Array

    @property
    def position(self) -> int:
        return self.span[-1]


def play(
    runner: Runner, scenario: Scenario, ids: Mapping[str, list[int]]
) -> Iterator[list[LogitRow]]:
    """Yield the rows of each forward pass, in the order of its batch."""
    everyone = list(range(len(scenario.requests)))
    is_batched = scenario.prefill_together or scenario.decode_together
    for group in [everyone] if is_batched else [[index] for index in everyone]:
        yield from _play_group(runner, scenario, group, ids)


def play_tapped(
    runner: Runner, scenario: Scenario, ids: Mapping[str, list[int]]
) -> Iterator[tuple[list[LogitRow], dict[str, Array]]]:
    """Also yield the taps of each pass by their names, in the order in which they came."""
    taps: dict[str, Array] = {}
    runner.visit = lambda tap, values: taps.update({tap.name: values})
    try:
        for rows in play(runner, scenario, ids):
            yield rows, dict(taps)
            taps.clear()
    finally:
        runner.visit = None


def _play_group(
    runner: Runner, scenario: Scenario, group: list[int], ids: Mapping[str, list[int]]
) -> Iterator[list[LogitRow]]:
    requests = scenario.requests
    handles: dict[int, object] = {}

    def run(batch: list[int], step: int) -> list[LogitRow]:
        chunk = 0 if step else requests[batch[0]].chunk
        spans, logits = runner.forward([handles[index] for index in batch], chunk)
        if len(logits) != len(batch):
            raise ValueError(f"{len(logits)} rows of logits came back for {len(batch)} requests")
        rows = []
        for index, span, values in zip(batch, spans, logits, strict=True):
            probe = requests[index].probe
            runner.advance(handles[index], ids[probe][min(span.stop, len(ids[probe]) - 1)])
            rows.append(LogitRow(index, probe, step, span, values))
        return rows

    def close_all() -> None:
        while handles:
            runner.close(handles.popitem()[1])

    with ExitStack() as stack:
        stack.callback(close_all)
        for batch in [group] if scenario.prefill_together else [[index] for index in group]:
            if not (scenario.prefix_cache and batch[0]):
                runner.forget()
            for index in batch:
                handles[index] = runner.open(ids[requests[index].probe][: requests[index].prompt])
            while batch:
                yield (rows := run(batch, 0))
                batch = [
                    row.request for row in rows if row.span.stop < requests[row.request].prompt
                ]
        for step in range(1, max(requests[index].steps for index in group) + 1):
            for index in [index for index in handles if requests[index].steps < step]:
                runner.close(handles.pop(index))
            live = list(handles)
            for batch in [live] if scenario.decode_together else [[index] for index in live]:
                yield run(batch, step)
