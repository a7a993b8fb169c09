"""What is proposed for plain Python that has really run, and what each edit makes of its file."""

import ast
import importlib.util
import textwrap
from dataclasses import replace

import pytest

from maxparity.diagnose.edits.mends import mend_of
from maxparity.diagnose.edits.ordering import Ordering, proposals_for
from maxparity.diagnose.edits.proposing.proposals import Context
from maxparity.diagnose.edits.watching.data_flow import DataFlow, Part
from maxparity.diagnose.edits.watching.execution import Execution
from maxparity.diagnose.edits.watching.unread import unread_in
from maxparity.records.diagnosis import Clues, Start
from maxparity.records.evidence.edits import NoPatch

HEADER = """\
import enum
import numpy as np

class Mask(enum.Enum):
    CAUSAL = 1
    WINDOW = 2

class Config:
    def __init__(self):
        self.rope_theta, self.window, self.heads, self.is_tied = 5e5, 16, 4, True
        self.scaling = {"factor": 8.0}

def layer(a=0, b=0, *, theta=1e4, factor=1.0, window=0, mask=None):
    return a

def run(config):
"""


def watched(folder, body, newline="\n"):
    path = folder / "port.py"
    source = HEADER + textwrap.indent(textwrap.dedent(body), "    ") + "\n"
    path.write_bytes(source.replace("\n", newline).encode())
    spec = importlib.util.spec_from_file_location("port", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    execution = Execution(lambda file: file == str(path), list)
    with execution.watching():
        module.run(module.Config())
    return execution


def proposed(folder, body, clues=None, newline="\n"):
    """Map each body that an edit gives to that edit, the least odd first."""
    statements = (execution := watched(folder, body, newline)).statements
    context, found = Context(DataFlow(statements), clues or Clues(), execution.shapes), {}
    inside = [own for own in statements if own.function.name == "run"]
    every = [own for statement in inside for own in proposals_for(statement, context)]
    for own in sorted(every, key=lambda own: own.oddness):
        edited = own.edit.applied().decode()
        ast.parse(edited)
        assert edited.count("\n") == edited.count(newline)
        text = edited.replace(newline, "\n").removeprefix(HEADER)
        found.setdefault(textwrap.dedent(text).strip(), own)
    return found


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("layer(theta=10000.0)  # é", "layer(theta=config.rope_theta)  # é"),
        ("layer(window=config.heads)", "layer(window=config.window)"),
        ("layer(1)", 'layer(1, factor=config.scaling["factor"])'),
        (
            "layer(\n    1,  # one\n    2,\n)",
            "layer(\n    1,  # one\n    2,\n    window=config.window,\n)",
        ),
    ],
)
def test_the_key_of_the_same_name_is_among_the_first_tried(tmp_path, written, meant, newline):
    assert meant in list(proposed(tmp_path, written, newline=newline))[:3]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("x = 'é' and (1 +  2) * 3", "x = 'é' and (1 -  2) * 3"),
        ("x = 2\nx = 3 * min(x + 1, 2.0)", "x = 2\nx = 3 * (x + 1)"),
        ("x = 2\nx += 1", "x = 2\nx *= 1"),
        ("x = 2\nx += 1\nreturn x", "x = 2\nreturn x"),
        ("x = 2\nif x:\n    x += 1", "x = 2"),
        ("x = 2\nfor n in (1,):\n    x += 1", "x = 2\nfor n in (1,):\n    pass"),
        ("layer(1, (2, 3))", "layer((2, 3), 1)"),
        ("x = 2\nx = -x\n# keep\nkept = x", "x = 2\nkept = x\n# keep\nx = -x"),
        ("layer(1, b=2)", "layer(1)"),
        ("layer(mask=Mask.CAUSAL)", "layer(mask=Mask.WINDOW)"),
        ("a, b = divmod(7, 2)", "b, a = divmod(7, 2)"),
        ("if (\n    not config.is_tied\n):\n    pass", "if (\n    config.is_tied\n):\n    pass"),
        ("x = np.ones(2)\nreturn x", "x = np.ones(2)\nx = x * config.rope_theta\nreturn x"),
    ],
)
def test_an_edit_changes_nothing_else(tmp_path, written, meant):
    assert meant in proposed(tmp_path, written)


