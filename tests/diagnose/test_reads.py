"""Causes in how a traced graph reads its weights. One port holds several faults, to save time."""

import pytest

from benchmarks.real_ports import settings_for
from benchmarks.traced import settings_of
from support.models import save_model
from support.ports import write_port

pytestmark = pytest.mark.slow

WRONG_SPLITS = """
from functools import partial
from max.graph import ShardingStrategy, ops

def plain_half(mlp, i, device):
    return ops.concat([mlp.gate_proj.weight, mlp.up_proj.weight])[128 * i :][:128].to(device)

def cut(weight, part):
    weight.sharding_strategy = ShardingStrategy(2, lambda w, i, n: part(w, i))

class Model(llama_arch.pipeline_model):
    def _tensor_parallel_spec(self, config):
        spec = super()._tensor_parallel_spec(config)
        spec.module.use_subgraphs = False
        mlps = [layer.mlp for layer in spec.module.layers]
        cut(mlps[0].up_proj.weight, lambda w, i: w[:64])
        cut(mlps[1].down_proj.weight, lambda w, i: w[64 * i : 64 * i + 64].T)
        mlps[2].sharding_strategy = ShardingStrategy.replicate(2)
        for layer in spec.module.layers:
            layer.mlp_shards = layer.mlp.shard(config.devices)
        for i, shard in enumerate(spec.module.layers[3].mlp_shards):
            fused = partial(plain_half, mlps[3], i, config.devices[i])
            shard._concat_or_max_gate_up_weights = fused
        return spec

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""

EXPERTS_AND_BIAS = """
from max.graph import ShardingStrategy
from max.nn import Linear
from max.nn.moe import StackedMoE
from max.pipelines.architectures.gpt_oss import gpt_oss_arch

shard, split = Linear.shard, StackedMoE._set_weight_sharding

def each_with_a_bias(self, devices):
    shards = shard(self, devices)
    for own, bias in zip(shards, self.bias.shard(devices) if self.bias is not None else ()):
        own.bias = bias
    return shards

def in_two_segments(self, strategy):
    split(self, strategy)
    self._gate_up_weight.sharding_strategy = ShardingStrategy.gate_up(2)

Linear.shard, StackedMoE._set_weight_sharding = each_with_a_bias, in_two_segments
ARCHITECTURES = [gpt_oss_arch]
"""


def told(findings):
    return [(finding.sites, finding.cause, finding.status) for finding in findings]


def test_each_wrong_split_of_an_mlp_is_named_with_its_parts(verdict_of_port, tmp_path):
    sizes = {"hidden_size": 128, "head_dim": 32, "intermediate_size": 128, "num_hidden_layers": 4}
    model = save_model(tmp_path / "model", **sizes)
    port = write_port(tmp_path / "my_port", WRONG_SPLITS)
    findings = verdict_of_port(port, model=model, encoding="bfloat16", devices="gpu:0,1").findings
    assert told(findings) == [
        (["layers.0.mlp"], "weight_split", "confirmed"),
        (["layers.1.mlp"], "weight_split", "confirmed"),
        (["layers.2.mlp"], "summed_copies", "confirmed"),
        (["layers.3.mlp"], "weight_split", "confirmed"),
    ]
    same_rows, other_axis, copies, halves = findings
    assert same_rows.weights == ["layers.0.mlp.up_proj.weight"]
    assert "gpu:1 reads rows 64-127 of gate_proj.weight, and rows 0-63 of up" in same_rows.detail
    assert "gpu:1 gets rows 64-127 of gate_proj.weight and up_proj.weight" in same_rows.fix
    assert "gpu:0 reads rows 0-63 of down_proj.weight" in other_axis.detail
    assert "gpu:0 gets columns 0-63 of down_proj.weight" in other_axis.fix
    assert "reads all of down_proj.weight" in copies.detail
    assert "gpu:0 reads all of gate_proj.weight; gpu:1 reads all of up_proj.weight" in halves.detail
    assert "gpu:0 gets rows 0-63 of gate_proj.weight and up_proj.weight" in halves.fix


def test_a_bias_on_every_device_and_experts_cut_as_if_in_halves(verdict_of_port, tmp_path):
    port = write_port(tmp_path / "my_port", EXPERTS_AND_BIAS)
    bias, experts = findings = verdict_of_port(port, **settings_of("gpt_oss+tp", tmp_path)).findings
    assert told(findings) == [
        (["layers.0.self_attn", "layers.1.self_attn"], "summed_copies", "confirmed"),
        (["layers.0.mlp", "layers.1.mlp"], "weight_split", "confirmed"),
    ]
    assert "Each of the 2 devices reads all of o_proj.bias" in bias.detail
    assert "gpu:0 reads columns 0-127, 256-383 of experts.gate_up_proj" in experts.detail
    assert "gpu:0 gets columns 0-255 of experts.gate_up_proj" in experts.fix


def test_a_replica_with_a_part_of_the_mlp(verdict_of_port, tmp_path):
    findings = verdict_of_port(**settings_for("dense_mlp_sharded", tmp_path)).findings
    assert told(findings) == [(["layers.0.mlp"], "partial_sum", "confirmed")]
    assert "columns 0-127 of down_proj.weight" in findings[0].detail


def test_scales_that_are_never_read(verdict_of_port, tmp_path):
    (finding,) = findings = verdict_of_port(**settings_for("fp8_scales_unused", tmp_path)).findings
    sites = ["layers.0.self_attn", "layers.1.self_attn"]
    assert told(findings) == [(sites, "scales_unread", "confirmed")]
    assert [f"{p}_proj.weight_scale" in finding.detail for p in "qkvo"] == [True] * 3 + [False]
    assert ".cast(x.dtype)" in finding.source.text
