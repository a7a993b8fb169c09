"""The stage config_sweep: change each key of a miniature, and see whether the candidate follows."""

import json
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import DUMPED
from maxparity.errors import InputError
from maxparity.miniature.perturbations import merged
from maxparity.pipeline.dumping import dump_values
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.plan import Reference
from maxparity.records.probes import Probe, Prompt
from maxparity.records.results import FAULTY
from maxparity.records.sites import name_sites
from maxparity.records.taps import LOGITS
from maxparity.records.verdict import NotChecked
from maxparity.store.checkpoints.models import read_object
from maxparity.store.dumps.tensors import Array, Dump
from maxparity.store.layout import TENSORS
from maxparity.store.tables import write_result
from maxparity.sweep.records import DumpFailure, Sweep, SweptKey, Variant, Variants

if TYPE_CHECKING:
    from maxparity.reference.runner import ReferenceModel
    from maxparity.sweep.judge import ReplayedDump

TOKENS = 160  # past a miniature's windows, and past a page of the cache
_log = logging.getLogger(__name__)


def run(job: Job, workers: Workers) -> None:
    variants = workers.reference.call(_make_variants, job)
    failures = workers.candidate.call(_dump_variants, job, variants)
    sweep = workers.reference.call(_judge_variants, job, variants, failures)
    if job.plan.candidate.port and _accused(sweep):
        sweep = workers.candidate.call(_rule_out_state, job, variants, sweep)
    write_result(job.folder, sweep)


def _make_variants(job: Job) -> Variants:
    from maxparity.compare.match.sides import ReferenceDump
    from maxparity.sweep.variants import VariantMaker

    maker = VariantMaker(job.plan.reference, job.scratch / "variants", _probe(job).ids)
    _dump_reference(job, maker.first)
    arithmetic = "float32" if job.plan.traces else job.plan.candidate.arithmetic
    limit = ReferenceDump(maker.first.reference, arithmetic).widest_limit(LOGITS)
    found = list(maker.each(limit))
    return Variants(
        first=maker.first,
        changed=[item for item in found if isinstance(item, Variant)],
        without_effect=[item for item in found if isinstance(item, SweptKey)],
    )


def _dump_variants(job: Job, variants: Variants) -> list[DumpFailure | None]:
    if failure := _dump_candidate(job, variants.first):
        raise InputError(f"config_sweep: the miniature does not run. {failure.message}")
    return [_dump_candidate(job, variant) for variant in variants.changed]


def _judge_variants(job: Job, variants: Variants, failures: list[DumpFailure | None]) -> Sweep:
    from maxparity.reference.runner import ReferenceModel
    from maxparity.sweep.judge import judge_key

    model = ReferenceModel(_reference(job, variants.first))
    first = _replayed(job, model, variants.first)
    results: list[SweptKey | NotChecked] = []
    for variant, failure in zip(variants.changed, failures, strict=True):
        _log.info("Judging %s", variant.key)
        if failure:
            results.append(_refused(variant, failure))
        else:
            now = _replayed(job, _dump_reference(job, variant), variant)
            against_first = _replayed(job, model, variant) if variant.has_same_weights else None
            results.append(judge_key(variant, first, now, against_first))
    faulty = name_sites(first.sites(first.taps(*FAULTY)))
    note = (
        f"With its config as it is, the miniature already differs at {faulty}. "
        "A run with miniature=true says why."
    )
    return Sweep(
        keys=[result for result in results if isinstance(result, SweptKey)]
        + variants.without_effect,
        not_checked=[result for result in results if isinstance(result, NotChecked)],
        notes=[note] if faulty else [],
    )


def _rule_out_state(job: Job, variants: Variants, sweep: Sweep) -> Sweep:
    """A port that keeps a value from the first model that it built would seem to ignore its key.

    So a new process first builds a model with all accused keys changed, and then the first again.
    """
    accused = [variant for variant in variants.changed if variant.key in _accused(sweep)]
    _dump_candidate(job, _merged(job, variants.first, [v for v in accused if v.has_same_weights]))
    if not all(_repeats(job, variant) for variant in (*reversed(accused), variants.first)):
        reason = (
            "The port keeps something from one model for the next in the same process, so the "
            "sweep cannot tell whether it follows this key. Remove that cache or global."
        )
        judged = [key for key in sweep.keys if key.result != "no_effect"]
        gaps = [NotChecked(check=key.key, reason=reason) for key in judged]
        changes = {"keys": variants.without_effect, "not_checked": gaps + sweep.not_checked}
        sweep = sweep.model_copy(update=changes)
    return sweep