def test_a_key_is_never_taken_for_its_value(tmp_path):
    assert 'x = "factor"' not in proposed(tmp_path, 'x = config.scaling.get("factor", 1.0)')


def test_a_factor_that_is_1_in_this_config_is_kept(tmp_path):
    body = "scale, factor = 0.125, 1.0\ntheta_scale = scale + factor"
    found = proposed(tmp_path, body, Clues(wrong=[1.125], right=[0.125]))
    ends = [text.rpartition("theta_scale = ")[2] for text in found]
    assert ends.index("scale * factor") < ends.index("scale")


def test_one_more_than_a_setting_is_no_patch_by_itself(tmp_path):
    nudged = proposed(tmp_path, "layer(config.heads)")["layer(config.heads + 1)"]
    assert (nudged.no_patch, "heads" in nudged.names) == (NoPatch.SAME_VALUE, True)


def test_no_number_is_fitted(tmp_path):
    clues = Clues(wrong=[2.0], right=[28.0], constants=[1.702])
    found = proposed(tmp_path, "x = min(3, 2.0)", clues)
    assert "x = min(3, 1.702)" in found
    assert not any("28" in text for text in found)


def test_a_value_that_the_config_states_is_read_and_never_written_out(tmp_path):
    clues = Clues(stated=[16])
    assert "x = config.window" in (found := proposed(tmp_path, "x = 17", clues))
    assert "x = 16" not in found
    unread = proposed(tmp_path, "del config\nx = 17", clues)
    assert unread["del config\nx = 16"].no_patch == NoPatch.STATED


def test_a_condition_is_a_patch_only_if_both_branches_run(tmp_path):
    once = proposed(tmp_path, "if config.heads > 1:\n    pass")
    assert once["if config.heads <= 1:\n    pass"].no_patch == NoPatch.ONE_BRANCH
    both = proposed(tmp_path, "for n in (1, 2):\n    if n > 1:\n        pass")
    assert both["for n in (1, 2):\n    if n <= 1:\n        pass"].no_patch is None


def test_a_value_is_followed_back_through_calls_and_attributes(tmp_path):
    statements = watched(
        tmp_path, "size = config.window\nother = 3\nlayer(a=size, b=other)"
    ).statements
    texts = {own.file.text(own.node): Part(own) for own in statements}
    distances = DataFlow(statements).distances({texts["return a"]: 0})
    reached = sorted(
        (text for text in texts if texts[text] in distances), key=lambda t: distances[texts[t]]
    )
    assert reached[:2] == ["return a", "size = config.window"]
    assert reached[2].startswith("self.rope_theta, self.window")
    assert "other = 3" not in reached


def test_the_default_of_a_flag_that_the_config_lacks_is_no_patch(tmp_path):
    found = proposed(tmp_path, 'x = getattr(config, "has_gate", True)')
    assert found['x = getattr(config, "has_gate", False)'].no_patch == NoPatch.FALLBACK


def test_a_partial_call_gets_its_functions_keywords(tmp_path):
    body = "from functools import partial\npartial(layer, 1)"
    meant = body.replace("1)", "1, window=config.window)")
    assert meant in list(proposed(tmp_path, body))[:3]


def test_a_call_gets_the_number_that_its_twin_passes(tmp_path):
    assert "layer(b=7)\nlayer(b=7)" in proposed(tmp_path, "layer(b=7)\nlayer()")


def test_a_fraction_that_the_reference_lacks_is_suspect(tmp_path):
    found = list(proposed(tmp_path, "x = 1.702\ny = 1.25", Clues(constants=[1.702])))
    assert found.index("x = 1.702\ny = 1.0") < found.index("x = 1.0\ny = 1.25")


def test_parts_that_nothing_reads_are_joined_again(tmp_path):
    body = "ops, x = np, np.ones(4)\nq, k = np.split(x, 2)\nq = q * 2\n{}return x"
    assert body.format("x = ops.concat((q, k), axis=-1)\n") in proposed(tmp_path, body.format(""))


