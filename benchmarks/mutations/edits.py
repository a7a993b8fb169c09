"""The mistakes that can be made in one statement. Each leaves the rest of its text as it is."""

import ast
import inspect
import re
from enum import EnumType

from max.driver import Buffer
from max.dtype import DType
from max.experimental.tensor import Tensor
from max.graph import TensorValue, Weight
from numpy import ndarray

from benchmarks.mutations.mutant import Kind
from benchmarks.mutations.statements import UNKNOWN, Change, head_of, lookup_in, members

# Arguments, targets and functions of these names are passed over. A wrong shape, type or device
# stops the build, and the rest is bookkeeping that changes no logit.
PLUMBING = re.compile(
    r"dtype|device|shape|quant|lora|^name$|dims?$|heads$|_type$|has_bias|stacked|is_sharding"
    r"|(hidden|vocab|intermediate|page|batch)_size$|^(isinstance|rebind|\w*Type|\w*Error)$"
    r"|memory|strict|subgraph|return_|^(info|debug|warning|mark_\w+)$"
)
OPERATORS = {
    ast.Add: ("+", ["-", "*"]),
    ast.Sub: ("-", ["+", "*"]),
    ast.Mult: ("*", ["+", "/"]),
    ast.Div: ("/", ["*", "-"]),
}
COMPARISONS = {
    ast.Eq: ("==", ["!="]),
    ast.NotEq: ("!=", ["=="]),
    ast.Lt: ("<", ["<=", ">"]),
    ast.LtE: ("<=", ["<", ">="]),
    ast.Gt: (">", [">=", "<"]),
    ast.GtE: (">=", [">", "<="]),
    ast.And: ("and", ["or"]),
    ast.Or: ("or", ["and"]),
}
# Functions, strategies and words that are taken for one another.
ALIKE = [
    ["silu", "gelu", "relu", "sigmoid", "tanh", "gelu_tanh"],
    ["softmax", "sigmoid", "logsoftmax"],
    ["sin", "cos"],
    ["sqrt", "rsqrt", "exp", "log", "log2"],
    ["min", "max"],
    ["sum", "mean"],
    ["floor", "ceil"],
    ["zeros", "ones"],
    ["replicate", "tensor_parallel"],
    ["rowwise", "columnwise", "gate_up"],
    ["sliding_attention", "full_attention"],
    ["active", "all", "prompt"],
    ["active_length", "processed_length", "current_position"],
]
STRAY_OPS = ["{ops}.min({x}, 2.0)", "{ops}.max({x}, -1.0)", "{ops}.tanh({x})", "{ops}.relu({x})"]
STRAY_OPS += ["{ops}.silu({x})", "{x} * 0.5", "{x} * 2.0", "{x} + 1.0"]
STRAY_ARITHMETIC = {
    int: ["({} + 1)", "({} - 1)", "({} * 2)", "({} // 2)"],
    float: ["({} * 2)", "({} / 2)", "({} ** 0.5)", "({} ** 2)", "(1 / {})"],
    ndarray: ["({} + 1)", "({} * 0)", "{}[::-1].copy()"],
}
NEEDED = re.compile(r"\.(__init__|append|extend)\(|sharding_strategy =")  # or nothing builds
SCALARS = (bool, int, float)


