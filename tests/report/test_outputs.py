import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from maxparity.cli.arguments import gather_settings
from maxparity.records.naming import name_sites
from maxparity.report.render import code_block, escape_markdown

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
    assert words[:3] == ["maxparity", "run", "--config"]
    assert gather_settings(None, words[3:], {})[0]["prompts"] == str(prompts)
    assert code_block("a ```` b") == "`````\na ```` b\n`````"


@pytest.mark.slow
def test_a_pages_command_repeats_the_run_or_stops(verdict_of, tiny, shared_store, tmp_path):
    verdict_of("net.norm.weight *= 2")
    command = (tmp_path / "out/report.md").read_text().split("```")[-2].strip()
    assert str(tmp_path) not in command

    def paste(**variables):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path} | variables
        words = ["bash", "-c", f"{command} store={shared_store}"]
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert "PORT: set it" in paste(MODEL=str(tiny), CONTROL=str(tiny)).stderr
    assert not (tmp_path / "results").exists()
    done = paste(MODEL=str(tiny), CONTROL=str(tiny), PORT=str(tmp_path / "fault.py"))
    assert "verdict: graph. The candidate differs from the reference at norm" in done.stdout