def test_a_value_is_followed_back_to_the_condition_that_skips_its_write(tmp_path):
    body = """
        def store():
            config.window = 0
        if config.heads > 9:
            store()
        if config.heads > 8:
            other = 1
        return config.window
    """
    statements = watched(tmp_path, body).statements
    texts = {own.file.text(own.node): Part(own) for own in statements}
    reached = DataFlow(statements).distances({texts["return config.window"]: 0}, by_guards=False)
    assert texts["config.heads > 9"] in reached
    assert texts["config.heads > 8"] not in reached


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("x = 1\ny = config\nreturn y", ["x"]),
        ("x = 1\nx = config\nreturn x", ["x"]),
        ("x = config\nx = x.heads\nreturn x", []),
        ("x = 1\nif not config:\n    return x", []),
        ("x = 1\nif not config:\n    x = 2\nreturn x", []),
        ("x = config\nreturn lambda: x", []),
        (
            "for n in 0, 1:\n if n:\n  x = 1\n else:\n  x = 2\n layer(x, config)",
            [],
        ),
        ("x = config\nfor _ in (1, 2):\n    layer(x)\n    x = 2", []),
        ("for _ in (1, 2):\n    x = config\n    x = layer(x)", ["x"]),
        ("x = 0\nx += 1\nreturn x", ["config"]),
    ],
)
def test_what_nothing_reads(tmp_path, body, names):
    own = next(own for own in watched(tmp_path, body).statements if own.function.name == "run")
    assert [name for _, name in unread_in(own.file, own.function)] == names


def test_a_step_that_only_the_values_get_is_written_for_the_keys(tmp_path):
    body = "key = value = 1\nstore_k = store_v = layer\n{}store_v(value, b=2)"
    assert body.format("store_k(key, b=2)\n") in proposed(tmp_path, body.format(""))


def test_a_step_goes_before_a_branch_that_reads_its_value_and_does_not_run(tmp_path):
    body = "x, shift = np.ones(2), 3\n{}if not config:\n    x = x * 2\nreturn x"
    assert body.format("x = x + shift\n") in proposed(tmp_path, body.format(""))


def test_a_step_takes_the_place_of_a_pass(tmp_path):
    body = "x, shift = np.arange(2), 3\nif config:\n    {}\nreturn x"
    assert body.format("x = x + shift") in proposed(tmp_path, body.format("pass"))


def test_none_is_replaced_by_what_was_made_for_it(tmp_path):
    body = "mask_params = Config()\nlayer(mask={})"
    assert body.format("mask_params") in proposed(tmp_path, body.format("None"))


def test_a_part_that_has_a_flag_follows_it_and_is_not_left_out(tmp_path):
    body = "has_mask = False\nlayer(mask={})"
    found = proposed(tmp_path, body.format("config"))
    assert body.format("config if has_mask else None") in found
    assert "has_mask = False\nlayer()" not in found


def test_layers_may_be_counted_from_1(tmp_path):
    body = "for at in range(4):\n    is_local = {} % config.heads"
    assert proposed(tmp_path, body.format("at"))[body.format("(at + 1)")].no_patch is None


@pytest.mark.parametrize(
    ("body", "end"),
    [
        ("shift = config.heads\nreturn 1", "shift = config.heads"),
        ("if config:\n    pass\nreturn 1", "pass"),
        ("shift, scale = 1, 2\nreturn scale", None),
    ],
)
def test_a_line_that_runs_for_nothing_is_found_near_the_fault(tmp_path, body, end):
    start = Start(file="port.py", line=(HEADER + body).count("\n") + 1, distance=0)
    ordering = Ordering(watched(tmp_path, body), Clues(starts=[start]), has_port=True)
    ordering.from_the_fault()
    found = ordering.loose_end()
    assert (found and found.file.text(found.node)) == end


@pytest.mark.parametrize(
    ("written", "wrong"), [("3 * config.heads", 3.464), ("3 / config.window", 0.433)]
)
def test_an_edit_that_makes_the_wrong_number_right_comes_first(tmp_path, written, wrong):
    body = "import math\nx = math.sqrt({})"
    found = proposed(tmp_path, body.format(written), Clues(wrong=[wrong], right=[0.866]))
    assert next(iter(found)) == body.format("3 / config.heads")


