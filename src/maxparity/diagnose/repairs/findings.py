"""Gives a finding the line at which one small change mends its site."""

from maxparity.diagnose.gaps import UNUSED
from maxparity.diagnose.op_diff.findings import CAUSE
from maxparity.records.repairs import PLAIN, Repair, Repairs
from maxparity.records.sites import module_of, overlap
from maxparity.records.verdict import Finding, Source

MOST_OTHERS = 3


def with_repairs(
    whole: Finding, findings: list[Finding], repairs: Repairs, table: Source | None = None
) -> list[Finding]:
    """`findings` are what the search for an operation has made of the `whole` one.

    At `table`, the site's frequencies first differ from the reference's.
    """
    if not repairs.found:
        return [_as_spoilt(whole, f, repairs) if f.cause == "non_finite" else f for f in findings]
    parted = {_line(finding.source) for finding in findings if finding.cause == CAUSE}
    parted |= {_line(table), _line(repairs.not_finite)}
    named = {_line(finding.source) for finding in findings if finding.status == "confirmed"}

    def rank(repair: Repair) -> tuple[int, bool, float, bool]:
        """A plain change comes first where the values are also seen to part."""
        is_backed = repair.oddness <= PLAIN and _line(repair.source) in parted
        return -len(repair.taps), not is_backed, repair.oddness, _line(repair.source) not in named

    ranked = sorted(repairs.found, key=rank)
    by_line: dict[object, Repair] = {}
    for repair in ranked:
        by_line.setdefault(_line(repair.source), repair)
    best, *others = by_line.values()
    is_plain = best.oddness <= PLAIN
    # An odd number can make up for a scale that is missing elsewhere.
    if not is_plain and any(f.status == "confirmed" and not f.fitted for f in findings):
        return findings
    is_everywhere = len(best.taps) == len(repairs.task.limits)
    is_sure = is_everywhere and repairs.is_complete and _has_no_rival(best, others)
    if is_everywhere and all(f.cause in (CAUSE, "unknown", "routing") for f in findings):
        findings = [finding if _is_told(finding) else whole for finding in findings]
        return [_as_operation(findings, best, others, table, is_sure and is_plain)]
    mended = [module_of(tap) or site for tap in best.taps for site in findings[0].sites[:1]]
    return [
        _placed(finding, best, others, table)
        if len(findings) == 1 or any(overlap(a, b) for a in finding.sites for b in mended)
        else finding
        for finding in findings
    ]


def _as_spoilt(whole: Finding, finding: Finding, repairs: Repairs) -> Finding:
    """A value that nothing reads tells most if it should have gone into the cache."""
    if (first := repairs.not_finite) is None:
        return whole
    if not repairs.reads_a_buffer:
        return whole.model_copy(update={"source": first})
    told = (
        f"The op at {first.file}, line {first.line}, gets finite values and reads a buffer, "
        "such as the KV cache. It may read a part that nothing has written."
    )
    source = finding.source if UNUSED in finding.evidence else first
    return finding.model_copy(update={"source": source, "evidence": [told, *finding.evidence]})


def _is_told(finding: Finding) -> bool:
    """The lines of a long stretch say less than the module's call, unless both sides rotate."""
    return finding.status == "confirmed" or "rotates, and so does" in finding.detail


def _as_operation(
    findings: list[Finding],
    repair: Repair,
    others: list[Repair],
    table: Source | None,
    is_sure: bool,
) -> Finding:
    """One change mends every site, so they have one fault, in however many values it shows."""
    told = min(findings, key=lambda f: ("confirmed", "suspected", "unexplained").index(f.status))
    sites = sorted({site for finding in findings for site in finding.sites}, key=_in_depth)
    found = _placed(told, repair, others, table).model_copy(update={"sites": sites})
    is_proved = all(finding.status == "confirmed" for finding in findings)
    if is_proved or (told.cause == CAUSE and not is_sure):
        status = found.status if is_proved else "suspected"
        return found.model_copy(update={"status": status, "fix": _fix(repair)})
    proof = (
        "No change as simple does that on another line."
        if is_sure
        else "This is not confirmed: another change may do so too."
    )
    changes = {
        "cause": CAUSE,
        "status": "confirmed" if is_sure else "suspected",
        "detail": f"{_sentence(repair)} {proof}",
        "fix": _fix(repair),
        "evidence": [line for line in found.evidence if line != _sentence(repair)],
    }
    return found.model_copy(update=changes)


def _placed(
    finding: Finding, repair: Repair, others: list[Repair], table: Source | None
) -> Finding:
    evidence = [_sentence(repair)]
    evidence += [
        f"So it does if, at {r.source.file}, line {r.source.line}, {r.says}."
        for r in others[:MOST_OTHERS]
    ]
    if finding.cause == CAUSE and (was := finding.source):
        if is_moved := _line(was) != _line(repair.source):
            evidence.append(f"The tokens' values first differ at {was.file}, line {was.line}.")
        # The proof is about the tokens' values, so it decides no line among a table's.
        is_chosen = is_moved or _line(was) == _line(table)
        if finding.status == "confirmed" and is_chosen and not _has_no_rival(repair, others):
            doubt = " The line is not confirmed: as simple a change on another line mends it too."
            finding = finding.model_copy(
                update={"status": "suspected", "detail": finding.detail + doubt}
            )
    changes = {"source": repair.source, "evidence": [*evidence, *finding.evidence]}
    return finding.model_copy(update=changes)


def _has_no_rival(repair: Repair, others: list[Repair]) -> bool:
    return all(other.oddness > max(repair.oddness, PLAIN) for other in others)


def _sentence(repair: Repair) -> str:
    return f"MAX agrees with the reference on every probe if, on the line shown, {repair.says}."


def _fix(repair: Repair) -> str:
    return f"Change that line, or what it is given, so that {repair.says}."


def _line(source: Source | None) -> tuple[str, int] | None:
    return (source.file, source.line) if source else None


def _in_depth(site: str) -> list[str]:
    return [part.zfill(6) if part.isdigit() else part for part in site.split(".")]
