"""Rounding hides no fault: the exact evaluation skips it, or the layers are not reached."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.traced import settings_of
from maxparity.candidate.traced.activation_scales import ActivationScales
from maxparity.graph.data import WEIGHT, Block, Op, TracedGraph, ValueType
from maxparity.graph.dims import Dims
from maxparity.graph.evaluator import Evaluator
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.float4 import untiled
from maxparity.graph.ops.table import TABLE
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.results import Comparison
from maxparity.report.words.findings import findings_of
from maxparity.report.words.remarks import sentence
from support.pipeline import run_plan
from support.ports import write_mlp_port, write_port

pytestmark = pytest.mark.slow
RIGHT = "return self.down_proj(ops.silu(gate) * up)"
ADAPTER = """
import torch
from max.driver import Buffer

def adapt(checkpoint, **context):
    state = convert_safetensor_state_dict(checkpoint, **context)

    def put(name, tensor):
        state[name] = replace(state[name], data=Buffer.from_dlpack(tensor))

    def get(name):
        return torch.from_dlpack(state[name].data).clone()

    {}
    return state

ARCHITECTURES = [replace(llama_arch, weight_adapters={{WeightsFormat.safetensors: adapt}})]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("quantised")


@pytest.fixture
def compare(folder):
    def run(row, port=None, **changes):
        settings = settings_of(row, folder) | changes
        if port:
            settings["custom_architectures"] = str(port)
        return run_plan(resolve(parse_config(settings)), "compare").result("compare", Comparison)

    return run


def unreached(comparison):
    return [row for row in comparison.reached if (row.aspect, row.state) == ("layers", "unreached")]


@pytest.mark.parametrize("row", ["llama+fp8_rows", "llama+nvfp4+b200"])
def test_a_fault_of_1e_3_shows_behind_quantised_activations(compare, tmp_path, row):
    port = write_mlp_port(
        tmp_path / "my_port", "return self.down_proj(ops.silu(gate) * up * 1.001)"
    )
    assert [fault.site for fault in compare(row, port).faults] == ["layers.1.mlp"]


@pytest.mark.parametrize("row", ["llama+fp8_static", "llama+nvfp4+b200"])
def test_another_modules_input_scale_is_a_fault_though_it_cancels(compare, folder, tmp_path, row):
    model = shutil.copytree(settings_of(row, folder)["model"], tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.mlp.down_proj.input_scale"] *= 1.5
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    edit = "put('layers.1.mlp.down_proj.input_scale', get('layers.1.mlp.up_proj.input_scale'))"
    port = write_port(tmp_path / "my_port", ADAPTER.format(edit))
    comparison = compare(row, port, model=str(model))
    (finding,) = findings_of(comparison.wrong_weights)
    assert (comparison.faults, finding.cause) == ([], "activation_scale")
    assert finding.sites == ["layers.1.mlp"]
    assert "model.layers.1.mlp.down_proj" in finding.detail


def test_a_quantised_port_is_judged_against_the_original_model(compare, folder):
    comparison = compare("llama+fp8_rows", reference=settings_of("llama", folder)["model"])
    assert (comparison.agrees, unreached(comparison)) == (True, [])


def test_a_cast_to_integers_does_not_excuse_a_fault_beside_it(compare, tmp_path):
    body = f"up = up * 1.01 + (up * 0).cast(DType.int32).cast(up.dtype)\n{RIGHT}"
    comparison = compare("llama", write_mlp_port(tmp_path / "my_port", body))
    (row,) = unreached(comparison)
    assert "layers.1.mlp" in sentence(row.why)
    assert [concern.what for concern in comparison.rounding] == ["a cast to integers"]


@pytest.mark.parametrize(("factor", "faults"), [(3, []), (3.03, ["layers.1.mlp"])])
def test_a_weight_that_the_adapter_rounds_is_taken_as_it_was_before(
    compare, tmp_path, factor, faults
):
    up, down = "'layers.1.mlp.up_proj.weight'", "'layers.1.mlp.down_proj.weight'"
    edit = f"put({up}, get({up}).mul_({factor})); put({down}, (get({down}).float() / 3).bfloat16())"
    comparison = compare("llama", write_port(tmp_path / "my_port", ADAPTER.format(edit)))
    assert ([fault.site for fault in comparison.faults], unreached(comparison)) == (faults, [])


def test_an_fp8_cache_keeps_exact_values_beside_those_that_max_holds():
    memory = Memory(torch.zeros(3, dtype=torch.float8_e4m3fn), torch.zeros(3))
    memory[...] = (written := torch.tensor([1.01, -1000.0, 3.3]))
    assert memory.real.float().tolist() == [1, -448, 3.25]
    memory.real[2] = 2  # as a port may between passes
    assert memory[...].tolist() == [*written[:2].tolist(), 2]


def test_the_gate_of_nvfp4_experts_needs_no_word_on_interleaving():
    x, starts = torch.randn(4, 64, generator=torch.manual_seed(0)), torch.tensor([0, 4])
    attributes = {"activation": "silu", "swiglu_alpha": 0.0, "swiglu_limit": 0.0}
    compute = TABLE["ep.fused_silu.nvfp4"].compute
    values, scales = compute(x, starts, torch.tensor([0]), torch.ones(1), **attributes)
    expected = torch.nn.functional.silu(x[:, :32]) * x[:, 32:]
    torch.testing.assert_close(untiled(values, scales, 16), expected)


def test_experts_may_have_scales_of_their_own(compare, folder, tmp_path):
    row = "deepseek_v3+nvfp4_latent+tp_ep+b200"
    model = shutil.copytree(settings_of(row, folder)["model"], tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    for at, name in enumerate(sorted(n for n in tensors if n.endswith("down_proj.input_scale"))):
        tensors[name] *= 1 + at / 20
        for other in ("gate_proj", "up_proj"):
            tensors[name.replace("down_proj", other)] *= 2 - at / 50
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    assert compare(row, model=str(model)).agrees


@pytest.mark.parametrize(("layer", "is_wrong"), [(0, False), (1, True)])
def test_a_scale_of_the_cache_must_be_its_layers(layer, is_wrong):
    stored = {f"model.layers.{n}.self_attn.k_proj.k_scale": torch.tensor(1.0 + n) for n in (0, 1)}
    op = Op(WEIGHT, (), (0,), {"name": f"layers.{layer}.self_attn.k_scale"})
    graph = TracedGraph("graph", Block((), (op,), (0,)), {0: ValueType("float32", Dims())})
    fault = ActivationScales(Evaluator(graph, lambda *_: torch.tensor(1.0)), stored).fault(op)
    assert bool(fault) == is_wrong


@pytest.mark.parametrize(("factor", "faults"), [(3, []), (3.01, ["layers.1.mlp"])])
def test_so_is_one_that_it_rounds_in_numpy(compare, tmp_path, factor, faults):
    edit = f"""import ml_dtypes
    for name, factor in [("up", {factor}), ("down", 1 / 3)]:
        name = f"layers.1.mlp.{{name}}_proj.weight"
        narrow = (get(name).float().numpy() * factor).astype(ml_dtypes.bfloat16)
        put(name, torch.from_numpy(narrow.view(np.int16)).view(torch.bfloat16))"""
    comparison = compare("llama", write_port(tmp_path / "my_port", ADAPTER.format(edit)))
    assert ([fault.site for fault in comparison.faults], unreached(comparison)) == (faults, [])
