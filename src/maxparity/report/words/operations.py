"""The words for evidence about single operations and lines."""

from collections.abc import Iterator, Sequence

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.hypothesis import Basis, Line
from maxparity.records.evidence.operations import (
    OPERATION,
    Action,
    ChangeMends,
    Edit,
    EditKind,
    LineNote,
    Listed,
    Listing,
    MissingBetween,
    OnTheLine,
    Operand,
    OperationsDiffer,
    SpanActions,
)
from maxparity.records.verdict import Computation, Computations, ComputationStep, Frame
from maxparity.report.words.registry import Words, describe, in_a_clause

MOST_ACTIONS, MOST_SPANS, MOST_OTHER_LINES = 4, 3, 3
_VERBS = {
    "matmul": "multiplies matrices",
    "convolve": "convolves",
    "mul": "multiplies by",
    "div": "divides by",
    "add": "adds",
    "sub": "subtracts",
    "rsub": "subtracts from",
    "pow": "raises to the power",
    "clamp": "clamps to",
    "neg": "negates",
    "sum": "sums",
    "mean": "takes the mean",
    "max": "takes the maximum",
    "topk": "takes the top",
    "softmax": "takes a softmax",
    "cumsum": "takes a running sum",
    "rsqrt": "takes an inverse square root",
    "sqrt": "takes a square root",
    "mask": "masks",
    "normalise": "normalises",
    "rotate": "rotates",
    "round": "rounds",
    "move": "picks or reorders values",
}
_OPERANDS = {
    Operand.NONE: "",
    Operand.TABLE: "a weight or a table",
    Operand.VALUE: "another of its values",
    Operand.OTHER_ORDER: "in another way",
}
_WHAT_DIFFERS = {"mask": "Their masks differ", "rotate": "Their angles or their pairs differ"}
_EDITS = {
    EditKind.KIND: "{new} takes the place of {of}",
    EditKind.VALUE: "{of} is {new} and not {old}",
    EditKind.OPERANDS: "two operands of {of} change places",
    EditKind.DROP: "{of} is left out",
    EditKind.AXES: "the axes {old} of the result of {of} come in the order {new}",
}
_NOTES = {
    LineNote.UNUSED: "Nothing reads the value that the line shown computes.",
    LineNote.NO_WEIGHT: "No weight is used there.",
    LineNote.OTHER_FREQUENCIES: "The frequencies first differ from the reference's on this line.",
}


@describe.register
def _operations(claim: OperationsDiffer, conclusion: Conclusion, subject: str) -> Words:
    sentences = list(dict.fromkeys(_span(span, subject) for span in claim.spans[:MOST_SPANS]))
    for stated in claim.config_numbers:
        keys = " and of ".join(stated.keys)
        sentences.append(f"{stated.number:g} is the value of {keys} in the config.")
    if any(stated.is_unread for stated in claim.config_numbers):
        sentences.append(
            "The port does not read it: neither its files nor MAX's own config name it."
        )
    if not conclusion.doubts:
        sentences.append(
            f"The sides agree up to there on every probe, and with {in_a_clause(subject)}'s value "
            "put in there, the rest of the reference's module agrees too."
        )
    sides = Computations(
        candidate=_computation(claim.candidate), reference=_computation(claim.reference)
    )
    return Words(
        detail=" ".join(sentences),
        fix="Compare the two lines, and make the port compute what the reference does.",
        evidence=[
            f"The reference's line {source.line} is concerned too: {source.text}"
            for source in claim.reference_lines[1:]
        ],
        fields={"computations": sides},
    )


@describe.register
def _mends(_: ChangeMends, conclusion: Conclusion, subject: str) -> Words:
    mending = next(line for line in conclusion.lines if line.basis == Basis.MENDS)
    alone = "" if conclusion.doubts else " No change as simple does that on another line."
    return Words(detail=_agrees_if(_edit_at(mending)) + alone)