def _merged(job: Job, first: Variant, others: list[Variant]) -> Variant:
    path = shutil.copytree(first.model.path, job.scratch / "merged/miniature", symlinks=True)
    own, *changed = (read_object(v.model.path / "config.json") for v in (first, *others))
    (path / "config.json").write_text(json.dumps(merged(own, changed)), encoding="utf-8")
    model = first.model.model_copy(update={"path": path})
    return Variant(key="the accused keys", folder=path.parent, model=model)


def _repeats(job: Job, variant: Variant) -> bool:
    again = variant.model_copy(update={"folder": variant.folder / "again"})
    if _dump_candidate(job, again):
        return False
    return bool(np.allclose(_logits(again), _logits(variant), 1e-4, 1e-4, equal_nan=True))


def _accused(sweep: Sweep) -> set[str]:
    return {key.key for key in sweep.keys if key.result in ("ignored", "wrong")}


def _probe(job: Job) -> Probe:
    tokens = min(TOKENS, job.plan.candidate.max_length - 1)
    highest = min(job.plan.reference.model.sizes.vocabulary or 256, 256)
    *ids, last = np.random.default_rng(0).integers(highest // 16, highest, tokens).tolist()
    prompt = Prompt(name="sweep")
    return Probe(
        prompt=prompt, prompt_ids=ids, continuation=[last], stopped=False, reply="", pieces=[]
    )


def _reference(job: Job, variant: Variant) -> Reference:
    """It is loaded in float32, so that no constant of the model is rounded as it is built."""
    model = variant.model.model_copy(update={"stored_dtype": "float32"})
    return job.plan.reference.model_copy(update={"model": model})


def _dump_reference(job: Job, variant: Variant) -> "ReferenceModel":
    from maxparity.reference.dumping import dump_reference
    from maxparity.reference.runner import ReferenceModel

    model, candidate = ReferenceModel(_reference(job, variant)), job.plan.candidate
    variant.reference.mkdir()
    probes = [_probe(job)]
    dump_reference(model, probes, candidate.arithmetic, variant.reference, candidate.needs_exact)
    return model


def _dump_candidate(job: Job, variant: Variant) -> DumpFailure | None:
    from maxparity.candidate.traced.tracing.port_errors import PortError, TracerError, refusing

    _log.info("Running the candidate with %s", variant.key or "its own config")
    probes, whole = [_probe(job)], job.plan.candidate
    length = min(whole.max_length, variant.model.max_positions or whole.max_length)
    options = {name: value for name, value in whole.max_args.items() if name != "max_length"}
    changes = {"model": variant.model, "max_length": length, "max_args": options}
    candidate = whole.model_copy(update=changes)

    def dump(folder: Path) -> None:
        dump_values(runner, probes, folder)

    try:
        with (
            open_runner(job.runner, candidate, DUMPED, variant.folder / "float32") as runner,
            refusing(candidate.port, "The model does not run"),
        ):
            dump(variant.candidate)
            runner.finish_dump(variant.candidate, dump)
    except (InputError, TracerError) as error:
        message = error.reason if isinstance(error, PortError) else str(error)
        message = message.replace(str(variant.model.path), "the miniature")
        return DumpFailure(message=message, is_refusal=isinstance(error, InputError))
    return None


def _refused(variant: Variant, failure: DumpFailure) -> SweptKey | NotChecked:
    if not failure.is_refusal:
        return NotChecked(check=variant.key, reason=f"Tracing failed. {failure.message}")
    key, change = variant.key, variant.change
    return SweptKey(key=key, result="refused", change=change, detail=failure.message)


def _replayed(job: Job, model: "ReferenceModel", variant: Variant) -> "ReplayedDump":
    from maxparity.reference.replay.evaluations import Evaluations
    from maxparity.sweep.judge import ReplayedDump

    plan, dumps = job.plan, (variant.reference, variant.candidate)
    found = Evaluations(model, dumps, [_probe(job)], plan.candidate.arithmetic, plan.alignment)
    read = {tap: concern.what for concern in found.concerns["read_ops"] for tap in concern.taps}
    return ReplayedDump(found.judge(), _logits(variant), found.first.sides.alignment.covered, read)


def _logits(variant: Variant) -> Array:
    return Dump(variant.candidate / TENSORS).read("sweep", LOGITS)
