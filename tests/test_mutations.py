"""The benchmark of mutations makes the edits that it names, and its scores can fail."""

import importlib
import random
import runpy
from types import SimpleNamespace

import pytest

from benchmarks.copied_port import ARCHITECTURES, copy_architecture
from benchmarks.mutations.drawing import TUNED, drawn
from benchmarks.mutations.edits import Edits
from benchmarks.mutations.family import Family
from benchmarks.mutations.mutant import Area, Counted, Kind
from benchmarks.mutations.scoring import flaw_of, score
from benchmarks.mutations.statements import watching
from benchmarks.mutations.swapping import swap
from maxparity.records.verdict import Finding, Frame, Source
from maxparity.store.diffs import unified_diff

LAYER = """\
def norm(x, eps=1.0):
    return x


def __init__(config, first, second):
    total = norm(
        first,  # é
        eps=config.eps,
    )
    if config.is_scaled:
        total *= 4
        total = total + second
    return total


def never_called(x):
    return x + 1
"""


@pytest.fixture(scope="module")
def mutants(tmp_path_factory):
    file, found = tmp_path_factory.mktemp("layer") / "layer.py", []
    file.write_text(LAYER)
    build = runpy.run_path(str(file))["__init__"]

    def visit(statement, scope):
        area = statement.area(is_in_a_step=False)
        found.extend(statement.mutant(c, area) for c in Edits(statement, scope, random.Random(0)))

    with watching(lambda path: path if path == str(file) else None, visit):
        build(SimpleNamespace(eps=1e-5, theta=1e4, is_scaled=True), 2.0, 3.0)
    return found


def mutant_for(mutants, old, new):
    return next(m for m in mutants if m.edited().decode() == LAYER.replace(old, new))


@pytest.mark.parametrize(
    ("kind", "old", "new", "deciding"),
    [
        (Kind.KEY, "config.eps", "config.theta", [6, 7, 8, 9]),
        (Kind.KEYWORD, ",  # é\n        eps=config.eps", "", [6, 7, 8]),
        (Kind.VARIABLE, "first,  #", "second,  #", [6, 7, 8, 9]),
        (Kind.CONDITION, "if config", "if not config", [10]),
        (Kind.HARD_CODED, "config.is_scaled", "False", [10]),
        (Kind.DROPPED, "        total *= 4\n", "", [10, 11]),
    ],
)
def test_an_edit_changes_only_its_own_text(mutants, kind, old, new, deciding):
    mutant = mutant_for(mutants, old, new)
    assert (mutant.kind, mutant.area, mutant.deciding) == (kind, Area.CONSTRUCTOR, deciding)


def test_only_what_ran_is_edited_and_every_edit_is_python(mutants):
    assert max(mutant.line for mutant in mutants) == 13
    for mutant in mutants:
        assert mutant.edited().decode() != LAYER
        compile(mutant.edited(), mutant.name, "exec")


def test_code_is_swapped_though_its_lines_have_moved(tmp_path, monkeypatch):
    source = "class Layer:\n    @property\n    def x(self):\n        return 1\n\n"
    source += "    @x.setter\n    def x(self, value):\n        self.y = value\n"
    (tmp_path / "swapped_layer.py").write_text(source)
    (tmp_path / "edited.py").write_text("import math\n\n" + source.replace("1", "2"))
    monkeypatch.syspath_prepend(tmp_path)
    layer = importlib.import_module("swapped_layer").Layer()
    swap("swapped_layer", tmp_path / "edited.py")
    layer.x = 5
    assert (layer.x, layer.y) == (2, 5)


@pytest.mark.parametrize(
    ("site", "line", "stack", "flaw", "scores"),
    [
        ("layers.0.mlp", 8, 1, "", "right site, deciding line, right patch"),
        ("layers.0.mlp", 1, 8, "", "right site, another line, right patch"),
        (
            "layers.0.mlp",
            8,
            1,
            "differs",
            "right site, deciding line, wrong patch, wrong confirmed",
        ),
        ("norm", 8, 1, "", "deciding line, right patch"),
        ("embed_tokens", 8, 1, "", "deciding line, right patch, wrong confirmed"),
    ],
)
def test_scores(mutants, site, line, stack, flaw, scores):
    mutant = mutant_for(mutants, "config.eps", "config.theta")
    truth = {"sites": ["layers.0.mlp", "norm"], "first_site": "layers.0.mlp", "verdict": "graph"}
    edit = Counted(family="llama", mutant=mutant, is_on_a_stack=False, **truth)
    file = f"{mutant.name}/{mutant.file_in_port}"
    source = Source(file=file, line=line, stack=[Frame(file=file, line=stack)])
    words = {"cause": "operation", "status": "confirmed", "detail": "", "fix": "", "patch": "diff"}
    found = score(edit, [Finding(sites=[site], source=source, **words)], flaw)
    assert {name for name in found if found[name]} == {"patch", "confirmed", *scores.split(", ")}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Family("llama", tmp_path_factory.mktemp("mutations"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theta", "flaw"),
    [
        ("(get_rope_theta(huggingface_config))", ""),
        ("1.0 * get_rope_theta(huggingface_config)", ""),
        ("10000.0", "the logits differ under another seed and config"),
        ("20000.0", "the logits differ as it is"),
        ("theta_", "the port fails as it is"),
    ],
)
def test_a_patch_is_right_only_if_it_reads_the_key(llama, tmp_path, theta, flaw):
    name, right = "model_config.py", "rope_theta=get_rope_theta(huggingface_config)"
    stock = (ARCHITECTURES / "llama3" / name).read_text()
    faulty = {name: stock.replace(right, "rope_theta=500.0")}
    port = copy_architecture("llama3", tmp_path / "faulty" / "port", faulty)
    before = (port / name).read_bytes()
    after = before.replace(b"rope_theta=500.0", f"rope_theta={theta}".encode())
    assert after != before
    (patch := tmp_path / "fix.patch").write_text(unified_diff(name, before, after))
    assert flaw_of(patch, llama, port, copy_architecture("llama3", tmp_path / "port")) == flaw


@pytest.mark.slow
def test_drawn_edits_are_untuned_of_several_areas_and_kept(llama, monkeypatch):
    edits = drawn(["llama"], llama.folder, seed=1, each=3, untuned=True)
    assert len({edit.mutant.area for edit in edits}) == 3
    assert not {edit.mutant.statement for edit in edits} & set(TUNED.read_text().split())
    monkeypatch.delattr("benchmarks.mutations.drawing.Trials")
    again = drawn(["llama"], llama.folder, seed=1, each=3, untuned=True)
    assert [edit.model_dump() for edit in again] == [edit.model_dump() for edit in edits]


@pytest.mark.slow
def test_a_port_that_casts_weights_numbers_its_values_alike_in_every_load(tmp_path):
    family, loads = Family("qwen3_5", tmp_path), []
    for _ in range(2):
        with family.loaded(family.copy()) as model:
            graphs = [program.graph for program, _ in model.tracer.programs]
            loads.append([[op.results for op in graph.body.walk()] for graph in graphs])
    assert len(loads[0]) > 1
    assert loads[0] == loads[1]
