"""Dumps that keep only a probe's last rows at most sites."""

import pytest

from maxparity.api import open_run
from maxparity.records.results import Local
from maxparity.store.layout import LOCAL
from maxparity.store.tables import read_records
from support.models import save_model

AT_TOKEN = """
def spoil(module, args, out):
    out[:, 100:101] *= 1.001
model.get_submodule("{path}").register_forward_hook(spoil)
"""
EARLY_IN_A_LONG_ONE = """
def spoil(module, args, out):
    if out.shape[1] > 512:
        out[:, 7, [3, 4]] = out[:, 7, [4, 3]]
model.lm_head.register_forward_hook(spoil)
"""
STACKED = """
net.layers[0].mlp.act_fn = torch.nn.ReLU()
net.layers[1].post_attention_layernorm.weight *= 1.05
net.layers[2].self_attn.scaling *= 2
"""


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(autouse=True)
def _every_dump_is_large(monkeypatch):
    monkeypatch.setattr("maxparity.pipeline.stages.check_reference.DUMP_BYTES", 0)


def told(verdict):
    return [(finding.sites, finding.status) for finding in verdict.findings]


def test_a_right_candidate_passes_in_less_room(verdict_of, settings):
    def measured(**overrides):
        verdict, run = verdict_of(**overrides), open_run(settings["out"])
        assert verdict.verdict == "parity"
        rows = {
            len(run.tensor(side, f"layers.1.{name}:out", "long"))
            for side in ("reference", "candidate")
            for name in ("mlp", "self_attn")
        }
        size = sum(file.stat().st_size for file in (run.entry("dump_max") / "tensors").iterdir())
        local = read_records(run.entry("compare") / LOCAL, Local)
        return rows, size, {row.tokens for row in local}

    few, small, judged = measured()
    every, large, judged_whole = measured(all_rows=True)
    assert few == {16}
    assert len(judged) == 1
    assert judged == judged_whole
    assert len(every) == 1 < 256 < min(every)
    assert small < 0.7 * large


def test_the_rows_left_out_carry_no_error_to_other_sites(verdict_of):
    sites = ["layers.0.mlp", "layers.1.post_attention_layernorm", "layers.2.self_attn"]
    assert told(verdict_of(STACKED)) == [([site], "confirmed") for site in sites]


@pytest.mark.parametrize("site", ["layers.1.post_attention_layernorm", "layers.1.mlp", "lm_head"])
def test_a_fault_in_a_row_left_out_is_diagnosed_at_its_site(verdict_of, site):
    verdict = verdict_of(AT_TOKEN.format(path=site if site == "lm_head" else f"model.{site}"))
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.sites[0][: len(site)]) == ("graph", site)
    assert "position 100 of probe long" in finding.detail
    assert "Nothing fails before position 100." in finding.evidence


def test_masked_padding_spoils_no_row_that_is_left_out(verdict_of):
    padded = """
        def pad(module, args, out):
            return torch.nn.functional.pad(out, (0, 8), value=-1e30)
        model.lm_head.register_forward_hook(pad)
    """
    assert verdict_of(padded).verdict == "parity"


def test_a_long_prompt_of_the_users_blames_no_later_attention(verdict_of, tmp_path):
    model = save_model(tmp_path / "model", max_position_embeddings=1024)
    (tmp_path / "prompts.txt").write_text("zq " * 200)
    fault = "net.layers[0].mlp.act_fn = torch.nn.ReLU()"
    verdict = verdict_of(fault, model=model, prompts=tmp_path / "prompts.txt")
    assert told(verdict) == [(["layers.0.mlp"], "confirmed")]
    verdict = verdict_of(EARLY_IN_A_LONG_ONE, model=model, prompts=tmp_path / "prompts.txt")
    assert told(verdict) == [(["lm_head"], "unexplained")]


def test_a_fault_of_decoding_is_located_where_the_reference_kept_no_rows(verdict_of):
    verdict = verdict_of("""
        def shift(module, args, kwargs):
            at = kwargs["position_ids"]
            if at.numel() == 1 and at[0, 0] == 128:
                return args, {"position_ids": at - 128}
        net.rotary_emb.register_forward_pre_hook(shift, with_kwargs=True)
    """)
    (finding,) = verdict.findings
    assert (finding.condition, finding.shortest_prompt) == ("incremental_decode", 128)
    assert finding.sites == ["layers.0.self_attn"]
