"""audit.zip, `maxparity verify` and `maxparity reproduce`."""

import json
import os
import random
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from maxparity.report.bundle import audit
from maxparity.store import bundle
from support.command import in_process, maxparity

FAULT = "net.layers[1].mlp.act_fn = torch.nn.ReLU()  # a private remark"


@pytest.fixture
def audit_zip(verdict_of, tmp_path):
    verdict_of(FAULT)
    return tmp_path / "out/audit.zip"


def rezip(source, changes):
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(source, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return source


def test_verify_recomputes_the_figures_with_no_framework(audit_zip):
    status, output = maxparity(
        "verify", audit_zip, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.split("|")[-1].strip() for line in output.splitlines()}
    assert status == 0
    assert "error at layers.1.mlp without the cause" in output
    assert "error at layers.1.mlp with it" in output
    assert not imported & {"torch", "max", "transformers"}


def test_verify_says_what_the_bundle_holds(audit_zip, tiny):
    text = in_process("verify", audit_zip)[1]
    found = json.loads(in_process("verify", audit_zip, "--json")[1])
    assert (found["verified"], found["verdict"], found["model"]) == (True, "graph", tiny.name)
    assert (found["maxparity"], list(found["port"]["files"])) == (
        version("maxparity"),
        ["fault.py"],
    )
    assert found["versions"]["reference"]["transformers"] == version("transformers")
    for words in ("verdict: graph.", f"model: {tiny.name}", f"maxparity: {version('maxparity')}"):
        assert words in text
    status, output = in_process("verify", rezip(audit_zip, {"report.md": b""}), "--json")
    assert (status, json.loads(output)["verified"]) == (1, False)


def test_the_ports_code_around_a_finding_is_bundled_only_if_asked(verdict_of, tmp_path):
    patch = """
        def forward(x, own=net.layers[1].mlp.forward):
            # a private remark, with hf_qqqqqqqqqqqqqqqqqqqqqqqq
            return own(x).clamp(max=0.5)
        net.layers[1].mlp.forward = forward
    """
    for is_asked in (False, True):
        verdict_of(patch, audit_port=is_asked)
        files = bundle.unpack(tmp_path / "out/audit.zip")[0]
        assert "a private remark, with REDACTED" in (tmp_path / "out/report.html").read_text()
        holders = {name for name, data in files.items() if b"private remark" in data}
        assert holders == ({"report.html", "port/fault.py"} if is_asked else set())
        assert b"max=0.5" in files["verdict.json"]
        assert b'"fault.py"' in files["bisect/result.json"]
        assert b"max=0.5" not in files["bisect/result.json"]


def test_any_changed_byte_fails(audit_zip):
    data = audit_zip.read_bytes()
    ends = [*range(60), *range(len(data) - 200, len(data))]
    for at in ends + random.Random(0).sample(range(len(data)), 100):
        audit_zip.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(bundle.BundleError):
            bundle.unpack(audit_zip)


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({}, 0, "verified"),
        ({"report.md": b"other"}, 1, "differs from its digest"),
        ({"extra.txt": b""}, 1, "not in the index"),
        ({"../outside": b""}, 1, "leave the folder"),
        ({"/outside": b""}, 1, "leave the folder"),
        ({"large": bytes(9 << 20)}, 1, "unpack past 8 MiB"),
    ],
)
def test_a_repacked_bundle(audit_zip, monkeypatch, changes, status, words):
    monkeypatch.setattr(bundle, "MOST_UNPACKED", 8 << 20)
    found, output = in_process("verify", rezip(audit_zip, changes))
    assert found == status
    assert words in output


def test_a_figure_that_its_slice_does_not_give_fails(audit_zip):
    files, _ = bundle.unpack(audit_zip)
    verdict = json.loads(files["verdict.json"])
    verdict["findings"][0]["figures"][1]["value"] /= 2
    audit_zip.write_bytes(bundle.pack(files | {"verdict.json": json.dumps(verdict).encode()}, []))
    status, output = in_process("verify", audit_zip)
    assert status == 1
    assert "is stated as" in output


def test_nothing_private_is_shared(verdict_of, tiny, tmp_path, monkeypatch):
    secret = "hf_" + "q" * 30
    monkeypatch.setenv("MY_PASSWORD", "correct-horse-battery")
    (tmp_path / "p.txt").write_text(f"Use {secret}\nand correct-horse-battery")
    verdict_of(FAULT, prompts=tmp_path / "p.txt")
    files, _ = bundle.unpack(tmp_path / "out/audit.zip")
    assert {"plan.json", "compare/local.parquet", "dump_max/manifest.json"} <= files.keys()
    assert json.loads(files["plan.json"])["reference"]["environment"]["packages"]["pytest"]
    for text in (
        f"{tmp_path}/",
        str(tiny),
        f"{Path.home()}/",
        secret,
        "horse-battery",
        "private remark",
    ):
        assert [name for name, data in files.items() if text.encode() in data] == []
    verdict_of(FAULT, audit_port=True)
    assert b"private remark" in bundle.unpack(tmp_path / "out/audit.zip")[0]["port/fault.py"]


def test_what_does_not_fit_is_left_out_and_named(verdict_of, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "MOST_BYTES", 300_000)
    verdict_of(FAULT)
    status, output = in_process("verify", tmp_path / "out/audit.zip")
    assert (tmp_path / "out/audit.zip").stat().st_size < 300_000
    assert status == 0
    assert "left out for its size" in output


@pytest.mark.slow
def test_reproduce_reruns_the_case_and_lists_what_differs(verdict_of, settings, tiny, tmp_path):
    (tmp_path / "p.txt").write_text("Hello there")
    verdict_of(FAULT, audit_port=True, prompts=tmp_path / "p.txt")
    files, _ = bundle.unpack(audit_zip := tmp_path / "out/audit.zip")
    plan = json.loads(files["plan.json"])
    plan["reference"]["environment"]["versions"]["torch"] = "1.0"
    plan["config"]["reference_python"] = "/bin/false"
    audit_zip.write_bytes(bundle.pack(files | {"plan.json": json.dumps(plan).encode()}, []))
    words = [
        "reproduce",
        audit_zip,
        "--model",
        tiny,
        f"control_model={tiny}",
        "--store",
        settings["store"],
    ]
    status, output = maxparity(*words, cwd=tmp_path)
    assert status == 2
    assert "--trust-port" in output
    status, output = maxparity(*words, "--trust-port", cwd=tmp_path)
    assert status == 0, output
    assert "reference's torch: 1.0 then" in output
    assert output.endswith("reproduced: graph then, graph now.\n")