class Edits:
    """`draws` chooses each new number, operator or name."""

    def __init__(self, statement, scope, draws):
        self._statement, self._file = statement, statement.file
        self._scope, self._draws = scope, draws

    def __iter__(self):
        node = self._statement.node
        if _is_passed_over(node):
            return
        yield from self._dropped(node)
        if isinstance(node, ast.If):
            yield from self._inverted(node.test)
        for part in _parts(head_of(node)):
            yield from self._of_syntax(part)
            if isinstance(getattr(part, "ctx", ast.Load()), ast.Load):
                yield from self._of_value(part, self._scope.value(part))

    def _of_syntax(self, node):
        replaced = self._file.replaced
        match node:
            case ast.Constant(bool(flag)):
                yield replaced(Kind.FLAG, node, str(not flag))
            case ast.Constant(int(number) | float(number)):
                yield replaced(Kind.CONSTANT, node, repr(self._near(number)))
            case ast.Constant(str(word)) if others := _alike(word):
                yield replaced(Kind.CHOICE, node, f'"{self._draws.choice(others)}"')
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
                yield from self._other_sign(Kind.OPERATOR, OPERATORS, left, op, right)
            case ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right, *_]):
                if not self._is_a_guard(node):
                    yield from self._other_sign(Kind.CONDITION, COMPARISONS, left, op, right)
            case ast.IfExp(test):
                yield from self._inverted(test)
            case ast.Attribute(owner, name):
                known = self._scope.value(owner)
                for other in _alike(name):
                    if known is UNKNOWN or other in dir(known):
                        yield self._renamed(Kind.CHOICE, node, other)
            case ast.Call(args=arguments):
                if len(arguments) == 2 and self._are_alike(*arguments):
                    yield self._file.exchanged(Kind.ARGUMENTS, *arguments)
                yield from self._without_a_keyword(node)

    def _of_value(self, node, value):
        (owner, _), text = lookup_in(node), self._file.text(node)
        if owner:
            siblings = members(self._scope.value(owner))
            if isinstance(self._scope.value(owner), EnumType) and not isinstance(value, DType):
                others = [own.name for own in self._scope.value(owner) if own is not value]
                yield from (self._renamed(Kind.CHOICE, node, name) for name in others)
            for name in self._mistaken_for(value, siblings):
                yield self._renamed(Kind.KEY, node, name)
            if type(value) in SCALARS:
                yield self._file.replaced(Kind.HARD_CODED, node, repr(self._usual(value)))
        elif isinstance(node, ast.Name):
            for name in self._mistaken_for(value, self._scope.locals):
                yield self._file.replaced(Kind.VARIABLE, node, name)
        else:
            return
        if forms := STRAY_ARITHMETIC.get(type(value)):
            yield self._file.replaced(Kind.STRAY, node, self._draws.choice(forms).format(text))
        elif not owner and _is_tensor(value) and value.dtype.is_float():
            yield from self._stray_op(node)

    def _stray_op(self, name):
        ops = next((own for own in ("ops", "F") if own in self._scope.globals), None)
        forms = [form for form in STRAY_OPS if ops or "{ops}" not in form]
        code, node = self._draws.choice(forms).format(ops=ops, x=name.id), self._statement.node
        if self._draws.random() < 0.5:
            yield self._file.replaced(Kind.STRAY, name, code if code[-1] == ")" else f"({code})")
        else:
            yield self._file.inserted(
                Kind.STRAY, f"{name.id} = {code}", node.lineno, node.col_offset
            )

    def _dropped(self, node):
        """An assignment may go only if its target has a value without it."""
        if NEEDED.search(ast.unparse(head_of(node))):
            return
        if isinstance(node, ast.Assign):
            target = node.targets[0]
            if not isinstance(target, ast.Subscript) and self._scope.value(target) is UNKNOWN:
                return
        elif not isinstance(node, ast.AugAssign | ast.Expr):
            return
        blocks = (
            getattr(outer, field, None)
            for outer in ast.walk(self._statement.function)
            for field in ("body", "orelse")
        )
        start, stop = map(self._file.line_start, (node.lineno, node.end_lineno + 1))
        left = " " * node.col_offset + "pass\n" if [node] in blocks else ""
        yield Change(Kind.DROPPED, start, stop, left)

    def _without_a_keyword(self, call):
        file = self._file
        given = sorted([*call.args, *call.keywords], key=file.start)
        for keyword in call.keywords:
            if not keyword.arg or PLUMBING.search(keyword.arg) or not self._matters(keyword, call):
                continue
            at, start, stop = given.index(keyword), file.start(keyword), file.stop(keyword)
            if given[at + 1 :]:
                stop = file.start(given[at + 1])
            elif at:
                start = file.between(0, start).encode().rindex(b",")
            yield Change(Kind.KEYWORD, start, stop, "")

    def _matters(self, keyword, call):
        """Say whether the function is likely to have a default, and a different one."""
        value, function = self._scope.value(keyword.value), self._scope.value(call.func)
        try:
            signature = inspect.signature(getattr(function, "__func__", function))
            default = signature.parameters[keyword.arg].default
        except (TypeError, ValueError, KeyError):  # the function is not known, or takes **kwargs
            return type(value) in (*SCALARS, str) and bool(value)
        is_default = value is default or (type(value) in (*SCALARS, str) and value == default)
        return default is not inspect.Parameter.empty and not is_default

    def _are_alike(self, *arguments):
        """What a call or an operator returns is taken for a tensor."""
        kinds = set()
        for node in arguments:
            value = self._scope.value(node)
            is_computed = value is UNKNOWN and isinstance(node, ast.Call | ast.BinOp)
            kinds.add(TensorValue if is_computed or _is_tensor(value) else type(value))
        return len(kinds) == 1 and kinds != {object}

    def _is_a_guard(self, test):
        """The branch that a missing value turns off cannot run without it."""
        read = (node for node in ast.walk(test) if isinstance(node, ast.Name | ast.Attribute))
        return any(self._scope.value(node) is None for node in read)

    def _inverted(self, test):
        if self._is_a_guard(test):
            return
        text = self._file.text
        match test:
            case ast.UnaryOp(ast.Not(), ast.Name() | ast.Attribute() | ast.Call() as operand):
                new = text(operand)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [right]):
                new = f"{text(left)} {'is not' if isinstance(op, ast.Is) else 'is'} {text(right)}"
            case ast.Name() | ast.Attribute() | ast.Call():
                new = f"not {text(test)}"
            case _:
                new = f"not ({text(test)})"
        yield self._file.replaced(Kind.CONDITION, test, new)

    def _other_sign(self, kind, signs, left, op, right):
        if type(op) in signs:
            sign, others = signs[type(op)]
            start = self._file.stop(left)
            start += self._file.between(start, self._file.start(right)).index(sign)
            yield Change(kind, start, start + len(sign), self._draws.choice(others))

    def _renamed(self, kind, lookup, name):
        owner, key = lookup_in(lookup)
        start = self._file.stop(owner)
        rest = self._file.between(start, self._file.stop(lookup))
        start += re.search(rf"\b{re.escape(key)}\b", rest).start()
        return Change(kind, start, start + len(key), name)

    def _mistaken_for(self, value, others):
        names = sorted(name for name in others if isinstance(name, str) and name != "self")
        names = [n for n in names if n[:1] != "_" and _could_stand_for(others[n], value)]
        return self._draws.sample(names, min(len(names), 2))

    def _near(self, number):
        if isinstance(number, int):
            return number + self._draws.choice([1, 2, -1] if number > 0 else [1, 2])
        return float(f"{(number or 0.1) * self._draws.choice([0.5, 0.75, 1.25, 1.5, 2, 10]):.6g}")

    def _usual(self, value):
        """Return what another model has in its place."""
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            usual = [0, 1, 2, 4] if value < 8 else [32, 64, 128, 4096]
        elif 0 < value < 1e-3:
            usual = [1e-6, 1e-5, 1e-4, 1e-3]
        else:
            usual = [10000.0, 500000.0, 1000000.0] if value > 1000 else [0.5, 1.0, 2.0, 8.0]
        return self._draws.choice([other for other in usual if other != value])


