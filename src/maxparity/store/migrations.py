"""Opens what an earlier release stored. No other code knows an older shape.

Each stored file states its format: a table in its Parquet metadata, and a plan or a manifest in
its field `format`. A file that states none has format 1, which both 92846cc and 6900a50 wrote.
Nothing is rewritten on disk. A record is upgraded each time that it is read.
"""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, TypeVar

from pydantic_core import from_json

from maxparity.records.base import FORMAT, Record
from maxparity.records.diagnosis import Diagnosis
from maxparity.records.evidence.checks import Isolated
from maxparity.records.evidence.coverage import Gap
from maxparity.records.evidence.decoding import DecodingFailure
from maxparity.records.evidence.embeddings import WrongEmbedding
from maxparity.records.evidence.hypothesis import Observation
from maxparity.records.evidence.server import Mismatch
from maxparity.records.evidence.serving import Control, ServingResult
from maxparity.records.plan import Finished, Plan
from maxparity.records.remarks import Remark
from maxparity.records.results import Comparison
from maxparity.records.sites import module_of
from maxparity.records.verdict import Finding, Verdict

R = TypeVar("R", bound=Record)
Fields = dict[str, Any]

FIRST_FORMAT = 1

# Format 1 kept the entries of the compiled model beside those of the traced graph.
_SHARED_FOLDERS = {
    "validate_compiled": "validate_comparator",
    "dump_compiled": "dump_max",
    "compare_compiled": "compare",
    "bisect_compiled": "bisect",
}
# The keys that came later, with the values that say what a run did without them.
_LATER_SETTINGS = {
    "compile": "always",
    "miniature": False,
    "layers": None,
    "all_rows": False,
    "waive": [],
    "search_seconds": 0,
    "kernel_seconds": 600,
    "slurm_gpu_type": None,
    "gpu_partition": None,
}
# The titles of subchecks that do not spell their topic.
_TOPICS = {
    "requests A, B, A": "previous_request",
    "teacher-forced": "teacher_forced",
    "decode up to max_length": "context_limit",
    "ragged batch, prefill": "ragged_prefill",
    "ragged batch, decode": "ragged_decode",
    "prefix-cache hit": "prefix_cache",
    "tokenizer, with no server": "tokenizer",
    "sampling settings, with no server": "sampling_settings",
    "max serve": "alone",
    "max serve, sampling": "sampled",
    **{f"max serve, {mode}": mode for mode in ("streamed", "logprobs", "concurrent", "echo")},
}
_TOPICS_OF_EMBEDDINGS = {  # by a finding's cause
    "mixed_batch": "mixed_batch",
    "truncation": "token_ids",
    "prompt_tokens": "token_ids",
    "request_failed": "alone",
}


class WordedFinding(Observation):
    """A finding as format 1 stored it, in sentences and with its status."""

    finding: Finding


def load(kind: type[R], fields: Fields, stored_format: int) -> R:
    """Make today's record from stored fields. Raise ValueError if they are not such a record."""
    if stored_format < FORMAT and kind in _FROM_FORMAT_1:
        try:
            fields = _FROM_FORMAT_1[kind](fields)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"That is no {kind.__name__} of format {stored_format}.") from error
    return kind.model_validate(fields)


def load_json(kind: type[R], data: bytes) -> R:
    """Read a plan, a finished run or a verdict."""
    match fields := from_json(data):
        case {"format": int(stated)} | {"plan": {"format": int(stated)}}:
            return load(kind, fields, stated)
    return load(kind, fields, FIRST_FORMAT)


def folder_of(stage: str, stored_format: int) -> str:
    """Name the folder of the store that holds a stage's entries."""
    return _SHARED_FOLDERS.get(stage, stage) if stored_format == FIRST_FORMAT else stage


def _quoted(text: str) -> Remark:
    return Gap.QUOTED.of(text=text)


def _plan(old: Fields) -> Fields:
    """92846cc always compiled the one candidate that it was given, and only for a verdict."""
    is_max = old["candidate"]["backend"] == "max"
    implied = {
        "format": FIRST_FORMAT,
        "compile": "always",
        "choices": [old["candidate"]],
        "has_named_control": True,
        "all_rows": False,
        "goal": "verdict",
        "untraced": "The release that made this run traced no graph." if is_max else None,
        "page_size": old["candidate"]["max_args"].get("kv_cache_page_size", 128),
    }
    completed = {
        "config": _LATER_SETTINGS | old["config"],
        "code": {"maxparity": "unknown"} | old["code"],  # it digested only each stage's own
    }
    return implied | old | completed


