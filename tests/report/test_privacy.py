"""Secrets are hidden in what is shown, and hiding them changes nothing else."""

import json
from types import SimpleNamespace

import pytest

from maxparity.api import open_run
from maxparity.records.diagnosis import Divergence
from maxparity.records.verdict import Finding
from maxparity.report.bundle.audit import audit_bundle
from maxparity.report.privacy import Scrubber, without_environment
from maxparity.store import bundle
from support.pipeline import run_stages, write_reports

FAULT = "net.embed_tokens.weight *= 2\n"
KEYS = [
    "sk-proj-Zq81LmXw03TbYc72NvRd",
    "AKIAQ7RZ4MW2XK9TB3LD",
    "9f8e7d6c5b4a39281706f5e4d3c2b1a0",
    "tr0ub4dor&3",
]


def holders(out, text):
    files = bundle.unpack(out / "audit.zip")[0]
    return [name for name, data in files.items() if text.encode() in data]


@pytest.fixture
def plan(settings):
    return run_stages(settings, until="preflight").plan


def test_hiding_changes_no_verdict_and_no_name(verdict_of, tmp_path, monkeypatch):
    (tmp_path / "p.txt").write_text("What is a Bearer token for?\nMy password: embed_tokens9")
    plain = verdict_of(FAULT, prompts=tmp_path / "p.txt")
    assert plain.findings[0].sites == ["embed_tokens"]
    assert holders(tmp_path / "out", "What is a Bearer token for?")
    for name, value in {"A": "embed_tokens", "B": "graph", "C": plain.findings[0].status}.items():
        monkeypatch.setenv(f"{name}_SECRET", value)
    hidden = verdict_of(FAULT, prompts=tmp_path / "p.txt")
    bundled = json.loads(bundle.unpack(tmp_path / "out/audit.zip")[0]["verdict.json"])
    assert (hidden.verdict, bundled["verdict"]) == ("graph", "graph")
    assert [(f["sites"], f["cause"], f["status"]) for f in bundled["findings"]] == [
        (f.sites, f.cause, f.status) for f in plain.findings
    ]
    assert "embed_tokens" in hidden.summary


def test_a_long_token_is_no_secret(plan):
    tokens = {"candidate_token": " internationalization", "reference_token": "<|endoftext|>"}
    found = Divergence(probe="short", step=0, context="", top=[], most_different=[], **tokens)
    assert Scrubber(plan).record(found) == found


def test_keys_in_a_prompt_are_hidden_with_their_tokens(settings, tmp_path):
    (tmp_path / "p.txt").write_text("Use {} and {} or {}; the password is {}\nHi".format(*KEYS))
    route = run_stages(settings | {"prompts": str(tmp_path / "p.txt")})
    plan = route.plan
    assert "hold your prompts" in write_reports(route)[1]
    assert [key for key in KEYS if holders(plan.out, key[:9])] == []
    files = bundle.unpack(plan.out / "audit.zip")[0]
    probes = json.loads(files["check_reference/probes.json"])
    private, public = (probe for probe in probes if probe["prompt"]["name"].startswith("user"))
    assert (private["prompt_ids"], set(private["pieces"])) == ([], {"█"})
    assert "".join(public["pieces"]).startswith("Hi")
    quote = Finding(sites=[], cause="x", status="suspected", detail="after 'Xw03TbY'", fix="")
    assert Scrubber(plan).record(quote).detail == "after 'REDACTED'"
    assert "your prompts" not in write_reports(run_stages(settings))[1]


def test_no_variable_that_a_port_prints_is_shared_even_by_a_later_run(
    verdict_of, tmp_path, monkeypatch
):
    values = {
        "DSN": "Server=db;Pwd=x7#k",
        "WORD": "swordfish",
        "DB_PIN": "48213",
        "LINES": "a\nb c!",
    }
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    patch = f"""
        import glob, os
        for path in glob.glob({str(tmp_path / "out/logs/dump_max-*")!r}):  # where a worker prints
            with open(path, 'a') as log: print(os.environ, 'printed', file=log)
    """
    verdict_of(patch)
    for name in values:
        monkeypatch.delenv(name)
    verdict_of(patch)
    assert holders(tmp_path / "out", "printed") == ["dump_max/log.txt"]
    assert [v for v in values.values() if holders(tmp_path / "out", repr(v))] == []


def test_a_variable_in_an_error_is_hidden_and_one_that_names_the_model_is_not(plan, monkeypatch):
    monkeypatch.setenv("UPSTREAM", "k3J9x-77qLm")
    monkeypatch.setenv("CHECKED", "my-org/model-7b")
    scrub = Scrubber(plan.model_copy(update={"config": {"model": "my-org/model-7b"}}))
    assert scrub("my-org/model-7b raised k3J9x-77qLm") == "my-org/model-7b raised REDACTED"


def test_a_variable_that_names_a_folder_leaves_its_path_to_be_replaced(plan, monkeypatch):
    monkeypatch.setenv("PROJECT", plan.out.parent.name)
    assert Scrubber(plan)(without_environment(f"in {plan.out}/logs", plan)) == "in $OUT/logs"


def test_the_ports_source_is_scrubbed_too(verdict_of, tmp_path):
    verdict_of(f"API_KEY = '{KEYS[2]}'  # a remark", audit_port=True)
    assert holders(tmp_path / "out", "API_KEY = 'REDACTED'  # a remark") == ["port/fault.py"]
    assert holders(tmp_path / "out", KEYS[2]) == []


def test_an_ops_operands_stay_out_of_the_bundle(verdict_of, tmp_path):
    verdict_of()
    run = open_run(tmp_path / "out")
    (script := tmp_path / "entry/max_op_fault").mkdir(parents=True)
    for name in ("one_op.py", "op.json", "values.npz"):
        (script / name).write_text(name)
    entry = SimpleNamespace(path=script.parent, manifest=lambda: run.verdict)
    packed = audit_bundle(run.plan, {"isolate_op": entry}, {}, [], Scrubber(run.plan))
    (tmp_path / "a.zip").write_bytes(packed)
    held = [name for name in bundle.unpack(tmp_path / "a.zip")[0] if "max_op_fault" in name]
    assert held == ["max_op_fault/one_op.py", "max_op_fault/op.json"]
