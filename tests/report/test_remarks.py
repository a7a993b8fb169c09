"""Many remarks come only from a compiled model or a live server, so their words are read here."""

import ast
import inspect
from pathlib import Path
from string import Formatter
from typing import get_args

import maxparity
from maxparity.records.evidence import serving
from maxparity.records.evidence.checks import CheckFault
from maxparity.records.evidence.unused_weights import WeightFault
from maxparity.records.remarks import RemarkKind
from maxparity.report.words.remarks import FIXES, SENTENCES

KINDS = {
    f"{family.__name__}.{kind.name}": kind
    for family in RemarkKind.__subclasses__()
    for kind in family
}


def needed(template):
    if callable(template):
        return set(inspect.signature(template).parameters)
    return {field for _, field, _, _ in Formatter().parse(template) if field}


def test_every_kind_has_words():
    assert set(KINDS.values()) <= SENTENCES.keys()
    assert {*CheckFault, *WeightFault} <= FIXES.keys()


def test_every_remark_is_given_the_values_that_its_words_take():
    files = Path(maxparity.__file__).parent.rglob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    made = [
        (kind, {keyword.arg for keyword in node.keywords})
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "of"
        if (kind := KINDS.get(ast.unparse(node.func.value)))
        if all(keyword.arg for keyword in node.keywords)
    ]
    assert len(made) > len(KINDS) / 2
    for kind, given in made:
        template = SENTENCES[kind]
        assert given == needed(template) if callable(template) else given >= needed(template), kind


def test_every_topic_counts_for_an_aspect():
    assert set(get_args(serving.Topic)) == serving.ASPECT_OF.keys()
