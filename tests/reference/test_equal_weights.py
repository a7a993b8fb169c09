import torch
from transformers import AutoModelForCausalLM

from maxparity.reference.load.structure import Structure
from maxparity.reference.probe.health import equal_weights
from support.models import save_mixture, save_model


def test_norms_of_ones_are_equal_and_tied_weights_are_not(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, tie_word_embeddings=True))
    assert equal_weights(Structure(model)) == []
    with torch.no_grad():
        for norm in (model.model.norm, *(layer.input_layernorm for layer in model.model.layers)):
            norm.weight.fill_(1)
        model.model.layers[1].input_layernorm.weight[1] = 2
    assert equal_weights(Structure(model)) == [
        ["layers.0.input_layernorm.weight", "layers.2.input_layernorm.weight", "norm.weight"]
    ]


def test_experts_that_are_copies_are_equal(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_mixture(tmp_path, "mixtral"))
    stack = model.model.layers[0].mlp.experts.down_proj.data
    stack[4] = stack[0]
    assert equal_weights(Structure(model)) == [
        ["layers.0.mlp.experts.0.down_proj", "layers.0.mlp.experts.4.down_proj"]
    ]
