"""The words for an edit with which the port was built again."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.edits import EditMends, NoEditFound, NoPatch, ProvedEdit
from maxparity.records.evidence.hypothesis import Basis
from maxparity.report.words.operations import named
from maxparity.report.words.registry import Words, counted, describe

LONGEST = 100  # characters of an expression
_NO_PATCH = {
    NoPatch.NOT_THE_PORTS: "That line lies outside the port's folder, so there is no patch. "
    "Override its function in the port, with that change.",
    NoPatch.ONE_BRANCH: "So that condition is wrong for this model and these settings, or the "
    "fault lies in the branch that it takes. There is no patch, since nothing here tests its other "
    "outcome.",
    NoPatch.FALLBACK: "The config lacks that key. So its default is wrong, or a line that should "
    "follow another key reads this one. There is no patch, since nothing here tells the two apart.",
    NoPatch.LOOSE_VALUE: "Other values there pass the probes too, so there is no patch. Take the "
    "reference's value, or remove the step if the reference has none.",
    NoPatch.SAME_VALUE: "Other settings have that value too in this config, so there is no patch. "
    "Read the one that the reference reads.",
    NoPatch.BY_CHANCE: "That setting could not be tested with another value, and the reference's "
    "module does not read it. It may agree by chance, so there is no patch.",
    NoPatch.STATED: "The config states that value, and that line cannot read the config, so "
    "there is no patch. Hand the value down from the config.",
    NoPatch.KEY_MOVED: "There is no patch, since the port then differs again if {keys} has another "
    "value. So that line must follow the config, or another line does not.",
    NoPatch.SOME_SITES: "There is no patch, since other sites with the same fault still differ.",
}


@describe.register
def _mends(_: EditMends, conclusion: Conclusion, subject: str) -> Words:
    line = next(line for line in conclusion.lines if line.basis == Basis.DECIDES)
    (edit,) = (seen for seen in line.observations if isinstance(seen, ProvedEdit))
    return Words(detail=_agrees(edit))


@describe.register
def _edit(edit: ProvedEdit, conclusion: Conclusion, subject: str) -> Words:
    keys = " or ".join(edit.keys)
    evidence = [] if isinstance(conclusion.claim, EditMends) else [_agrees(edit)]
    if edit.keys and edit.no_patch != NoPatch.KEY_MOVED:
        evidence.append(f"It does so too with another value for {' and '.join(edit.keys)}.")
    evidence += [f"An edit at {named(rival)}, passes the same probes." for rival in edit.rivals]
    fix = "Apply this patch."
    if edit.no_patch:
        fix = f"It agrees {_change(edit)}. {_NO_PATCH[edit.no_patch].format(keys=keys)}"
    return Words(fix=fix, evidence=evidence, fields={"patch": edit.patch})


@describe.register
def _none(seen: NoEditFound, conclusion: Conclusion, subject: str) -> str:
    if not seen.trials:
        return "No edit was tried, as the port could not be built again with the same fault."
    tried = f"None of {counted(seen.trials, 'small edit')} that were built and tried mends it."
    return tried if seen.is_exhausted else f"{tried} A higher search_seconds tries more."


def _agrees(edit: ProvedEdit) -> str:
    return f"Built again {_change(edit)}, MAX agrees with the reference on fresh probes."


def _change(edit: ProvedEdit) -> str:
    old, new = _quoted(edit.old), _quoted(edit.new)
    if not edit.new:
        return f"without {old}"
    return f"with {new} in place of {old}" if edit.old else f"with {new} added"


def _quoted(code: str) -> str:
    line = " ".join(code.split())
    return f"`{line if len(line) <= LONGEST else line[:LONGEST] + ' ...'}`"
