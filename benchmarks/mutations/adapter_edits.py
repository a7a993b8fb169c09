"""The mistakes of weight adapters: a name mapped wrongly, or a weight converted needlessly."""

import ast
from itertools import combinations

from benchmarks.mutations.mutant import Kind
from benchmarks.mutations.statements import Statement

READS_ANOTHER = '{value} = {checkpoint}[{name}.replace("{first}", "{second}")]'
EXCHANGES = """\
if "{first}" in {name}:
    {name} = {name}.replace("{first}", "{second}")
elif "{second}" in {name}:
    {name} = {name}.replace("{second}", "{first}")"""
CONVERTS = """\
if {key}.endswith("{ending}"):
    import torch

    loaded = {target}
    tensor = torch.from_dlpack(loaded.data){conversion}
    {target} = WeightData(tensor, loaded.name, loaded.dtype, loaded.shape)"""


def adapter_edits(statement, shapes, draws):
    """Yield statements with their changes. `shapes` has those of the checkpoint's weights."""
    file, node = statement.file, statement.node
    match node:
        case ast.For(
            ast.Tuple([ast.Name(name), ast.Name(value)]),
            ast.Call(ast.Attribute(ast.Name("state_dict" as checkpoint), "items")),
            [first_step, *_],
        ):
            names = {"name": name, "value": value, "checkpoint": checkpoint}
            for first, second in _alike_modules(shapes):
                form = draws.choice([READS_ANOTHER, EXCHANGES])
                code = form.format(first=first, second=second, **names)
                line, indent = statement.lines.stop, first_step.col_offset
                yield statement, file.inserted(Kind.NAME, code, line, indent)
        case ast.For():
            yield from _exchanged_in_table(file, node)
        case ast.Assign([ast.Subscript(slice=ast.Name(key)) as target]):
            for ending, conversion in _conversions(shapes):
                code = CONVERTS.format(
                    key=key, target=file.text(target), ending=ending, conversion=conversion
                )
                line, indent = statement.lines.stop, node.col_offset
                yield statement, file.inserted(Kind.STRAY, code, line, indent)


def _alike_modules(shapes):
    """List pairs such as `k_proj` and `v_proj`, whose weights fit in each other's place."""
    pairs = set()
    for first, second in combinations(sorted(shapes), 2):
        if shapes[first] != shapes[second] or first.count(".") != second.count("."):
            continue
        parts = zip(first.split("."), second.split("."), strict=True)
        differing = [(one, other) for one, other in parts if one != other]
        if len(differing) == 1 and not differing[0][0].isdigit():
            pairs.add(differing[0])
    return sorted(pairs)


def _conversions(shapes):
    """Other formats store a norm's weight less 1, or a matrix transposed or scaled."""
    endings = {".".join(name.split(".")[-2:]): shape for name, shape in sorted(shapes.items())}
    for ending, shape in endings.items():
        if len(shape) == 1:
            yield ending, " + 1"
        elif len(shape) == 2:
            yield ending, ".T.contiguous()" if shape[0] == shape[1] else " * 0.5"


def _exchanged_in_table(file, loop):
    """Exchange two of the new names in the table that a loop goes through."""
    read = {node.id for node in ast.walk(loop.iter) if isinstance(node, ast.Name)}
    for table in file.tree.body:
        match table:
            case ast.Assign([ast.Name(name)], rows) | ast.AnnAssign(ast.Name(name), value=rows) if (
                name in read
            ):
                for first, second in combinations(_new_names(rows), 2):
                    if len(file.text(first)) == len(file.text(second)):  # as `q_norm` and `k_norm`
                        yield Statement(file, table), file.exchanged(Kind.NAME, first, second)


def _new_names(rows):
    if isinstance(rows, ast.Dict):
        return rows.values
    return [row.elts[-1] for row in getattr(rows, "elts", []) if isinstance(row, ast.Tuple)]
