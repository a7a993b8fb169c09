"""Times what the loop would cost if maxparity itself took no time."""

import re
import time
from datetime import datetime
from itertools import pairwise
from statistics import median

import torch
from transformers import AutoModelForCausalLM

from maxparity.records.probes import Probe
from maxparity.store.dumps.sampling import sample_size
from maxparity.store.entries import LOG
from maxparity.store.layout import SERVER_PROBES
from maxparity.store.tables import read_records

TURNS = 3
_PART = re.compile(
    r"^(?:\S+ )?(\d\d:\d\d:\d\d) "
    r"(Running \w+|Checking long_decode|Starting max|max serve is up|serve_check)",
    re.MULTILINE,
)


def _timed(work):
    started = time.perf_counter()
    with torch.no_grad():
        work()
    return time.perf_counter() - started


def unaided(run):
    """Time transformers alone: a pass over the probes in each precision, and their greedy text."""
    model = AutoModelForCausalLM.from_pretrained(run.plan.reference.model.path, dtype=torch.float32)
    served = read_records(run.entry("check_reference") / SERVER_PROBES, Probe)

    def one_pass():
        for probe in run.probes:
            model(torch.tensor([probe.ids]), use_cache=False, logits_to_keep=sample_size(probe))

    def continuations():
        for probe in (*run.probes, *served):
            ids, tokens = torch.tensor([probe.prompt_ids]), len(probe.continuation)
            model.generate(ids, max_new_tokens=tokens, do_sample=False)

    seconds = {"greedy": _timed(continuations)}
    for name in ("float32", "float64"):
        model.to(getattr(torch, name))
        seconds[name] = median(_timed(one_pass) for _ in range(TURNS))
    return seconds


def parts_of_serve_check(run):
    """Give the seconds from each of some lines of its log to the next."""
    lines = _PART.findall((run.entry("serve_check") / LOG).read_text())
    marks = [(what, datetime.strptime(clock, "%X")) for clock, what in lines]
    return [(what, (end - start).seconds) for (what, start), (_, end) in pairwise(marks)]
