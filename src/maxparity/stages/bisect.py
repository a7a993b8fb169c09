"""bisect: where each fault originates, and its cause."""

from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq

from maxparity.diagnose.audit import Audit
from maxparity.diagnose.diagnosis import Diagnostician
from maxparity.records.results import Comparison
from maxparity.records.settings import Setting, SettingPair, plain_settings
from maxparity.stages.compare import open_sides
from maxparity.stages.job import Job
from maxparity.store.layout import LOCAL_TOKENS, SETTINGS
from maxparity.store.slices import write_slices
from maxparity.store.tables import read_records, read_result, write_result


def run(job: Job) -> None:
    compared, dumped = job.entries["compare"], job.entries["dump_max"]
    sides, replay = open_sides(job)
    audit = Audit(replay.runner, sides)
    faults = read_result(compared, Comparison).faults
    diagnostician = Diagnostician(faults, _probes_by_tap(compared), sides, replay, audit)
    diagnosis = diagnostician.diagnose(
        "MAX" if job.plan.candidate.backend == "max" else "The candidate"
    )

    config = replay.runner.model.config.get_text_config().to_dict()
    ours = {setting.name: setting.value for setting in plain_settings(config)}
    settings = [
        SettingPair(name=theirs.name, candidate=theirs.value, reference=ours.get(theirs.name, ""))
        for theirs in read_records(dumped / SETTINGS, Setting)
    ]
    write_slices(job.folder, diagnostician.figures.slices)
    write_result(job.folder, diagnosis.model_copy(update={"settings": settings}))


def _probes_by_tap(compared: Path) -> dict[str, set[str]]:
    table = pq.read_table(compared / LOCAL_TOKENS, columns=["tap", "probe"])
    probes = defaultdict(set)
    for row in table.group_by(["tap", "probe"]).aggregate([]).to_pylist():
        probes[row["tap"]].add(row["probe"])
    return probes
