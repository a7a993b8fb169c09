"""Writes kernels.json, and what the terminal shows of it."""

from collections import Counter
from pathlib import Path
from typing import get_args

from pydantic import ConfigDict, Field

from maxparity.records.base import Record
from maxparity.records.kernels import CheckedKernel, KernelResult, KernelsResult
from maxparity.records.plan import Plan
from maxparity.records.sites import name_sites
from maxparity.records.verdict import NotChecked, Source
from maxparity.report.privacy import Scrubber
from maxparity.report.terminal import finding_lines, printable
from maxparity.report.words.findings import findings_of
from maxparity.report.words.kernels import fault_of
from maxparity.report.words.remarks import sentence
from maxparity.store import layout, outputs
from maxparity.store.files import write_atomically
from maxparity.verdict.kernels import reached_by_kernels, target_of


class OpResult(Record):
    op: str
    operands: str
    sites: list[str]
    result: KernelResult
    cases: int
    script: Path | None
    source: Source | None
    detail: str


class KernelsFile(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = Field(default=1, alias="schema")
    ops: list[OpResult]
    target: str
    not_checked: list[NotChecked]

    @property
    def passes(self) -> bool:
        return all(op.result in ("agrees", "compiles") for op in self.ops)


def write_kernels(plan: Plan, found: KernelsResult, entry: Path) -> str:
    """Return the text for the terminal."""
    result, target = Scrubber(plan).record(found), target_of(plan.candidate)
    rows = reached_by_kernels(result, plan.candidate, layout.KERNEL_SCRIPTS)
    gaps = [sentence(row.why) for row in rows if row.state == "unreached" and not row.hypotheses]
    written = KernelsFile(
        ops=[_op(own, own.result, plan) for own in result.checked if own.result],
        target=target,
        not_checked=[NotChecked(check="kernels", reason=gap) for gap in gaps],
    )
    outputs.place_scripts(entry / layout.SCRIPT, plan.out / layout.KERNEL_SCRIPTS)
    path = plan.out / layout.KERNELS
    write_atomically(path, written.model_dump_json(indent=2).encode() + b"\n")

    lines = [
        f"{op.result:8} {op.cases or '':>4} {op.op} {op.operands} at {name_sites(op.sites) or '-'}"
        for op in written.ops
    ]
    lines += [*(f"not checked: {gap}" for gap in gaps), f"written: {path}", ""]
    for finding in findings_of([hypothesis for row in rows for hypothesis in row.hypotheses]):
        lines += finding_lines(finding, finding.evidence)
    counts = Counter(op.result for op in written.ops)
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in get_args(KernelResult))
    ran = "" if result.has_run else " This host lacks it, so nothing ran."
    return printable("\n".join([*lines, f"check_kernels on the {target}: {totals}.{ran}"]))


def _op(checked: CheckedKernel, result: KernelResult, plan: Plan) -> OpResult:
    kernel, scripts = checked.kernel, plan.out / layout.KERNEL_SCRIPTS
    is_fault = result in ("differs", "refused")
    return OpResult(
        op=kernel.op,
        operands=kernel.signature,
        sites=kernel.sites,
        result=result,
        cases=checked.cases,
        script=scripts / checked.script / "one_op.py" if checked.script else None,
        source=kernel.source,
        detail=fault_of(checked, target_of(plan.candidate)) if is_fault else "",
    )