def _is_passed_over(node):
    match node:
        case ast.If(body=[ast.Raise()]) | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return True
        case ast.Assign([target]) | ast.AnnAssign(target):
            return bool(PLUMBING.search(ast.unparse(target)))
    return not _parts(getattr(node, "value", None) or head_of(node))


def _parts(node):
    match node:
        case ast.keyword(str(name)) if PLUMBING.search(name):
            return []
        case ast.Call(function) if PLUMBING.search(ast.unparse(function).rpartition(".")[2]):
            return []
        case ast.Name(name) | ast.Attribute(attr=name) if re.search("devices?$|signal", name):
            return []
        case ast.JoinedStr():
            return []
        case ast.AnnAssign(value=value):
            return _parts(value)
    own = [node] if isinstance(node, ast.expr | ast.AugAssign) else []
    return own + [part for child in ast.iter_child_nodes(node) for part in _parts(child)]


def _alike(word):
    return sorted({other for group in ALIKE if word in group for other in group} - {word})


def _is_tensor(value):
    """To ask a weight for its shape would add it to a graph."""
    return isinstance(value, TensorValue | Tensor) and not isinstance(value, Weight)


def _could_stand_for(other, value):
    if other is value or value is UNKNOWN:
        return False
    if _is_tensor(value):
        return _is_tensor(other) and (other.dtype, other.shape) == (value.dtype, value.shape)
    if type(other) is not type(value):
        return False
    if isinstance(value, list):  # of shards
        return len(other) == len(value) > 0 and _could_stand_for(other[0], value[0])
    if type(value) is int:  # a far larger count would take long to build
        return other != value and 0 <= other <= 16 * max(value, 1)
    if type(value) in SCALARS:
        return other != value
    is_layer = callable(value) and not inspect.isroutine(value) and not inspect.isclass(value)
    return is_layer or isinstance(value, ndarray | Buffer | Weight)
