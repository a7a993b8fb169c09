"""The ways to rewrite a statement. LibCST keeps its comments and its formatting."""

import ast
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import libcst as cst
from libcst.metadata import ByteSpanPositionProvider, MetadataWrapper

from maxparity.diagnose.edits.watching.statements import Statement, first_line
from maxparity.records.evidence.edits import TextEdit

Rewrite = Callable[..., str]  # a method of `Rewriter` with its keywords, which gives the new text


class Rewriter:
    """Its methods take nodes of Python's own syntax tree, which is far quicker to search."""

    def __init__(self, statement: Statement) -> None:
        self._statement, self._text = statement, statement.file.text(statement.node)
        self._is_expression = isinstance(statement.node, ast.expr)
        self._offset = statement.file.span(statement.node)[0] - self._is_expression
        # An expression may span lines because of brackets that lie outside it.
        parsed = MetadataWrapper(
            cst.parse_module(f"({self._text})" if self._is_expression else self._text)
        )
        self._module = parsed.module
        self._nodes = {
            (span.start, span.start + span.length): node
            for node, span in parsed.resolve(ByteSpanPositionProvider).items()
            if isinstance(node, cst.BaseExpression)
        }

    def replace(self, node: ast.expr, text: str) -> str:
        old, new = self._node(node), cst.parse_expression(f"({text})")
        grouped = new.with_changes(lpar=old.lpar or new.lpar, rpar=old.rpar or new.rpar)
        bare = new.with_changes(lpar=old.lpar, rpar=old.rpar)
        safe, short = (self._with({old: own}) for own in (grouped, bare))
        return short if "\n" not in text and self._means(short) == self._means(safe) else safe

    def replace_all(self, names: dict[ast.expr, str]) -> str:
        return self._with({self._node(old): cst.parse_expression(names[old]) for old in names})

    def exchange(self, a: ast.expr, b: ast.expr) -> str:
        return self._with({self._node(a): self._node(b), self._node(b): self._node(a)})

    def set_operator(self, node: ast.AST, symbol: str) -> str:
        if isinstance(node, ast.AugAssign):
            line: Any = self._module.body[0]
            like: Any = cst.parse_statement(f"a {symbol}= b")
            old, new = line.body[0].operator, like.body[0].operator
        else:
            old, new = map(_operator, (self._node(node), cst.parse_expression(f"a {symbol} b")))
        spaces = {name: getattr(old, name) for name in ("whitespace_before", "whitespace_after")}
        return self._with({old: new.with_changes(**spaces)})

    def add_keyword(self, call: ast.Call, name: str, text: str) -> str:
        old = self._node(call)
        like: Any = cst.parse_expression(f"f({name}={text})")
        own, new = list(old.args), like.args[0]
        if own:  # the new one takes over how the last one ends
            last, ending = own[-1], ("comma", "whitespace_after_arg")
            new = new.with_changes(**{part: getattr(last, part) for part in ending})
            before = own[-2].comma.whitespace_after if own[1:] else old.whitespace_before_args
            is_listed = isinstance(before, cst.ParenthesizedWhitespace)
            space = (
                cst.ParenthesizedWhitespace(last_line=before.last_line, indent=before.indent)
                if is_listed
                else cst.SimpleWhitespace(" ")
            )
            own[-1] = last.with_changes(
                comma=cst.Comma(whitespace_after=space),
                whitespace_after_arg=cst.SimpleWhitespace(""),
            )
        return self._with({old: old.with_changes(args=[*own, new])})

    def drop_keyword(self, call: ast.Call, name: str) -> str:
        old = self._node(call)
        own = [arg for arg in old.args if not arg.keyword or arg.keyword.value != name]
        if own and own[-1] is not old.args[-1]:
            own[-1] = own[-1].with_changes(comma=old.args[-1].comma)
        return self._with({old: old.with_changes(args=own)})

    def _node(self, node: ast.AST) -> Any:
        start, end = (at - self._offset for at in self._statement.file.span(node))
        # To Python, a tuple's brackets are a part of it.
        return self._nodes.get((start, end)) or self._nodes[start + 1, end - 1]

    def _with(self, changes: dict[Any, Any]) -> str:
        code = self._module.visit(_Replacing(changes)).code
        return code[1:-1] if self._is_expression else code

    def _means(self, text: str) -> str:
        return ast.dump(ast.parse(f"({text})" if self._is_expression else text))


class _Replacing(cst.CSTTransformer):
    def __init__(self, changes: dict[Any, Any]) -> None:
        self._changes = changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self._changes.get(original_node, updated_node)


def _operator(node: Any) -> Any:
    return node.comparisons[0].operator if isinstance(node, cst.Comparison) else node.operator


_rewriter = lru_cache(maxsize=64)(Rewriter)  # a statement holds on to the model that ran it


def text_edit(statement: Statement, rewrite: Rewrite | None, since: Statement | None) -> TextEdit:
    """With no rewrite, it changes places with the statement `since`, or else is removed."""
    file = statement.file
    if rewrite:
        (start, end), text = file.span(statement.node), rewrite(_rewriter(statement))
    elif since:
        (start, gap), (resumes, end) = file.span(since.node), file.span(statement.node)
        parts = file.source[resumes:end], file.source[gap:resumes], file.source[start:gap]
        text = b"".join(parts).decode()
    else:
        start, end, text = _removal(statement)
    return _edit(statement, start, end, text)


def insertion(statement: Statement, text: str) -> TextEdit:
    """Put a new statement before this one, or before its `if`, or in the place of a `pass`."""
    source = statement.file.source
    start, end = statement.file.span(statement.whole if statement.is_condition else statement.node)
    if isinstance(statement.node, ast.Pass):
        return _edit(statement, start, end, text)
    indent = source[source.rfind(b"\n", 0, start) + 1 : start].decode()
    newline = "\r\n" if b"\r\n" in source else "\n"
    return _edit(
        statement, start, start, f"{text}; " if indent.strip() else text + newline + indent
    )


def _edit(statement: Statement, start: int, end: int, text: str) -> TextEdit:
    outermost = statement.functions[:1]
    function = next(((own.name, first_line(own)) for own in outermost), None)
    return TextEdit(path=statement.file.path, start=start, end=end, text=text, function=function)


def _removal(statement: Statement) -> tuple[int, int, str]:
    source = statement.file.source
    start, end = statement.file.span(statement.whole)
    first, last = source.rfind(b"\n", 0, start) + 1, source.find(b"\n", end) + 1
    is_alone = last and not (source[first:start] + source[end:last]).strip()
    if is_alone and _parses(source[:first] + source[last:]):
        return first, last, ""
    return start, end, "pass"


def _parses(source: bytes) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:  # the statement was all of its block
        return False
    return True
