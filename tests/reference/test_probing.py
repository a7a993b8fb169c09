import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from maxparity.records.probes import Prompt
from maxparity.reference.probe.probing import make_probe
from support.models import save_model


def test_a_continuation_never_takes_a_padding_id(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, vocab_size=336))
    tokenizer, ids = AutoTokenizer.from_pretrained(tmp_path), [5, 6, 7]
    model.lm_head.weight.data[len(tokenizer) :] *= 10
    logprobs = model(torch.tensor([ids])).logits[0, -1].detach().log_softmax(0)
    assert logprobs.argmax() >= len(tokenizer)
    probe = make_probe(model, tokenizer, Prompt(name="p", text="a"), ids, torch.device("cpu"))
    assert max(choice.token for step in probe.choices for choice in step) < len(tokenizer)
    assert probe.continuation == [step[0].token for step in probe.choices]
    assert abs(probe.choices[0][0].logprob - logprobs[probe.continuation[0]]) < 1e-4