@describe.register
def _edit(edit: Edit, conclusion: Conclusion, subject: str) -> Words:
    evidence = [] if isinstance(conclusion.claim, ChangeMends) else [_agrees_if(edit)]
    fix = f"Change that line, or what it is given, so that {_clause(edit)}."
    return Words(
        fix=fix if conclusion.claim.cause == OPERATION else "",
        evidence=[*evidence, *_other_lines(conclusion)],
    )


@describe.register
def _gap(gap: MissingBetween, conclusion: Conclusion, subject: str) -> str:
    if not (gap.after and gap.before):
        return "What is missing belongs after the line shown."
    if gap.after == gap.before:
        return "The reference does that in the midst of what the line shown computes."
    return f"What is missing belongs between {named(gap.after)}, and {named(gap.before)}."


@describe.register
def _note(seen: OnTheLine, conclusion: Conclusion, subject: str) -> Words:
    others = _other_lines(conclusion) if seen.note == LineNote.OTHER_FREQUENCIES else []
    return Words(evidence=[_NOTES[seen.note], *others])


def named(frame: Frame) -> str:
    return f"{frame.file}, line {frame.line}"


def _other_lines(conclusion: Conclusion) -> Iterator[str]:
    shown = conclusion.lines[0]
    others = [line for line in conclusion.lines if line.place != shown.place]
    mending = [line for line in others if line.basis == Basis.MENDS]
    firsts = [a for at, a in enumerate(mending) if all(a.place != b.place for b in mending[:at])]
    for line in firsts[:MOST_OTHER_LINES]:
        yield f"So it does if, at {named(line.source)}, {_clause(_edit_at(line))}."
    for line in [line for line in others if line.basis == Basis.DIVERGES][:1]:
        yield f"The tokens' values first differ at {named(line.source)}."


def _edit_at(line: Line) -> Edit:
    return next(seen for seen in line.observations if isinstance(seen, Edit))


def _agrees_if(edit: Edit) -> str:
    return f"MAX agrees with the reference on every probe if, on the line shown, {_clause(edit)}."


def _clause(edit: Edit) -> str:
    old, new = (f"{x:.7g}" if isinstance(x, float) else x for x in (edit.old, edit.new))
    return _EDITS[edit.kind].format(of=edit.of or "the constant", old=old, new=new)


def _span(span: SpanActions, subject: str) -> str:
    own, other = _in_turn(span.candidate), _in_turn(span.reference)
    if not span.candidate:
        return f"The reference {other}; {in_a_clause(subject)} does not."
    if not span.reference:
        return f"{subject} {own}; the reference does not."
    if span.candidate != span.reference:
        return f"{subject} {own}; the reference {other}."
    if span.has_other_operand:
        return f"{subject} {own}, as the reference does, but takes another of its values there."
    usual = "A weight or a table differs, or the values are paired otherwise"
    return (
        f"{subject} {own}, and so does the reference, from the same values to another result. "
        f"{_WHAT_DIFFERS.get(span.candidate[0].verb, usual)}."
    )


def _in_turn(actions: Sequence[Action]) -> str:
    if len(actions) <= MOST_ACTIONS + 1:
        return ", then ".join(map(_action, actions))
    more = len(actions) - MOST_ACTIONS
    return f"{_in_turn(actions[:MOST_ACTIONS])}, then goes on for {more} more steps"


def _action(action: Action) -> str:
    numbers = " and ".join(map(str, action.numbers))
    if action.verb not in _VERBS:
        return f"applies {action.verb} with {numbers}" if numbers else f"applies {action.verb}"
    if action.verb in ("topk", "pow"):
        numbers = numbers.removesuffix(".0")
    return f"{_VERBS[action.verb]} {numbers or _OPERANDS[action.operand]}".strip()


def _computation(listing: Listing) -> Computation:
    parts = (listing.before, listing.span, listing.after)
    before, parting, after = (list(map(_step, part)) for part in parts)
    return Computation(before=before, parting=parting, after=after)


def _step(listed: Listed) -> ComputationStep:
    where = listed.at.model_dump() if listed.at else {}
    return ComputationStep(action=_action(listed.action), differs=listed.differs, **where)
