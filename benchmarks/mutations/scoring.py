"""Judges an edit's port, and scores the verdict against what was edited."""

import ast
import re
import shutil
import subprocess
import time
import traceback

from benchmarks.mutations.family import differs
from benchmarks.mutations.moved import moved
from benchmarks.mutations.mutant import Kind
from benchmarks.running import AllHere, run_plan
from maxparity.errors import MaxparityError
from maxparity.pipeline.report import write_reports
from maxparity.records.base import Record
from maxparity.records.sites import overlap
from maxparity.records.taps import LOGITS
from maxparity.records.verdict import Verdict
from maxparity.store.layout import FIX_PATCH

EQUIVALENT = 1e-4  # the relative error of every token's logits


class Judged(Record):
    verdict: Verdict | None = None
    failure: str = ""  # why there is none
    flaw: str = ""  # why its patch is wrong
    seconds: float = 0


def judge(family, port, unedited, swapped=None):
    """The two ports have one name, in different folders."""
    family.validate(unedited, swapped)
    start = time.monotonic()
    try:
        with family.planned(port, swapped) as plan:
            verdict = write_reports(run_plan(plan, pool=AllHere()))[0]
    except MaxparityError as error:
        return Judged(failure=f"refused: {error}", seconds=time.monotonic() - start)
    except Exception:  # a fault of ours must not end the benchmark
        return Judged(failure=traceback.format_exc(), seconds=time.monotonic() - start)
    seconds = time.monotonic() - start
    has_patch = any(finding.patch for finding in verdict.findings)
    flaw = flaw_of(plan.out / FIX_PATCH, family, port, unedited, swapped) if has_patch else ""
    return Judged(verdict=verdict, flaw=flaw, seconds=seconds)


def flaw_of(patch, family, port, unedited, swapped=None):
    """Say why the file `patch` does not make the port equivalent to the unedited one, if so."""
    patched = family.home / "patched" / port.name
    shutil.rmtree(patched, ignore_errors=True)
    shutil.copytree(port, patched)
    command = ["patch", "-p1", "--force", "--fuzz=0", f"--input={patch}"]
    if subprocess.run(command, cwd=patched, capture_output=True).returncode:
        return "it does not apply"
    if _trees(patched) == _trees(unedited):
        return ""
    for own, where in (family, "as it is"), (moved(family), "under another seed and config"):
        right = own.passes_of(unedited, swapped)
        try:
            found = own.passes_of(patched, swapped)
        except Exception:
            return f"the port fails {where}"
        pairs = zip(found, right, strict=True)
        if any(differs(one[LOGITS], other[LOGITS], EQUIVALENT) for one, other in pairs):
            return f"the logits differ {where}"
    return ""


def _trees(port):
    files = port.rglob("*.py")
    return {file.relative_to(port): ast.dump(ast.parse(file.read_bytes())) for file in files}


def score(edit, findings, flaw=""):
    """`flaw` is that of the findings' patches together."""
    mutant = edit.mutant
    edited_file = f"{mutant.name}/{mutant.file_in_port}"

    def has_site(finding):
        named = finding.sites
        return bool(named) and all(any(overlap(own, site) for site in edit.sites) for own in named)

    def is_deciding(frame):
        return frame is not None and frame.file == edited_file and frame.line in mutant.deciding

    def leads_to_the_edit(finding):
        sources = filter(None, [finding.source, finding.used_at])
        frames = [frame for source in sources for frame in (source, *source.stack)]
        return any(map(is_deciding, frames)) or surrounds(finding) or bool(finding.patch)

    def surrounds(finding):
        """A finding says between which two lines something is missing."""
        told = next((line for line in finding.evidence if "belongs between" in line), "")
        ends = [(file, int(line)) for file, line in re.findall(r"(\S+), line (\d+)", told)]
        sides = [
            (line >= mutant.line) == is_later
            for is_later, (file, line) in enumerate(ends)
            if file.endswith(edited_file) and mutant.function[0] <= line <= mutant.function[1]
        ]
        return mutant.kind == Kind.DROPPED and bool(sides) and all(sides)

    def is_wrong(finding):
        is_about_an_op = edit.is_on_a_stack and finding.cause == "operation"
        if not has_site(finding) or (finding.patch and flaw):
            return True
        return is_about_an_op and not leads_to_the_edit(finding)

    named = [site for finding in findings for site in finding.sites]
    has_first = not edit.first_site or any(overlap(site, edit.first_site) for site in named)
    confirmed = [finding for finding in findings if finding.status == "confirmed"]
    has_patch = any(finding.patch for finding in findings)
    return {
        "right site": bool(findings) and all(map(has_site, findings)) and has_first,
        "deciding line": any(is_deciding(finding.source) for finding in findings),
        "another line": any(f.source and not is_deciding(f.source) for f in findings),
        "patch": has_patch,
        "right patch": has_patch and not flaw,
        "wrong patch": has_patch and bool(flaw),
        "confirmed": bool(confirmed),
        "wrong confirmed": any(map(is_wrong, confirmed)),
    }
