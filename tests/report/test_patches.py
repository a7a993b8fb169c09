"""fix.patch, and a finding's patch wherever it is shown. The findings are given their patches."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from maxparity.errors import InputError
from maxparity.pipeline.report import gather
from maxparity.records.verdict import Finding, Formula, Source
from maxparity.report import write
from maxparity.store import bundle, outputs
from maxparity.store.diffs import unified_diff
from support.pipeline import run_stages

SECRET = "hf_" + "q" * 24
SOURCE = f"""\
import torch
TOKEN = "{SECRET}"
FIRST = 1


def patch(model):
    # a private remark
    model.base_model.layers[1].mlp.act_fn = torch.nn.ReLU()
""".replace("\n", "\r\n").encode()
MENDED = b"torch.nn.SiLU()  # <b>```</b>"


def finding(old=b"torch.nn.ReLU()", new=MENDED, **fields):
    patch = old and unified_diff("my port.py", SOURCE, SOURCE.replace(old, new))
    words = {"cause": "activation", "status": "confirmed", "detail": "", "fix": "Apply this patch."}
    return Finding(sites=["layers.1.mlp"], patch=patch, **words, **fields)


@pytest.fixture
def report(settings, tmp_path, monkeypatch):
    """Write the reports of a one-file port, as if it had those findings."""
    (tmp_path / "my port.py").write_bytes(SOURCE)
    found = gather(run_stages(settings | {"candidate_patch": str(tmp_path / "my port.py")}))
    verdict = write.judge(found)

    def run(*findings):
        given = verdict.model_copy(update={"findings": list(findings)})
        monkeypatch.setattr(write, "judge", lambda _: given)
        return write.write_reports(found)

    return run


def shared_texts(out):
    files = bundle.unpack(out / "audit.zip")[0]
    pages = {name: (out / name).read_bytes() for name in ("report.md", "verdict.xml")}
    return b"\n".join([*files.values(), *pages.values()]).decode(errors="replace")


def test_the_printed_command_applies_all_patches_that_go_together(report, tmp_path):
    rival, other = finding(new=b"torch.nn.GELU()"), finding(b"FIRST = 1", b"FIRST = 0")
    verdict, terminal = report(finding(), finding(), rival, other)
    assert ["leaves it out" in f.fix for f in verdict.findings] == [False, False, True, False]
    command = terminal.partition("to apply the patches: ")[2].partition("\n")[0]
    subprocess.run(command, shell=True, check=True)
    expected = SOURCE.replace(b"torch.nn.ReLU()", MENDED).replace(b"FIRST = 1", b"FIRST = 0")
    assert (tmp_path / "my port.py").read_bytes() == expected


def test_fix_patch_goes_with_its_verdict_and_a_users_own_stays(report, tmp_path):
    path = tmp_path / "out/fix.patch"
    for end_it in (lambda: report(finding(None)), lambda: outputs.withdraw(path.parent)):
        report(finding())
        assert path.exists()
        end_it()
        assert not path.exists()
    path.write_text(mine := finding().patch)
    with pytest.raises(InputError, match="is not maxparity's"):
        report(finding())
    outputs.withdraw(path.parent)
    assert path.read_bytes().decode() == mine


def test_the_patch_and_both_lines_are_shown_everywhere_as_text(report, tmp_path):
    source = Source(file="my port.py", line=8, text="the line to edit")
    used_at = Source(file="max/nn/linear.py", line=70, text="the line of the op")
    verdict, terminal = report(finding(source=source, used_at=used_at))
    out = tmp_path / "out"
    assert verdict.findings[0].patch == finding().patch
    assert "  Next: Apply this patch.\n    --- a/my port.py\n" in terminal
    junit = ElementTree.parse(out / "verdict.xml").find(".//failure").text
    html, markdown = ((out / name).read_text() for name in ("report.html", "report.md"))
    for text in (terminal, junit, markdown, html):
        assert text.index("the line to edit") < text.index("the line of the op")
        assert "+    model.base_model.layers[1].mlp.act_fn = torch.nn.SiLU()" in text
        assert "\ufffd" not in text.partition("Apply this patch.")[2][:400]
    assert "&lt;b&gt;```&lt;/b&gt;" in html
    assert "````diff\n--- a/my port.py\n" in markdown
    assert "it shows at" not in report(finding(source=source, used_at=source))[1]


def test_what_is_shared_has_only_the_lines_that_change(report, tmp_path):
    report(finding())
    assert "a private remark" not in shared_texts(tmp_path / "out")
    bundled = json.loads(bundle.unpack(tmp_path / "out/audit.zip")[0]["verdict.json"])
    patch = bundled["findings"][0]["patch"].encode()
    subprocess.run(["patch", "-p1"], input=patch, cwd=tmp_path, check=True)
    assert (tmp_path / "my port.py").read_bytes() == SOURCE.replace(b"torch.nn.ReLU()", MENDED)


def test_no_patch_is_shown_with_a_secret_or_with_its_replacement(report, tmp_path):
    verdict, terminal = report(finding(b"FIRST = 1", b"FIRST = 0"), finding(b"TOKEN", b"KEY"))
    beside, within = verdict.findings
    assert beside.patch.endswith("@@ -3,1 +3,1 @@\n-FIRST = 1\r\n+FIRST = 0\r\n")
    assert (within.patch, within.fix[:16]) == (None, "Apply fix.patch.")
    out = tmp_path / "out"
    own = [(out / name).read_text() for name in ("verdict.json", "report.html")]
    assert SECRET not in "".join([terminal, shared_texts(out), *own])
    assert f'+KEY = "{SECRET}"' in (out / "fix.patch").read_text()


def test_formulas_stand_in_for_a_patch_and_a_models_own_are_not_shared(report, tmp_path):
    formulas = [
        Formula(file=file, line=3, function="f", code=f"return {name}(x)")
        for file, name in (("transformers/activations.py", "public"), ("modeling_x.py", "own"))
    ]
    assert "public(x)" not in report(finding(formulas=formulas))[1]
    terminal, shared = report(finding(None, formulas=formulas))[1], shared_texts(tmp_path / "out")
    assert ("public(x)" in terminal, "own(x)" in terminal) == (True, True)
    assert ("public(x)" in shared, "own(x)" in shared) == (True, False)
