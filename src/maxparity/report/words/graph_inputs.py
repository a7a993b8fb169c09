"""The words for a wrong input of the graph."""

from typing import NamedTuple

from maxparity.records.evidence.graph_inputs import Difference, InputRole, WrongInput


class _Role(NamedTuple):
    name: str  # in the plural
    judge: str  # what has the right value
    mend: str
    counts: bool = False  # so it can be too high or too low


_PREFILL, _BATCH, _MANAGER = "a whole prefill has", "the batch has", "the cache manager has"
_ROLES = {
    InputRole.TOKEN_IDS: _Role(
        "token ids",
        _BATCH,
        "Feed each request's `context.tokens.active`, in the order of the batch.",
    ),
    InputRole.POSITIONS: _Role(
        "positions",
        _PREFILL,
        "Count each request's positions on from `context.tokens.processed_length`.",
        counts=True,
    ),
    InputRole.ROW_OFFSETS: _Role(
        "row offsets",
        _BATCH,
        "Make the row offsets the running sum of each `context.tokens.active_length`, from 0.",
        counts=True,
    ),
    InputRole.CACHE_LENGTHS: _Role(
        "cache lengths",
        _MANAGER,
        "Hand the graph the cache manager's `cache_lengths` of this pass, unchanged.",
        counts=True,
    ),
    InputRole.PAGE_TABLE: _Role(
        "pages in the page table",
        _MANAGER,
        "Hand the graph the cache manager's `lookup_table` of this pass, unchanged.",
    ),
    InputRole.FREED_PAGE: _Role(
        "pages in the page table",
        "the request wrote to",
        "Give each layer a cache that keeps all that it attends to: check the window in the "
        "cache's parameters, and which cache each layer takes.",
    ),
    InputRole.SEQUENCE_LENGTHS: _Role(
        "sequence lengths",
        _BATCH,
        "Give each request the number of its cached tokens and those of this pass.",
        counts=True,
    ),
    InputRole.LAST_ROWS: _Role(
        "rows of the last tokens",
        _BATCH,
        "Give each request the row before its next row offset.",
        counts=True,
    ),
    InputRole.STATE_SLOTS: _Role(
        "slots of the recurrent state",
        "the requests have",
        "Give each request the same slot in every pass, in the order of the batch.",
    ),
    InputRole.RECURRENT_STATE: _Role(
        "values of the recurrent state",
        "the tokens so far leave",
        "Start each request from a state of zeros, and hand it the state that its own tokens left.",
    ),
    InputRole.TOKEN_VALUES: _Role(
        "values for each token",
        _PREFILL,
        "Give each token the value that it gets in a whole prompt.",
    ),
    InputRole.CACHE_SIZES: _Role(
        "sizes of the cache",
        _MANAGER,
        "Hand the graph the cache manager's inputs of this pass, unchanged.",
        counts=True,
    ),
}
_AFTER_A_HIT = (
    "The prefix cache holds no recurrent state, so turn prefix caching off in the architecture."
)


def how_it_differs(wrong: WrongInput) -> str:
    role, given, right = _ROLES[wrong.role], _listed(wrong.given), _listed(wrong.right)
    values = f"input {wrong.number} of the graph has {given} where {role.judge} {right}."
    if wrong.role == InputRole.FREED_PAGE:
        return f"A freed page is read: {values}"
    match wrong.difference:
        case Difference.SHAPE:
            return f"The {role.name} have the shape [{given}], where {role.judge} [{right}]."
        case Difference.LEFT_OVER:
            return f"A new request does not start from a recurrent state of zeros: {values}"
        case Difference.ORDER:
            how = "belong to other requests of the batch"
        case Difference.SHIFT if role.counts:
            shift = wrong.given[0] - wrong.right[0]
            how = f"are {abs(shift)} too {'high' if shift > 0 else 'low'}"
        case _:
            how = "are wrong"
    stale = " They are still those of the pass before." if wrong.is_stale else ""
    return f"The {role.name} {how}: {values}{stale}"


def how_to_mend(wrong: WrongInput, is_after_a_hit: bool) -> str:
    is_uncached = is_after_a_hit and wrong.role == InputRole.RECURRENT_STATE
    return _AFTER_A_HIT if is_uncached else _ROLES[wrong.role].mend


def why_no_line(wrong: list[WrongInput]) -> str:
    why = "no line of the batch code was seen to make that value"
    if not wrong:
        why = "no input of the graph was found that mends it when it is put right"
    elif wrong[0].role == InputRole.FREED_PAGE:
        why = "the cache manager frees the page, as the cache's parameters tell it to"
    elif wrong[0].difference == Difference.LEFT_OVER:
        why = "the line that would clear the state is missing, or does not run"
    return f"No line is shown, because {why}."


def _listed(values: list[int | float]) -> str:
    return ", ".join(f"{own:.3g}" if isinstance(own, float) else str(own) for own in values)
