import pytest

from maxparity.report.history import changes_since_last_run

pytestmark = pytest.mark.slow

NORM = "net.norm.weight *= 2\n"
RELU = "net.layers[1].mlp.act_fn = torch.nn.ReLU()\n"
SCALE = "net.layers[0].self_attn.scaling = 1\n"
NAN = "net.layers[0].mlp.up_proj.weight[0, 0] = torch.nan\n"


@pytest.fixture
def changes_after(verdict_of, tmp_path):
    def run(patch):
        verdict_of(patch)
        page = (tmp_path / "out/report.md").read_text()
        section = page.partition("### Since the last edit")[2].partition("###")[0]
        return [line.replace("*", "") for line in section.splitlines() if line.startswith("- ")]

    return run


def test_an_edit_is_set_against_the_run_before(changes_after, tmp_path):
    assert changes_after(NORM + RELU) == []
    expected = [
        "- Fixed: weight_scaled at norm",
        "- Remains: activation at layers.1.mlp",
        "- New: attention_scale at layers.0.self_attn",
    ]
    assert changes_after(RELU + SCALE) == expected
    assert changes_after(RELU + SCALE) == expected, "running again is not an edit"
    assert list(changes_since_last_run(tmp_path / "out").groups) == ["Remains"]


def test_a_fault_that_nan_hides_is_not_called_fixed(changes_after):
    changes_after(RELU)
    assert changes_after(RELU + NAN) == [
        "- New: non_finite_weight at layers.0.mlp.up_proj",
        "- Not checked now: activation at layers.1.mlp",
    ]
