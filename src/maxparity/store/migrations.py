"""Opens what an earlier release stored. No other code knows an older shape.

Each stored file states its format: a table in its Parquet metadata, and a plan or a manifest in
its field `format`. A file that states none has format 1, which both 92846cc and 6900a50 wrote.
Nothing is rewritten on disk. A record is upgraded each time that it is read.
"""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, TypeVar

from pydantic_core import from_json

from maxparity.records.base import FORMAT, Record
from maxparity.records.evidence.coverage import Gap
from maxparity.records.evidence.serving import Control, ServingResult
from maxparity.records.plan import Finished, Plan
from maxparity.records.remarks import Remark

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
}
# The titles of subchecks that do not spell their topic.
_TOPICS = {
    "requests A, B, A": "previous_request",
    "teacher-forced": "teacher_forced",
    "incremental decode, as declared": "declared_decode",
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


def _renamed(fields: Fields, **new_names: str) -> Fields:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _plan(old: Fields) -> Fields:
    """92846cc always compiled the one candidate that it was given."""
    is_max = old["candidate"]["backend"] == "max"
    implied = {
        "format": FIRST_FORMAT,
        "compile": "always",
        "choices": [old["candidate"]],
        "has_named_control": True,
        "untraced": "The release that made this run traced no graph." if is_max else None,
        "page_size": old["candidate"]["max_args"].get("kv_cache_page_size", 128),
    }
    return implied | old | {"config": _LATER_SETTINGS | old["config"]}


def _finished(old: Fields) -> Fields:
    return old | {"plan": _plan(old["plan"])}


def _serving(old: Fields) -> Fields:
    """Format 1 stored sentences, which are now quoted. A step of the reference had one `note`."""
    old = _renamed(old, rungs="subchecks", complaints="mismatches")
    subchecks = [
        {
            "topic": _TOPICS.get(
                own["name"], own["name"].replace(" ", "_").removeprefix("sampling_with_")
            ),
            "state": own["state"].replace("not run", "not_applicable"),
            "remark": _quoted(own["detail"]),
        }
        for own in old.get("subchecks") or []
    ]
    return {
        "subchecks": subchecks,
        "hypotheses": list(_serving_faults(old)),
        "notes": [_quoted(note) for note in old.get("notes") or [old.get("note")] if note],
    }


def _serving_faults(old: Fields) -> Iterator[Fields]:
    """A decoder had a finding for each failure and then each mismatch, and an encoder neither."""
    failures, mismatches = old.get("failures") or [], old.get("mismatches") or []
    faults = [
        own | {"fact": "DecodingFailure", "topic": own["scenario"]["condition"]} for own in failures
    ]
    for own in mismatches:
        shortest = _quoted(f"Shortest request: {own['shortest']}") if own["shortest"] else None
        faults.append(own | {"fact": "Mismatch", "topic": own["mode"], "shortest": shortest})
    for fault, finding in zip_longest(faults, old.get("findings") or [], fillvalue=Fields()):
        topic = "mixed_batch" if finding.get("cause") == "mixed_batch" else "pooling"
        claim: Fields = {"fact": "WrongEmbedding", "topic": topic} | finding | fault
        claim["seen"] = _quoted(claim["detail"])
        if claim.get("control_fails") is not None:
            claim["control"] = Control.outcome(claim["control_fails"])
        yield {
            "claim": claim,
            "sites": finding.get("sites", []),
            "figures": finding.get("figures", []),
        }


_FROM_FORMAT_1: dict[type[Record], Callable[[Fields], Fields]] = {
    Plan: _plan,
    Finished: _finished,
    ServingResult: _serving,
}
