"""A broken reference or comparator ends the run with nothing concluded about the candidate."""

import pytest
import torch

from maxparity.candidate.pytorch import runner
from maxparity.errors import InputError
from maxparity.reference.noise.arithmetic import operations
from maxparity.reference.replay import validation
from maxparity.store.dumps.tensors import DumpWriter
from support.models import edit_weights

DOWN = "model.layers.1.mlp.down_proj.weight"


def structured_nonsense(weights):
    for tensor in weights.values():
        tensor += torch.linspace(-0.3, 0.3, tensor.shape[-1])


@pytest.mark.parametrize(
    ("edit", "evidence"),
    [
        (
            lambda w: w.pop(DOWN),
            f"missing from the checkpoint, so transformers made them up: {DOWN}",
        ),
        (lambda w: w.update({DOWN: w[DOWN].T.contiguous()}), "another shape"),
        (lambda w: w[DOWN][0].fill_(torch.nan), "not finite"),
        (structured_nonsense, "loss on plain English"),
    ],
)
def test_a_broken_reference(verdict_of, tiny, tmp_path, edit, evidence):
    verdict = verdict_of(reference=edit_weights(tiny, tmp_path / "broken", edit))
    assert verdict.verdict == "reference_broken"
    assert evidence in verdict.findings[0].detail
    assert [site for finding in verdict.findings for site in finding.sites] == []


def test_random_weights_get_a_note(verdict_of):
    verdict = verdict_of()
    assert verdict.verdict == "parity"
    assert any("look random" in note for note in verdict.notes)


def test_the_text_check_can_be_turned_off(verdict_of, tiny, tmp_path):
    model = edit_weights(tiny, tmp_path / "odd", structured_nonsense)
    assert verdict_of(model=model, check_text=False).verdict == "parity"


def test_an_over_long_prompt_is_refused(verdict_of, tmp_path):
    (tmp_path / "p.txt").write_text("zq " * 600)
    with pytest.raises(InputError, match=r"user-1 needs .* max_length is 512"):
        verdict_of(prompts=tmp_path / "p.txt")


def sabotage_dumper(monkeypatch, alter):
    real = DumpWriter.add

    def add(writer, probe, tap, rows, start=0):
        is_candidate = "candidate" in writer.folder.parts or "dump_max" in writer.folder.parts
        rows = alter(tap, rows) if is_candidate else rows
        if rows is not None:
            real(writer, probe, tap, rows, start)

    monkeypatch.setattr(DumpWriter, "add", add)


@pytest.mark.parametrize(
    ("alter", "check"),
    [
        (lambda tap, rows: rows * 1.5 if rows.dtype.kind == "f" else rows, "embeddings"),
        (lambda tap, rows: rows + 1 if rows.dtype.kind == "i" else rows, "token ids"),
        (lambda tap, rows: None if "layers" in tap else rows, "taps"),
    ],
)
def test_a_broken_dumper(verdict_of, monkeypatch, tmp_path, alter, check):
    sabotage_dumper(monkeypatch, alter)
    verdict = verdict_of(store=tmp_path / "store")
    assert verdict.verdict == "comparator_broken"
    assert verdict.findings[0].detail.startswith(check)
    assert not (tmp_path / "store/dump_max").exists()


def test_a_comparison_that_cannot_fail(verdict_of, monkeypatch, tmp_path):
    real = validation._PlantedRows
    monkeypatch.setattr(validation, "_PlantedRows", lambda *args: real(*args[:3], 1.0))
    verdict = verdict_of(store=tmp_path / "store")
    assert verdict.verdict == "comparator_broken"
    assert "was missed" in verdict.findings[0].detail


def test_one_diverging_site_blames_the_runtime_and_goes_on(verdict_of, monkeypatch, tmp_path):
    real = runner.load

    def load_with_a_bad_kernel(*args):
        model = real(*args)
        model.model.layers[1].mlp.act_fn = torch.nn.Tanh()
        return model

    monkeypatch.setattr(runner, "load", load_with_a_bad_kernel)
    verdict = verdict_of(store=tmp_path / "store")
    assert verdict.verdict == "graph"
    assert any("MAX itself is suspect" in note for note in verdict.notes)
    assert "may be MAX's" in verdict.findings[0].evidence[-1]


def test_the_high_precision_run_stays_in_float64():
    with operations("float64"):
        x = torch.ones(2, dtype=torch.float64)
        results = [x.float(), x.to(torch.float32), x.softmax(0, dtype=torch.float32)]
    assert {result.dtype for result in results} == {torch.float64}


def test_tf32_rounds_the_operands_of_a_matmul():
    x = torch.tensor([[1 + 2**-12, 1 + 2**-10]])
    with operations("tf32"):
        assert torch.nn.functional.linear(x, torch.eye(2)).tolist() == [[1, 1 + 2**-10]]
