"""Proves an edit: the edited port goes through the same dump and the same judge as any.

It runs in a process of its own, on probes that the search has not seen, and again with other values
for the config's keys that the edit reads or spells out.
"""

import logging
import math
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from maxparity.candidate.options import DUMPED
from maxparity.diagnose.edits.moved_keys import moved_config, with_config
from maxparity.errors import raise_if_out_of_memory
from maxparity.miniature.shrinking import Settings
from maxparity.pipeline.dumping import dump_values
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.diagnosis import EditTask
from maxparity.records.evidence.edits import Mend, TextEdit
from maxparity.records.plan import ModelFiles
from maxparity.records.probes import Probe, Prompt
from maxparity.records.results import FAULTY, Local

STEPPING_NOISE = 1e-3  # the relative error of logits that counts as none
STEPPING_GROWTH = 3  # by which an edit may raise an error that the unedited port has there too

_log = logging.getLogger(__name__)


class Setting(NamedTuple):
    """One config under which an edit is judged."""

    folder: Path
    config: Settings | None  # None for the model's own
    probes: list[Probe]
    port: str = "edited"  # names the candidate's dump

    def model(self, own: ModelFiles, side: str) -> ModelFiles:
        return with_config(own, self.config, self.folder / side) if self.config else own

    @property
    def dumps(self) -> tuple[Path, Path]:
        return self.folder / "expected", self.folder / self.port


class Judgement(NamedTuple):
    taps: list[Local]  # nothing if the edited port does not run, or steps worse than it did
    keys: list[str]  # that were moved
    taps_with_keys_moved: list[Local]


def judge_edit(job: Job, workers: Workers, mend: Mend, task: EditTask) -> Judgement:
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    settings, keys = workers.reference.call(dump_references, job, mend, task, folder)
    workers.candidate.call(dump_edited, job, mend.edit, settings)
    own, *moved = workers.reference.call(judge_dumps, job, settings)
    if not moved:
        return Judgement(own, keys, [])
    if any(tap.state in FAULTY and tap.tap not in task.taps for tap in moved[0]):
        # A moved key may bring another fault to light, which the port has with no edit too.
        unedited = [settings[1]._replace(port="unedited")]
        workers.candidate.call(dump_edited, job, None, unedited)
        (before,) = workers.reference.call(judge_dumps, job, unedited)
        others = {tap.tap for tap in before if tap.state in FAULTY} - set(task.taps)
        return Judgement(own, keys, [tap for tap in moved[0] if tap.tap not in others])
    return Judgement(own, keys, moved[0])


def dump_references(
    job: Job, mend: Mend, task: EditTask, folder: Path
) -> tuple[list[Setting], list[str]]:
    probes = job.probes
    shown = next(own for own in probes if own.name == task.probe)
    longest = max(probes, key=lambda own: len(own.ids))
    fresh = list(map(_shuffled, [shown] if shown is longest else [shown, longest]))
    own = Setting(folder / "own", None, fresh)
    _dump_reference(job, own)
    # The reference's own numbers count, so that nothing new passes by making up for them.
    numbers = [*mend.numbers, *(task.clues.right if mend.new else ())]
    read = mend.model_copy(update={"numbers": numbers})
    config, keys = moved_config(job.plan.reference.model, read, len(shown.ids), folder / "tried")
    if keys:
        try:
            _dump_reference(job, moved := Setting(folder / "moved", config, fresh[:1]))
            return [own, moved], keys
        except Exception:  # a model may raise anything at a value that it cannot take
            raise_if_out_of_memory()
            _log.exception("The reference does not take other values for %s", keys)
    return [own], []


def dump_edited(job: Job, edit: TextEdit | None, settings: list[Setting]) -> None:
    from maxparity.candidate.traced.editing import Editor
    from maxparity.candidate.traced.runner import TracedModel, load_traced
    from maxparity.diagnose.edits.at_a_tap import stepping_error
    from maxparity.diagnose.edits.trials import Trials

    candidate, editor = job.plan.candidate, Editor(job.plan.candidate.port)

    def trials(setting: Setting) -> Trials:
        own = candidate.model_copy(update={"model": setting.model(candidate.model, "candidate")})
        load = partial(load_traced, own, DUMPED, setting.folder / "float32", is_verified=True)
        return Trials(load, editor, job.scratch)

    def stepping(model: TracedModel) -> float:
        return stepping_error(model, settings[0].probes[0].ids) if job.generates else 0

    def dump(setting: Setting, model: TracedModel) -> float:
        def values(folder: Path) -> None:
            dump_values(model, setting.probes, folder)

        values(setting.dumps[1])
        model.finish_dump(setting.dumps[1], values)
        return 0

    before = trials(settings[0]).unedited(stepping)
    after = trials(settings[0]).run(edit, stepping)
    if math.isnan(before) or after <= max(STEPPING_NOISE, STEPPING_GROWTH * before):
        for setting in settings:
            trials(setting).run(edit, partial(dump, setting))


def judge_dumps(job: Job, settings: list[Setting]) -> list[list[Local]]:
    from maxparity.reference.replay.evaluations import Evaluations
    from maxparity.store.layout import GRAPH

    def judged(setting: Setting) -> list[Local]:
        if not (setting.dumps[1] / GRAPH).exists():
            return []
        plan, model = job.plan, _reference(job, setting)
        arithmetic = plan.candidate.arithmetic
        found = Evaluations(model, setting.dumps, setting.probes, arithmetic, plan.alignment)
        return [own.local for own in found.judge()]

    return list(map(judged, settings))


def _shuffled(probe: Probe) -> Probe:
    """Each token gets another position and other tokens before it."""
    *ids, last = np.random.default_rng(0).permutation(probe.ids).tolist()
    prompt = Prompt(name=f"{probe.name}, shuffled")
    return Probe(
        prompt=prompt, prompt_ids=ids, continuation=[last], stopped=False, reply="", pieces=[]
    )


def _reference(job: Job, setting: Setting) -> Any:
    from maxparity.reference.runner import ReferenceModel

    reference = job.plan.reference
    model = setting.model(reference.model, "reference")
    return ReferenceModel(reference.model_copy(update={"model": model}))


def _dump_reference(job: Job, setting: Setting) -> None:
    from maxparity.reference.dumping import dump_reference

    candidate, folder = job.plan.candidate, setting.dumps[0]
    folder.mkdir(parents=True)
    model = _reference(job, setting)
    dump_reference(model, setting.probes, candidate.arithmetic, folder, candidate.needs_exact)