def _finished(old: Fields) -> Fields:
    return old | {"plan": _plan(old["plan"])}


def _verdict(old: Fields) -> Fields:
    """The gates were worked out from the checks."""
    checked = old.get("checked", {})
    has_right_graph = checked.get("traced_graph") == "passed" and "failed" not in checked.values()
    return {"gates": {"check": old["verdict"] == "parity", "check_graph": has_right_graph}} | old


def _hypothesis(finding: Fields, claim: Fields | None = None) -> Fields:
    return {
        "sites": finding["sites"],
        "claim": claim or {"cause": finding["cause"]},
        "figures": finding["figures"],
        "observations": [WordedFinding(finding=Finding(**finding))],
    }


def _diagnosis(old: Fields) -> Fields:
    return old | {"hypotheses": list(map(_hypothesis, old["findings"]))}


def _comparison(old: Fields) -> Fields:
    return old | {"wrong_weights": list(map(_hypothesis, old.get("unreached", [])))}


def _isolated(old: Fields) -> Fields:
    """Its site and its numbers stood in one of three sentences."""
    site = re.search(r"ops of (\S+)", old["detail"])
    new = old | {"site": site[1] if site else module_of(old["tap"]), "ops": None}
    if right := re.search(r"each of the (\d+) ops", old["detail"]):
        return new | {"ops": right[1]}
    if wrong := re.search(r"off by (\S+), where noise allows (\S+)\. ", old["detail"]):
        return new | {"ops": 1, "error": wrong[1], "limit": wrong[2]}  # the rest were not counted
    return new


def _serving(old: Fields) -> Fields:
    """The results of step_reference, which had one `note`, and of the tokenizer are such too."""
    subchecks = old.get("subchecks") or old.get("rungs", [])
    notes = old.get("notes", [old.get("note")])
    return {
        "subchecks": list(map(_subcheck, subchecks)),
        "hypotheses": list(_serving_hypotheses(old)),
        "notes": [_quoted(note) for note in notes if note],
    }


def _subcheck(old: Fields) -> Fields:
    spelt = old["name"].removeprefix("sampling with ").replace(" ", "_")
    return {
        "topic": _TOPICS.get(old["name"], spelt),
        # It did not say whether a fault could hide there.
        "state": "unreached" if old["state"] == "not run" else old["state"],
        "remark": _quoted(old["detail"]),
    }


def _serving_hypotheses(old: Fields) -> Iterator[Fields]:
    """A decoder had a finding for each failure and then each mismatch.

    An encoder had findings alone, and the tokenizer mismatches alone.
    """
    mismatches = old.get("mismatches") or old.get("complaints", [])
    faults = [*map(_decoding_failure, old.get("failures", [])), *map(_mismatch, mismatches)]
    for fault, finding in zip_longest(faults, old.get("findings", []), fillvalue=Fields()):
        claim = finding | (fault or _wrong_embedding(finding))
        claim["seen"] = _quoted(claim["detail"])
        if claim.get("control_fails") is not None:
            claim["control"] = Control.outcome(claim["control_fails"])
        elif claim.get("control_detail"):
            claim["control"] = _quoted(claim["control_detail"])
        yield _hypothesis(finding, claim) if finding else {"claim": claim}


def _decoding_failure(old: Fields) -> Fields:
    return old | {"fact": DecodingFailure.__name__, "topic": old["scenario"]["condition"]}


def _mismatch(old: Fields) -> Fields:
    shortest = _quoted(old["shortest"]) if old["shortest"] else None
    return old | {"fact": Mismatch.__name__, "topic": old["mode"], "shortest": shortest}


def _wrong_embedding(finding: Fields) -> Fields:
    return {
        "fact": WrongEmbedding.__name__,
        "topic": _TOPICS_OF_EMBEDDINGS.get(finding["cause"], "pooling"),
        "site": next(iter(finding["sites"]), None),
    }


_FROM_FORMAT_1: dict[type[Record], Callable[[Fields], Fields]] = {
    Plan: _plan,
    Finished: _finished,
    Verdict: _verdict,
    Comparison: _comparison,
    Diagnosis: _diagnosis,
    Isolated: _isolated,
    ServingResult: _serving,
}
