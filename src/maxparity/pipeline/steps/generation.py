"""The candidate's own greedy text, where it leaves the reference's."""

import logging
from contextlib import ExitStack
from pathlib import Path

from maxparity.candidate.interface import Runner
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.probes import Probe
from maxparity.records.results import Generation
from maxparity.records.taps import LOGITS
from maxparity.store.dumps.tensors import Dump
from maxparity.store.layout import GENERATED, TENSORS
from maxparity.store.tables import write_records

LONGEST_PROMPT = 128  # tokens: a longer one costs seconds, for what is only an illustration
FURTHER = 8  # tokens past the first difference

_log = logging.getLogger(__name__)


def write_generations(runner: Runner, probes: list[Probe], folder: Path) -> None:
    """One text runs on past its first difference. The others end at theirs."""
    dump, found, is_shown = Dump(folder / TENSORS), [], False
    for probe in probes:
        first, ids = len(probe.prompt_ids), []
        for step, wanted in enumerate(probe.continuation):
            logits = dump.row(probe.name, LOGITS, first - 1 + step)
            if logits is None:
                break
            ids.append(int(logits.argmax()))
            if ids[-1] != wanted:
                break
        if ids and ids != probe.continuation and first <= LONGEST_PROMPT and not is_shown:
            is_shown = True
            room = min(FURTHER, len(probe.continuation) - len(ids))
            ids += _continue(runner, probe.prompt_ids + ids, room)
        found.append(Generation(probe=probe.name, ids=ids))
    write_records(folder / GENERATED, found)


def _continue(runner: Runner, ids: list[int], tokens: int) -> list[int]:
    more: list[int] = []
    try:
        with ExitStack() as stack:
            handle = runner.open(ids)
            stack.callback(runner.close, handle)
            for _ in range(tokens):
                more.append(int(runner.forward([handle]).logits[0].argmax()))
                runner.advance(handle, more[-1])
    except Exception:  # a broken decode step must not cost the dump
        raise_if_out_of_memory()
        _log.exception("The candidate could not continue its text")
    return more
