"""What to run after reading a report."""

from typing import Any

from maxparity.records.plan import Plan
from maxparity.records.verdict import Finding, Verdict
from maxparity.report.command import Command, join, rerun_command
from maxparity.report.privacy import Scrubber
from maxparity.store.layout import AUDIT, FIX_PATCH, SCRIPT
from maxparity.verdict.run_results import RunResults

_AFTER_PATCHING = (
    f"The run's folder has the patches in {FIX_PATCH}. Apply that inside the port's folder with "
    "patch -p1, and then run this. It computes only what is stale."
)


def for_finding(finding: Finding, run: RunResults, scrub: Scrubber | None) -> Command | None:
    out = run.plan.out
    is_isolated = run.isolated and not finding.cause.startswith("kernel_")
    if finding.owner == "max" and not finding.condition and is_isolated:
        script = join(["python", out / SCRIPT / "one_op.py"], scrub)
        return Command("This shows the fault with MAX alone.", script)
    if finding.owner == "max":
        bundle = join(["maxparity", "verify", out / AUDIT], scrub)
        return Command("This checks the bundle that you send.", bundle)
    is_replayable = finding.sites and not finding.condition and run.diagnosis
    if is_replayable and finding.status == "unexplained":
        words = ["maxparity", "try", "--patch", "guess.py", "--site", finding.sites[0]]
        return Command(
            "This starts guess.py, if there is none, and tests it. Edit that file and repeat the "
            "command until the reference reproduces the candidate.",
            join([*words, "--out", out], scrub),
        )
    return None


def for_run(plan: Plan, verdict: Verdict, scrub: Scrubber) -> Command | None:
    whole: dict[str, Any] = {"compile": "auto", "miniature": False, "layers": None}
    if any(finding.patch for finding in verdict.findings):
        purpose, whole = _AFTER_PATCHING, {}
    elif any(finding.owner != "max" for finding in verdict.findings):
        purpose, whole = "After the change, run this. It computes only what is stale.", {}
    elif not verdict.has_right_graph:
        return None
    elif plan.candidate.model.part:
        purpose = "To check the whole model, run this on a machine that it fits."
    elif plan.candidate.is_pretend:
        purpose = "To certify the port with one compile, run this where those GPUs are."
    elif plan.compile == "never":
        purpose = "To certify the port with one compile, run this."
    else:
        return None
    return Command(purpose, rerun_command(plan, whole, scrub))
