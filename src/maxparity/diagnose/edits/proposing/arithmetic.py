"""Works out what an edit makes of a wrong number. That takes no trial."""

import ast
from collections.abc import Iterable
from dataclasses import replace

from maxparity.diagnose.edits.proposing.proposals import SLIP, Context, Proposal, Values, values_of
from maxparity.diagnose.edits.watching.data_flow import Part
from maxparity.diagnose.edits.watching.scopes import SMALL, is_number
from maxparity.diagnose.edits.watching.statements import Statement

MAKES_IT_RIGHT = -3  # added to the oddness


def holds_a_wrong_number(part: Part, context: Context) -> bool:
    nodes = context.flow.nodes(part) if context.clues.wrong else []
    return context.is_wrong(_numbers(nodes, part.statement))


def weighed_by_its_result(own: Proposal, context: Context) -> Proposal:
    """Favour an edit inside a formula, if the formula then comes to the reference's number."""
    statement = own.part.statement
    if not (own.rewrite and own.edit) or context.is_right(own.values):
        return own
    text = f"({own.edit.text})" if isinstance(statement.node, ast.expr) else own.edit.text
    before = _numbers(ast.walk(statement.node), statement)
    after = _numbers(ast.walk(ast.parse(text)), statement)
    # A step too many turns the right number, which is then there already, into the wrong one.
    is_rid = own.cuts_off and own.new and own.oddness <= SLIP and not context.is_wrong(after)
    new = after if is_rid else tuple(x for x in after if x not in before)
    return replace(own, oddness=own.oddness + MAKES_IT_RIGHT) if context.is_right(new) else own


def _numbers(nodes: Iterable[ast.AST], statement: Statement) -> Values:
    expressions = (node for node in nodes if isinstance(node, ast.expr))
    values = (value for node in expressions for value in values_of(node, statement))
    return tuple(x for x in values if is_number(x) and abs(x) not in range(SMALL + 1))