def test_to_leave_out_what_was_computed_for_an_argument_only_goes_round_it(tmp_path):
    found = proposed(tmp_path, "size = config.heads * 2\nlayer(a=size, b=3)")
    assert found["size = config.heads * 2\nlayer(b=3)"].bypasses
    assert not found["size = config.heads * 2\nlayer(a=size)"].bypasses


def test_a_field_with_a_factory_gets_what_was_made_for_it(tmp_path):
    body = (
        "import dataclasses as d\n"
        "Made = d.make_dataclass('Made', [('layer_kinds', list, d.field(default_factory=list))])\n"
        "kinds = ['full']\nMade({})"
    )
    assert body.format("layer_kinds=kinds") in list(proposed(tmp_path, body.format("")))[:3]


def test_the_factors_of_1_around_an_edit_are_named_for_its_proof(tmp_path):
    body = "def ramp(x):\n    return x - 3\nfactor, base = 1.0, 2.0\nreturn ramp(4) * factor * base"
    statements = watched(tmp_path, body).statements
    inner = next(own for own in statements if own.function.name == "ramp")
    own = next(proposals_for(inner, Context(DataFlow(statements), Clues(), {})))
    assert mend_of(own, [], None).rests_on == {"factor": 1}


@pytest.mark.parametrize("callee", ["type(self)", "self.__class__", "super().copy"])
def test_a_layer_that_builds_its_shards_hands_its_settings_on(tmp_path, callee):
    body = textwrap.dedent(f"""\
        class Base:
            def __init__(self, window=0):
                self.window = window
            def copy(self, window=0):
                return window
        class Own(Base):
            def run(self):
                return {callee}(%s)
        Own(16).run()""")
    assert body % "window=self.window" in proposed(tmp_path, body % "")


def test_no_edit_is_tried_that_cannot_change_a_choice(tmp_path):
    found = proposed(tmp_path, "on = True\nx = 5 if config.is_tied else 7")
    assert "on = True\nx = 6 if config.is_tied else 7" in found
    assert "on = True\nx = 5 if config.is_tied else 8" not in found
    assert "on = True\nx = 5 if on else 7" not in found


def test_a_flag_that_alone_differs_among_the_layers_is_a_patch(tmp_path):
    body = "for is_local in (True, False):\n    x = 5 if {} else 7"
    found = proposed(tmp_path, body.format("config.is_tied"))
    assert found[body.format("is_local")].no_patch is None


def test_what_a_comprehension_reads_of_its_items_is_edited(tmp_path):
    body = "from pathlib import Path\nbatch = [Path('a.b')]\nx = [own.{} for own in batch]"
    assert body.format("stem") in proposed(tmp_path, body.format("name"))


def test_a_flag_that_is_written_out_is_proved_with_the_spare_one_moved(tmp_path):
    own = proposed(tmp_path, "layer(False)")["layer(True)"]
    assert mend_of(own, [], None).rests_on == {"is_tied": True}


def test_whatever_is_handed_the_checkpoint_is_an_adapter(tmp_path):
    body = """
        def convert(weights):
            return layer(1)
        convert({"q": type("SafetensorWeights", (), {})()})
    """
    statements = watched(tmp_path, body).statements
    adapting = {own.file.text(own.node) for own in statements if own.adapts}
    assert adapting == {"return layer(1)", "return a"}


@pytest.mark.parametrize("clues", [Clues(wrong=[1], right=[0.25]), Clues(wrong=[4], right=[1])])
def test_an_argument_that_was_left_out_may_be_a_formula(tmp_path, clues):
    assert "layer(factor=config.window**-0.5)" in proposed(tmp_path, "layer()", clues)


def test_a_formula_is_worked_out_with_what_its_calls_returned(tmp_path):
    body = "def width(own):\n    return own.window\nx = (1.0 {} width(config)) ** 0.5"
    found = proposed(tmp_path, body.format("*"), Clues(wrong=[4.0], right=[0.25]))
    assert found[body.format("/")].oddness < 0


def test_a_residual_is_kept_again_before_its_source_is_overwritten(tmp_path):
    body = "x = np.ones(2)\nkept = x\nx = kept + x * 2\n{}x = x * 3\nreturn kept + x"
    assert body.format("kept = x\n") in proposed(tmp_path, body.format(""))


