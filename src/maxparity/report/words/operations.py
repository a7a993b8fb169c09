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
from maxparity.report.words.catalogue import with_code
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
    LineNote.STUB: "The block of the line shown runs, and does nothing.",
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
        fix=with_code(_advice(claim, conclusion), conclusion),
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
    is_told = conclusion.claim.cause == OPERATION and not _diff_says_more(conclusion)
    return Words(
        fix=with_code(_edit_advice(edit, conclusion), conclusion) if is_told else "",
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


def _advice(claim: OperationsDiffer, conclusion: Conclusion) -> str:
    if conclusion.doubts:  # then no one step is proved to be the difference
        return "Compare the port with the reference, from the lines shown on."
    return " ".join(dict.fromkeys(map(_correction, claim.spans[:MOST_SPANS])))


def _correction(span: SpanActions) -> str:
    own, other = _in_turn(span.candidate), _in_turn(span.reference)
    if not span.reference:
        moved = ", or move it to where the reference has it" if span.is_done_elsewhere else ""
        return f"Remove the step that {own} there{moved}."
    if span.has_same_steps and span.takes_a_table:
        return (
            f"Keep the step that {other}. Correct the table that it takes, which other lines "
            "compute, or which of its values go together."
        )
    if span.has_same_steps:
        return (
            f"Keep the step that {other}, and correct what it is given or the axes that it works "
            "along. Those may be decided on another line."
        )
    if span.candidate:
        return f"Where the port {own}, do as the reference does: it {other}."
    if span.is_done_elsewhere:
        return (
            f"The reference {other} there. If the port's own such step is meant for that, correct "
            "its place or what it is given. Otherwise add one."
        )
    return f"Add the step that {other} there."


def _diff_says_more(conclusion: Conclusion) -> bool:
    """It has the reference's own steps and numbers, where an edit only passes the probes."""
    claim, shown = conclusion.claim, conclusion.lines[0].place
    if not isinstance(claim, OperationsDiffer) or conclusion.doubts:
        return False
    is_here = any(own.basis == Basis.DIVERGES and own.place == shown for own in conclusion.lines)
    return is_here and not any(span.has_same_steps for span in claim.spans)


def _edit_advice(edit: Edit, conclusion: Conclusion) -> str:
    if conclusion.doubts:  # a change can pass by making up for a fault elsewhere
        return "No one change is proved to be right. Compare the lines named with the reference."
    if edit.is_fitted:
        return (
            f"On that line {edit.of or 'the constant'} is {_written(edit.old)}, which is wrong. "
            "Work out its value as the reference does: one that fits the probes may fail elsewhere."
        )
    advice = f"Change that line, or what it is given, so that {_clause(edit)}."
    if isinstance(edit.new, float) and not edit.new:
        return f"{advice} A tiny value would pass too, so keep any epsilon that the reference has."
    return advice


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
    old, new = _written(edit.old), _written(edit.new)
    clause = _EDITS[edit.kind].format(of=edit.of or "the constant", old=old, new=new)
    return f"{clause} (a value that only fits the probes)" if edit.is_fitted else clause


def _written(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _span(span: SpanActions, subject: str) -> str:
    own, other = _in_turn(span.candidate), _in_turn(span.reference)
    denial = "does not"
    if span.is_done_elsewhere:
        some = "some of that" if len(span.reference + span.candidate) > 1 else "that"
        denial = f"does {some} too, but not there or not to that effect"
    if not span.candidate:
        return f"The reference {other}; {in_a_clause(subject)} {denial}."
    if not span.reference:
        return f"{subject} {own}; the reference {denial}."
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
