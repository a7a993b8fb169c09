"""The report of two folders that `maxparity compare` compared."""

from pathlib import Path

from maxparity.compare.judge.standalone import FolderComparison
from maxparity.records.evidence.checks import CheckFault
from maxparity.records.evidence.coverage import Reported
from maxparity.records.evidence.hypothesis import Hypothesis
from maxparity.records.sites import module_of
from maxparity.records.verdict import NotChecked, Verdict, VerdictName
from maxparity.report.pages.render import Brief
from maxparity.report.tap_table import PLAIN_HEADINGS, plain_cells
from maxparity.report.words.findings import findings_of
from maxparity.report.words.registry import counted
from maxparity.store import bundle, layout, outputs
from maxparity.store.dumps.folders import EMBEDDED, LAST_LOGITS, NORMED
from maxparity.store.files import write_atomically
from maxparity.verdict.table import first_difference

_SITES = {EMBEDDED: "embed_tokens", NORMED: "norm", LAST_LOGITS: "lm_head"}


def write_folder_report(result: FolderComparison, out: Path) -> None:
    verdict = _decide(result)
    rows = list(map(plain_cells, result.taps))
    html, markdown = Brief(
        verdict.summary,
        f"The verdict is {verdict.verdict}.",
        verdict.findings,
        PLAIN_HEADINGS,
        rows,
    ).render()
    reports = {
        layout.REPORT_HTML: html,
        layout.REPORT_MD: markdown,
        layout.VERDICT: verdict.model_dump_json(indent=2).encode() + b"\n",
    }
    outputs.require_free(out, layout.OUTPUTS)
    outputs.withdraw(out)
    out.mkdir(parents=True, exist_ok=True)
    for name, data in {layout.AUDIT: bundle.pack(reports, []), **reports}.items():
        write_atomically(out / name, data)


def _decide(result: FolderComparison) -> Verdict:
    name: VerdictName = "inconclusive"
    found = []
    summary = (
        f"The dumps agree within the tolerance for {result.precision}; nothing else was checked."
    )
    if result.false_cliffs:
        name, summary = "comparator_broken", "The folders were not dumped alike."
        cliffs = [CheckFault.FALSE_CLIFF.of(text=text) for text in result.false_cliffs]
        found = [Hypothesis(claim=Reported(cause="false_cliff", what=own)) for own in cliffs]
    elif tap := result.first_difference:
        site = module_of(tap) or _SITES.get(tap, tap.replace("layer_", "layers."))
        name, summary = "graph", f"The dumps first differ at {site}."
        found = [first_difference(site, result.taps)]
    elif result.problems:
        summary = f"One side lacks {counted(len(result.problems), 'tensor')}, or has other shapes."
    gap = NotChecked(check="replay, decoding and max serve", reason="They need the model.")
    return Verdict(verdict=name, summary=summary, findings=findings_of(found), not_checked=[gap])
