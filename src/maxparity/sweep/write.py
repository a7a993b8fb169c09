"""Writes config_sweep.json, and what the terminal shows of it."""

from collections import Counter
from typing import get_args

from maxparity.errors import InputError
from maxparity.pipeline.route import Route
from maxparity.records.plan import Finished
from maxparity.records.results import Health, Validation
from maxparity.records.sites import name_sites
from maxparity.report.terminal import printable
from maxparity.store import layout
from maxparity.store.files import write_atomically
from maxparity.store.usage import reserve
from maxparity.sweep.records import KeyResult, Sweep


def write_sweep(route: Route) -> tuple[Sweep, str]:
    plan = route.submitted
    if not route.runs("config_sweep"):
        raise InputError(f"config_sweep: no key can be judged. {_obstacle(route)}")
    sweep, path = route.result("config_sweep", Sweep), plan.out / layout.CONFIG_SWEEP
    reserve(Finished(plan=route.plan, keys={name: route.key(name) for name in route.stages()}))
    plan.out.mkdir(parents=True, exist_ok=True)
    write_atomically(path, sweep.model_dump_json(indent=2).encode() + b"\n")
    lines = []
    for result in ("no_effect", "followed"):
        if keys := [key.key for key in sweep.keys if key.result == result]:
            lines.append(f"{result}: {', '.join(keys)}")
    lines += [f"not checked: {gap.check}. {gap.reason}" for gap in sweep.not_checked]
    lines += [*(f"note: {note}" for note in sweep.notes), f"written: {path}", ""]
    for result in ("refused", "wrong", "ignored"):
        for key in (key for key in sweep.keys if key.result == result):
            where = f" at {name_sites(key.sites)}" if key.sites else ""
            lines += [f"{key.key}: {result}{where}, from {key.change}", f"  {key.detail}", ""]
    counts = Counter(key.result for key in sweep.keys)
    totals = [f"{counts[result]} {result}" for result in get_args(KeyResult)]
    lines.append(f"config_sweep: {', '.join(totals)}, {len(sweep.not_checked)} not checked.")
    return sweep, printable("\n".join(lines))


def _obstacle(route: Route) -> str:
    if reason := route.plan.untraced:
        return reason
    if scheme := route.plan.candidate.unemulated:
        return f"No noise floor can be measured for {scheme}. Set encoding=bfloat16."
    problems = route.result("check_reference", Health).problems
    checks = route.result("validate_comparator", Validation).checks
    problems = problems or [f"On the control, {c.name}: {c.detail}" for c in checks if not c.passed]
    return f"{' '.join(problems)} A run with miniature=true reports on that."
