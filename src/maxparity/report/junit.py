"""JUnit XML, which CI services show as a list of tests."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from maxparity.records.verdict import Verdict
from maxparity.report.terminal import finding_lines

Problem = Literal["failure", "error", "skipped"]
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Test:
    name: str
    problem: Problem | None
    message: str
    text: str = ""


def junit(tests: Sequence[Test]) -> bytes:
    counts = Counter(test.problem for test in tests)
    totals = {
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    root = ElementTree.Element("testsuites", name="maxparity")
    suite = ElementTree.SubElement(root, "testsuite", name="maxparity", tests=str(len(tests)))
    suite.attrib |= {name: str(count) for name, count in totals.items()}
    for test in tests:
        case = ElementTree.SubElement(suite, "testcase", classname="maxparity", name=test.name)
        if test.problem:
            ElementTree.SubElement(case, test.problem, message=test.message).text = test.text
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_XML.sub("?", text)}\n'.encode()


def checks_as_tests(verdict: Verdict) -> list[Test]:
    """Five skips would look like a pass, so a run that judged nothing has an error as well."""
    reasons = {gap.check: gap.reason for gap in verdict.not_checked}
    tests = [
        Test(name, "failure", verdict.summary, findings_text(verdict))
        if state == "failed"
        else Test(name, "skipped" if state == "skipped" else None, reasons.get(name, ""))
        for name, state in verdict.checked.items()
    ]
    tests += [Test(f"coverage of {row.aspect}", "error", row.detail) for row in verdict.blocking]
    if "failed" not in verdict.checked.values() and (problem := problem_of(verdict)):
        tests.append(Test("verdict", problem, verdict.summary, findings_text(verdict)))
    return tests


def problem_of(verdict: Verdict) -> Problem | None:
    """An inconclusive run is a skip only if a compile, or the whole model, is all that it lacks."""
    match verdict.verdict:
        case "parity":
            return None
        case "inconclusive" if verdict.gates["check_graph"] and not verdict.blocking:
            return "skipped"
        case "inconclusive" | "reference_broken" | "comparator_broken":
            return "error"
    return "failure"


def findings_text(verdict: Verdict) -> str:
    return "\n".join(line for f in verdict.findings for line in finding_lines(f, f.evidence))
