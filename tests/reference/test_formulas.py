"""The reference's code is quoted as it ran: bare, bounded, and with the values that it reads."""

import runpy

import torch
from torch import nn
from transformers import AutoConfig
from transformers.models.apertus.modeling_apertus import ApertusMLP
from transformers.models.llama import modeling_llama

from maxparity.reference.replay.formulas import MOST_LINES, formulas_of, quoted_line
from maxparity.reference.replay.frames import modelling_file
from maxparity.reference.replay.rerun import Rerun


def lines_of(call, given, home):
    rerun = Rerun(call, given, lambda frames: quoted_line(frames, home))
    return [operation.source for operation in rerun.tape.operations[1:]]


def test_an_activation_is_quoted_by_its_body_and_then_its_call():
    mlp = ApertusMLP(AutoConfig.for_model("apertus", hidden_size=8, intermediate_size=8)).float()
    line = lines_of(mlp, torch.randn(3, 8), modelling_file(mlp))[1]
    body, call = line.formulas
    assert "self.act_fn(" in line.text
    assert "self.act_fn(" in call.code
    assert (body.file, "torch.expm1(" in body.code) == ("transformers/activations.py", True)
    assert body.values["self.beta"] == "0.5"
    assert body.values["self.alpha_p"].endswith("(a weight)")


def test_a_helper_that_the_line_calls_is_quoted_with_no_docstring():
    table = torch.ones(1, 3, 4)

    def rotate(x):
        return modeling_llama.apply_rotary_pos_emb(x, x, table, table)[0]

    formulas = lines_of(rotate, torch.randn(1, 2, 3, 4), modeling_llama.__file__)[0].formulas
    assert [formula.function for formula in formulas] == ["apply_rotary_pos_emb", "rotate_half"]
    assert formulas[0].values == {"unsqueeze_dim": "1"}
    assert not any('"""' in formula.code or "#" in formula.code for formula in formulas)


def test_a_long_function_is_cut_around_the_line(tmp_path):
    steps = "".join(f"    x = x + {n}\n" for n in range(100))
    (file := tmp_path / "long.py").write_text(f"def compute(x):\n{steps}    return x\n")
    line = lines_of(runpy.run_path(str(file))["compute"], torch.zeros(2), str(file))[50]
    shown = line.formulas[0].code.splitlines()
    assert len(shown[2:-1]) == MOST_LINES
    assert shown[1] == shown[-1] == "    ..."
    assert shown[2 + MOST_LINES // 2] == "    x = x + 50"


def test_a_module_is_quoted_with_its_attributes_unless_it_is_pytorchs_own():
    (formula,) = formulas_of(modeling_llama.LlamaRMSNorm(4, eps=0.25))
    assert formula.text.endswith("# self.variance_epsilon = 0.25")
    assert formulas_of(nn.LayerNorm(4)) == []
