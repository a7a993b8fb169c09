import hashlib
import json
import re
import shlex
from xml.etree import ElementTree

import pyarrow.parquet as pq
from transformers import BertConfig, BertModel

from maxparity.cli.arguments import gather_settings
from maxparity.records.sites import name_sites
from maxparity.report.pages.render import code_block, escape_markdown
from support.models import edit_weights, save_tokenizer

FAULT = "net.layers[1].mlp.act_fn = torch.nn.ReLU()"


def test_verdict_json_follows_the_contract(verdict_of, tmp_path):
    verdict_of(FAULT)
    verdict = json.loads((tmp_path / "out/verdict.json").read_text())
    assert (verdict["schema"], verdict["verdict"]) == (1, "graph")
    assert "layers.1.mlp" in verdict["summary"]
    assert {"sites", "cause", "status", "detail", "fix"} <= verdict["findings"][0].keys()
    assert verdict["not_checked"][0].keys() == {"check", "reason"}


def test_the_page_is_self_contained_and_prompts_stay_text(verdict_of, tmp_path):
    (tmp_path / "p.txt").write_text("<script>alert(1)</script> {{ 7 * 7 }}")
    verdict_of(FAULT, prompts=tmp_path / "p.txt")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert not re.search(r"<script>alert|<link|\bsrc=|\bhref=(?!\"#)|url\(", page)
    assert page.count('<path class="origin"') == 1


def test_markdown_stays_text():
    assert (
        escape_markdown("a|b\n<i> self_attn _x_ @me") == r"a\|b \<i\> self_attn \_x\_ @<!-- -->me"
    )


def test_every_entry_is_parquet_with_a_manifest(verdict_of, tmp_path):
    verdict_of(FAULT, store=tmp_path / "store")
    entries = list((tmp_path / "store").glob("*/[0-9a-f]*"))
    assert len(entries) == 7
    for entry in entries:
        manifest = json.loads((entry / "manifest.json").read_text())
        assert manifest["key"] == entry.name
        tables = manifest["files"].keys() - {"log.txt"}
        assert tables
        for name in tables:
            assert pq.read_metadata(entry / name).format_version
            assert (
                hashlib.sha256((entry / name).read_bytes()).hexdigest() == manifest["files"][name]
            )


def test_many_sites_get_a_short_name():
    sites = [f"layers.{n}.mlp" for n in (0, 1, 2, 7)] + ["norm", "layers.10"]
    assert name_sites(sites) == "layers.0-2,7.mlp, norm, layers.10"


def test_the_command_and_code_blocks_keep_text_as_text(verdict_of, tmp_path):
    (prompts := tmp_path / "a b; $(touch x) 'q'.txt").write_text("Hello")
    words = shlex.split(verdict_of(prompts=prompts).reproduce)
    assert words[:4] == ["maxparity", "run", "--configfile", "/dev/null"]
    assert gather_settings(None, words[4:], {})[0]["prompts"] == str(prompts)
    assert code_block("a ```` b") == "`````\na ```` b\n`````"


def test_one_fault_in_many_weights_is_one_row_of_the_audit(verdict_of, tmp_path):
    verdict_of("""
        for mlp in (layer.mlp for layer in net.layers):
            mlp.gate_proj.weight, mlp.up_proj.weight = mlp.up_proj.weight, mlp.gate_proj.weight
    """)
    for name in ("report.html", "report.md"):
        audit = (tmp_path / "out" / name).read_text().partition("Weights audit")[2]
        assert audit.count("exchanged") == 1
        assert "layers.0-2.mlp.gate_proj.weight, layers.0-2.mlp.up_proj.weight" in audit


def test_the_page_of_an_encoder_speaks_of_no_generated_text(verdict_of, tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = BertConfig(vocab_size=320, num_hidden_layers=2, **sizes)
    BertModel(config).save_pretrained(model := tmp_path / "encoder")
    save_tokenizer(model)
    verdict = verdict_of("net.encoder.layer[1].output.dense.weight *= 2", model=model)
    page = (tmp_path / "out/report.html").read_text()
    assert (verdict.verdict, "pooled embedding" in page) == ("graph", True)
    assert not re.search("Greedy text|KL divergence|through the cache", page)


def test_each_check_is_a_junit_test(verdict_of, tmp_path):
    verdict_of(FAULT)
    suite = ElementTree.parse(tmp_path / "out/verdict.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["5", "1", "4"]
    assert "Use SiLU" in suite.find("testcase[@name='compiled_graph']/failure").text


def test_a_run_that_judged_nothing_is_an_error_in_junit(verdict_of, tiny, tmp_path):
    model = edit_weights(tiny, tmp_path / "model", lambda weights: weights.pop("model.norm.weight"))
    assert verdict_of(model=model).verdict == "reference_broken"
    assert ElementTree.parse(tmp_path / "out/verdict.xml").find("testsuite").get("errors") == "1"
