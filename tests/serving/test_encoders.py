"""Embedding models: sentence-transformers' own, and seeded ones with faulty ports."""

import json
import re
import textwrap

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, BertConfig

from benchmarks.families import FAMILIES, seeded
from maxparity.errors import InputError
from maxparity.store.checkpoints.models import resolve_model

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PORT = """\
from max.graph import ops
from max.pipelines.architectures.bert import bert_arch, graph

ARCHITECTURES = [bert_arch]
"""


def save_bert(folder, pooling=None):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = BertConfig(num_hidden_layers=2, initializer_range=0.1, **sizes)
    AutoModel.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    return with_pooling(folder, pooling) if pooling else folder


def with_pooling(folder, pooling, *more):
    paths = {"Pooling": "1_Pooling"} | dict.fromkeys(more, "")
    modules = [{"path": p, "type": f"sentence_transformers.models.{n}"} for n, p in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"), "mean_tokens")


@pytest.fixture
def check(verdict_of_port, bert, tmp_path):
    def run(port=None, **settings):
        if port:
            (folder := tmp_path / "my_bert").mkdir()
            (folder / "__init__.py").write_text(PORT + textwrap.dedent(port))
            settings["custom_architectures"] = str(folder)
        return verdict_of_port(**{"model": bert, "compile": "never"} | settings)

    return run


def causes(verdict):
    return [(finding.cause, finding.status, finding.sites) for finding in verdict.findings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [MINILM, pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.long)],
)
def test_maxs_own_encoders_have_right_layers_and_neither_normalise_nor_truncate(check, model):
    verdict = check(model=model)
    assert (verdict.verdict, verdict.checked["traced_graph"]) == ("harness", "passed")
    assert causes(verdict) == [("normalisation", "confirmed", []), ("truncation", "confirmed", [])]


@pytest.mark.slow
def test_a_wrong_activation_has_its_site_and_its_line(check):
    verdict = check(
        """
        class Intermediate(graph.BertIntermediate):
            def __call__(self, x):
                return ops.relu(self.dense(x))

        graph.BertIntermediate = Intermediate
        """
    )
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.status) == ("graph", "confirmed")
    assert finding.sites == [f"encoder.layer.{n}.intermediate" for n in range(2)]
    assert finding.source.text == "return ops.relu(self.dense(x))"


@pytest.mark.slow
def test_attention_to_the_padding_shows_in_a_mixed_batch(check):
    verdict = check(
        """
        attend = graph.BertSelfAttention.__call__
        graph.BertSelfAttention.__call__ = lambda self, x, mask: attend(self, x, mask * 0)
        """
    )
    assert verdict.verdict == "decode_state"
    assert causes(verdict) == [("mixed_batch", "suspected", ["encoder.layer.0.attention"])]


@pytest.mark.slow
def test_a_pooling_that_the_checkpoint_does_not_ask_for_is_named(check, tmp_path):
    verdict = check(model=str(save_bert(tmp_path / "cls", "cls_token")))
    assert causes(verdict) == [("pooling", "confirmed", [])]
    assert "the mean of the tokens; the checkpoint asks for the first" in verdict.findings[0].detail


@pytest.mark.slow
def test_maxs_qwen3_embedding_takes_the_last_token_and_normalises(check, tmp_path):
    model = with_pooling(seeded(tmp_path / "qwen3", FAMILIES["qwen3"]), "lasttoken", "Normalize")
    verdict = check(model=str(model), devices="gpu")
    states = [verdict.checked[name] for name in ("traced_graph", "decoding", "tokenizer")]
    assert (states, verdict.findings) == (["passed"] * 3, []), verdict.summary


@pytest.mark.long
def test_maxs_mean_is_compiled_to_a_sum(check):
    verdict = check(compile="auto")
    assert (verdict.verdict, verdict.checked["traced_graph"]) == ("graph", "passed")
    (finding,) = verdict.findings
    assert re.search(r"of (\d+) tokens, it is \1 times the mean.*as MAX compiles", finding.detail)


@pytest.mark.long
def test_a_right_encoder_is_compiled_once_and_served(check, tmp_path):
    port = """
        own = graph.BertModel.__call__

        def normalised(self, *inputs):
            x = own(self, *inputs)
            return x * ops.rsqrt(ops.sum(x * x)) if self.pool_outputs else x

        graph.BertModel.__call__ = normalised

        class Model(bert_arch.pipeline_model):  # so that the server's worker imports this file
            pass

        import dataclasses
        ARCHITECTURES = [dataclasses.replace(bert_arch, pipeline_model=Model)]
    """
    model = with_pooling(save_bert(tmp_path / "model"), "mean_tokens", "Normalize")
    verdict = check(port, model=str(model), compile="auto")
    assert (verdict.verdict, set(verdict.checked.values())) == ("parity", {"passed"})


def test_a_pytorch_encoder_is_parity(check, tiny):
    verdict = check(candidate_backend="torch", control_model=str(tiny))
    assert (verdict.verdict, verdict.findings) == ("parity", [])


def test_a_model_without_its_pooling_folder_is_refused(tmp_path):
    (save_bert(tmp_path, "mean_tokens") / "1_Pooling/config.json").unlink()
    with pytest.raises(InputError, match="with its subfolders"):
        resolve_model("model", str(tmp_path))
