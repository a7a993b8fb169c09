"""The findings' patches, as fix.patch holds them and as they are shown.

fix.patch is the user's own code, and is never scrubbed. A patch that is shown is either the very
edit that was proved or absent: with a secret replaced in it, it would be another edit.
"""

from pathlib import Path

from maxparity.plan.port import checked_files
from maxparity.records.plan import Port
from maxparity.records.verdict import Finding, Verdict
from maxparity.report.privacy import Scrubber
from maxparity.store import outputs
from maxparity.store.diffs import apply_together, diff_as_bytes, without_context
from maxparity.store.files import write_atomically
from maxparity.store.layout import FIX_PATCH

_HEADING = b"# maxparity: apply this inside the port's folder, with `patch -p1` or `git apply`.\n"
_WITHHELD = f"Apply {FIX_PATCH}. This patch is not shown, as it holds a secret or a local path."
_LEFT_OUT = f"{FIX_PATCH} leaves it out, as it conflicts with another finding's."


def combine_patches(verdict: Verdict, port: Port | None) -> tuple[Verdict, bytes]:
    """Return the verdict, in which a patch that is left out says so, and the diff of the rest."""
    patches = [finding.patch for finding in verdict.findings if finding.patch]
    if not (port and patches):
        return verdict, b""
    files = checked_files(port)
    patched, applied = apply_together(files, patches)
    findings = [
        finding.model_copy(update={"fix": f"{finding.fix} {_LEFT_OUT}"})
        if finding.patch and finding.patch not in applied
        else finding
        for finding in verdict.findings
    ]
    return verdict.model_copy(update={"findings": findings}), diff_as_bytes(files, patched)


def write_patch(out: Path, diff: bytes) -> None:
    """With no diff, an earlier run's file is removed."""
    if diff:
        write_atomically(out / FIX_PATCH, _HEADING + diff)
    else:
        outputs.remove(out, FIX_PATCH)


def scrub_verdict(verdict: Verdict, scrub: Scrubber) -> Verdict:
    findings = [_scrub_finding(finding, scrub) for finding in verdict.findings]
    return scrub.record(verdict).model_copy(update={"findings": findings})


def _scrub_finding(finding: Finding, scrub: Scrubber) -> Finding:
    shown = scrub.record(finding)
    if not finding.patch or shown.patch == finding.patch:
        return shown
    bare = without_context(finding.patch)
    changes = {"patch": bare} if scrub(bare) == bare else {"patch": None, "fix": _WITHHELD}
    return shown.model_copy(update=changes)


def patch_lines(patch: str) -> list[str]:
    """Return its lines for reading, without their endings."""
    return [line.rstrip("\r\t") for line in patch.removesuffix("\n").split("\n")]