def test_a_stale_variable_is_made_again_by_the_layer_that_is_never_called(tmp_path):
    body = textwrap.dedent("""\
        class Module:
            def __call__(self, x):
                return x
        class Block:
            def run(self, x):
                normed = self.first(x)
                x = x + normed
                {}return x + normed
        own = Block()
        own.first, own.second = Module(), Module()
        own.alias = own.first
        own.run(np.ones(2))""")
    statements = (execution := watched(tmp_path, body.format(""))).statements
    last = next(own for own in statements if own.file.text(own.node) == "return x + normed")
    found = proposals_for(last, Context(DataFlow(statements), Clues(), execution.shapes))
    added = {own.new for own in found}
    assert "normed = self.second(x)" in added
    assert "normed = self.alias(x)" not in added


def test_a_function_for_another_type_takes_no_others_place(tmp_path):
    body = textwrap.dedent("""\
        class Sizes:
            @staticmethod
            def own(config: Config): return 1
            @staticmethod
            def alike(config: Config): return 2
            @staticmethod
            def foreign(config: dict): return 3
        return Sizes.{}(config)""")
    found = proposed(tmp_path, body.format("own"))
    assert body.format("alike") in found
    assert body.format("foreign") not in found


def test_a_slip_in_a_value_comes_before_leaving_that_value_out(tmp_path):
    execution = watched(tmp_path, "shift = 2 / 4\nx = np.ones(2)\nreturn layer(x, window=shift)")
    ordering = Ordering(execution, Clues(), has_port=True)
    every = {(own.old, own.new): own for own in ordering.from_the_fault()}
    cut = replace(every["window=shift", ""], oddness=0, bypasses=False)
    assert ordering.best_first([cut, every["/", "*"]])[0] is every["/", "*"]
    assert ordering.best_first([cut, every["np.ones", "np.zeros"]])[0] is cut


def test_a_constructor_reads_only_what_it_has_set_by_then(tmp_path):
    body = """
        class Own:
            def __init__(self):
                self.early_window = 4
                layer(window=0)
                self.late_window = 8
        Own()
    """
    statements = (execution := watched(tmp_path, body)).statements
    call = next(own for own in statements if own.file.text(own.node) == "layer(window=0)")
    found = proposals_for(call, Context(DataFlow(statements), Clues(), execution.shapes))
    assert {own.new for own in found if own.new.startswith("self.")} == {"self.early_window"}


def test_a_step_that_spoils_the_right_number_is_the_first_to_go(tmp_path):
    found = proposed(tmp_path, "x = config.rope_theta**0.5", Clues(wrong=[707.1], right=[5e5]))
    assert next(iter(found)) == "x = config.rope_theta"


def test_a_function_with_the_arguments_name_gives_way_to_no_other(tmp_path):
    body = textwrap.dedent("""\
        class Sizes:
            @staticmethod
            def get_window(config): return 1
            @staticmethod
            def get_width(config): return 2
        layer(window=Sizes.{}(config))""")
    assert body.format("get_window") in proposed(tmp_path, body.format("get_width"))
    assert body.format("get_width") not in proposed(tmp_path, body.format("get_window"))


@pytest.mark.parametrize(
    "table",
    [
        '{"out": "o", "q_ln": "%s_norm", "k_ln": "%s_norm"}',
        '[("out", "o"), ("q_ln", "%s_norm"), ("k_ln", "%s_norm")]',
    ],
)
def test_names_that_a_table_crosses_are_the_first_to_be_exchanged(tmp_path, table):
    found = proposed(tmp_path, "names = " + table % ("k", "q"))
    assert next(iter(found)) == "names = " + table % ("q", "k")


@pytest.mark.parametrize(("read", "no_patch"), [("window", None), ("heads", NoPatch.BY_CHANCE)])
def test_a_size_in_a_formula_is_a_patch_only_if_the_reference_reads_it(tmp_path, read, no_patch):
    found = proposed(tmp_path, "x = 1 / config.heads", Clues(settings=[read]))
    assert found["x = 1 / config.window"].no_patch == no_patch
