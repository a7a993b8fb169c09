"""The faults as MAX ports: one edit each, to a copy of an installed architecture."""

import re
from dataclasses import dataclass, field

from benchmarks.copied_port import ARCHITECTURES, LIBRARIES
from benchmarks.mutations.mutant import Area, Counted, Kind, Mutant
from benchmarks.traced import settings_of
from maxparity.store.digests import digest_value


@dataclass(frozen=True)
class ReportedPort:
    report: str  # under https://github.com/
    mistake: str
    area: Area
    row: str  # of benchmarks/traced.py: the checkpoint and the devices
    path: str  # of the edited file, under MAX's architectures
    old: str  # its first match is edited, however the lines are broken
    new: str
    sites: tuple[str, ...]  # a finding may name these, and some finding must name the first
    config: dict = field(default_factory=dict)  # what the row's checkpoint changes
    also: tuple[str, ...] = ()  # text of other lines of the file that are right to show
    verdict: str = "graph"
    is_tuned_on: bool = False

    @property
    def package(self):
        return self.path.partition("/")[0]

    def home(self, folder):
        """A checkpoint is kept by its row's name, so one with another config needs its own."""
        return folder / f"config-{digest_value(self.config)[:8]}" if self.config else folder

    def edit(self):
        """Return it as the benchmark of mutations judges and scores an edit."""
        return Counted(
            family=self.row,
            mutant=self._mutant(),
            verdict=self.verdict,
            sites=list(self.sites),
            first_site=self.sites[0],
            is_on_a_stack=self.area == Area.FORWARD,
        )

    def _mutant(self):
        file = ARCHITECTURES / self.path
        stock = file.read_text()
        start, end = _span(self.old, stock)
        edited = stock[:start] + self.new + stock[end:]
        added = self.new.removesuffix(self.old).rstrip()  # an insertion repeats what follows it
        own = _lines(edited, start, start + len(added))
        others = [line for words in self.also for line in _lines(edited, *_span(words, edited))]
        return Mutant(
            file=str(file.relative_to(LIBRARIES)),
            start=len(stock[:start].encode()),
            old=stock[start:end],
            new=self.new,
            kind=Kind.REPORTED,
            area=self.area,
            statement=digest_value(self.old),
            lines=_lines(stock, start, end),
            line=own[0],
            deciding=own + others,
            function=(own[0], own[-1]),
        )


def settings_for(name, folder):
    """Write a case's checkpoint and port, and return the settings that check them."""
    case, home = PORTS[name], folder / "real_ports" / name
    port = case.edit().mutant.write(home, case.package)
    settings = settings_of(case.row, case.home(folder), **case.config)
    return settings | {"custom_architectures": str(port), "out": str(home / "out")}


def _lines(text, start, end):
    return list(range(text.count("\n", 0, start) + 1, text.count("\n", 0, end) + 2))


def _span(words, text):
    found = re.search(r"\s*".join(map(re.escape, words.split())), text)
    if not found:
        raise LookupError(f"The installed MAX lacks {words!r}. Update the case for this release.")
    return found.span()


def _in_each_layer(*names):
    return tuple(f"layers.{layer}.{name}" for layer in range(2) for name in names)


ATTENTION, MLP = _in_each_layer("self_attn"), _in_each_layer("mlp")
NORMS = _in_each_layer("input_layernorm", "post_attention_layernorm")
SCALED_GLOBALLY = {
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
}
ADDING_ONE = """if max_name.endswith("layernorm.weight"):
            import numpy as np

            shifted = np.from_dlpack(weight_data.astype(DType.float32).data) + 1.0
            weight_data = WeightData.from_numpy(shifted, max_name).astype(weight_data.dtype)
        if max_name.endswith(".conv1d.weight")"""

# fmt: off
PORTS = {
    "rope_theta_default": ReportedPort(
        "deepspeedai/DeepSpeed/pull/8345",
        "RoPE's base is read from where transformers 4 kept it, so the default is always taken.",
        Area.CONFIG, "mistral", "mistral/model_config.py",
        "get_rope_theta(huggingface_config)", 'getattr(huggingface_config, "rope_theta", 10000.0)',
        ATTENTION, {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "rope_interleaved": ReportedPort(
        "NeuraLegion/shainet/pull/111",
        "RoPE pairs neighbouring channels, and the checkpoint pairs the two halves of a head.",
        Area.CONFIG, "llama", "llama3/model_config.py",
        "_interleaved_rope_weights(model_config)", "True",
        ATTENTION),
    "rope_scaling_dropped": ReportedPort(
        "Blaizzy/mlx-vlm/pull/1709",
        "The linear scaling of the global layers' RoPE is parsed, and never passed on.",
        Area.CONFIG, "gemma3", "gemma3/model_config.py",
        "rope_scaling=rope_scaling_params,", "rope_scaling=None,",
        ATTENTION[1:], SCALED_GLOBALLY, is_tuned_on=True),
    "window_one_too_wide": ReportedPort(
        "NVIDIA-NeMo/Megatron-Bridge/pull/2656",
        "The window is taken to count only earlier tokens, so it holds one too many.",
        Area.CONSTRUCTOR, "olmo3", "olmo3/olmo3.py",
        "config.sliding_window", "config.sliding_window + 1",
        ATTENTION[:1]),
    "local_rope_scaled": ReportedPort(
        "vllm-project/vllm/pull/29111",
        "The layers with a window get the RoPE scaling that is meant for the global ones.",
        Area.CONSTRUCTOR, "gemma3", "gemma3/gemma3.py",
        "scaling_params=None,", "scaling_params=scaling_params,",
        ATTENTION[:1], SCALED_GLOBALLY, is_tuned_on=True),
    "window_layers_inverted": ReportedPort(
        "NVIDIA-NeMo/Megatron-Bridge/pull/4875",
        "Layers are counted from the wrong number, so those with a window and without swap.",
        Area.CONSTRUCTOR, "gemma3", "gemma3/gemma3.py",
        "is_sliding = bool((i + 1) %", "is_sliding = bool(i %",
        ATTENTION, is_tuned_on=True),
    "routed_scale_fixed": ReportedPort(
        "vllm-project/vllm/pull/23123",
        "The router gets a scaling factor of 1, whatever the config says.",
        Area.CONSTRUCTOR, "deepseek_v3", "deepseekV3/deepseekV3.py",
        "config.routed_scaling_factor", "1.0",
        MLP[1:]),
    "router_weight_on_output": ReportedPort(
        "sgl-project/sglang/pull/7889",
        "The router's weight scales an expert's output, and Llama 4 scales its input.",
        Area.CONSTRUCTOR, "llama4", "llama4/llama4.py",
        "apply_router_weight_first=True", "apply_router_weight_first=False",
        _in_each_layer("feed_forward")),
    "norm_offset_missing": ReportedPort(
        "llmmanorg/llmman/pull/151",
        "The norms multiply by their weight, which the checkpoint holds as an offset from 1.",
        Area.CONSTRUCTOR, "qwen3_5", "qwen3_5/qwen3_5.py",
        "weight_offset=1.0,", "weight_offset=0.0,",
        (*NORMS, "norm")),
    "head_always_tied": ReportedPort(
        "pegainfer-project/pegainfer/pull/544",
        "The head reuses the embedding, though the checkpoint has one of its own.",
        Area.CONSTRUCTOR, "qwen3_5", "qwen3_5/qwen3_5.py",
        "self.embed_tokens.weight if config.tie_word_embeddings else None",
        "self.embed_tokens.weight",
        ("lm_head",), is_tuned_on=True),
    "sinks_unused": ReportedPort(
        "vllm-project/vllm-metal/pull/550",
        "The attention's sinks are loaded, and never reach the kernel.",
        Area.FORWARD, "gpt_oss", "gpt_oss/layers/attention.py",
        "sink_weights=self.sinks,", "sink_weights=None,",
        ATTENTION),
    "fused_qkv_split_flat": ReportedPort(
        "NVIDIA/Megatron-LM/pull/1989",
        "The delta net's fused query, key and value are cut evenly among devices, not by head.",
        Area.SHARDING, "qwen3_5+tp", "qwen3_5/layers/gated_deltanet.py",
        "ShardingStrategy.segmented( num_devices, axis=0, segments=( key_segment, key_segment, "
        "Segment.head_aware(self.num_value_heads, self.value_head_dim), ), )",
        "ShardingStrategy.rowwise(num_devices)",
        ("layers.0.linear_attn",)),
    "experts_summed_twice": ReportedPort(
        "sgl-project/sglang/pull/37199",
        "The experts' output is summed over the devices twice.",
        Area.SHARDING, "gpt_oss+tp", "gpt_oss/layers/transformer_block.py",
        "[result for result in mlp_results]", "self.allreduce(mlp_results, signal_buffers)",
        MLP, also=("mlp_outputs = self.allreduce(mlp_outputs,",)),
    "norm_from_other_norm": ReportedPort(
        "NVIDIA-NeMo/Megatron-Bridge/pull/4201",
        "The norm before the MLP is loaded from post_attention_layernorm, as it is in Llama.",
        Area.ADAPTER, "gemma3", "gemma3/weight_adapters.py",
        "value.data()",
        'state_dict[weight_name.replace("pre_feedforward", "post_attention")].data()',
        _in_each_layer("pre_feedforward_layernorm")),
    "norm_offset_twice": ReportedPort(
        "Blaizzy/mlx-vlm/issues/1548",
        "The adapter adds 1 to the weights of norms that add it again.",
        Area.ADAPTER, "qwen3_5", "qwen3_5/weight_adapters.py",
        'if max_name.endswith(".conv1d.weight")', ADDING_ONE,
        NORMS),
    "state_of_last_request": ReportedPort(
        "vllm-project/vllm/pull/56524",
        "A slot's recurrent state is not cleared when the next request claims it.",
        Area.BATCH, "nemotron_h", "nemotron_h/state_cache.py",
        "self._ssm_pool[layer][slot, :, :, :].inplace_copy_from( self._zero_ssm )", "pass",
        ("layers.0.mixer",), also=("slot = self._free_slots.pop()",), verdict="decode_state",
        is_tuned_on=True),
    "chunk_offset_twice": ReportedPort(
        "mlx-node/mlx-node/pull/33",
        "The positions of a prefill that resumes count the tokens before it twice.",
        Area.BATCH, "qwen3_vl", "qwen3vl_moe/batch_processor.py",
        "delta = ctx.tokens.processed_length + ctx.rope_delta",
        "offset = ctx.tokens.processed_length if context_seq_length > 1 else 0\n"
        "                    delta = ctx.tokens.processed_length + offset + ctx.rope_delta",
        ATTENTION, verdict="decode_state"),
    "yarn_extended_length": ReportedPort(
        "NVIDIA/Megatron-LM/issues/1418",
        "YaRN's ramp is placed by the context after extension, and not by the one before.",
        Area.CONFIG, "gpt_oss", "gpt_oss/model_config.py",
        'rope_scaling.get( "original_max_position_embeddings", 4096 )',
        "huggingface_config.max_position_embeddings",
        ATTENTION, is_tuned_on=True),
    "fp8_scales_unused": ReportedPort(
        "modular/modular/commit/2cfaf8dac840f48aef7cc1bbf3a7db889209fbec",
        "The fp8 weights of the query, key and value are cast to bfloat16 without their scales.",
        Area.FORWARD, "qwen3_moe+fp8", "qwen3/layers/attention.py",
        "self.qkv_proj(x)", "x @ self.qkv_proj.stacked_weight.to(x.device).cast(x.dtype).T",
        ATTENTION, is_tuned_on=True),
    "dense_mlp_sharded": ReportedPort(
        "modular/modular/commit/6b8a48c6cebbcdaae825e3b8234fa0da6f5cd494",
        "Each replica of a data-parallel model gets a part of the dense MLP, and needs all of it.",
        Area.SHARDING, "deepseek_v3+dp_ep", "deepseekV3/deepseekV3.py",
        "self.mode == ParallelismMode.TP_TP or ( self.config.ep_config is not None "
        "and self.config.ep_config.use_allreduce )",
        "len(config.devices) > 1",
        ("layers.0.mlp",),
        also=("mlp.sharding_strategy = ShardingStrategy.tensor_parallel( len(config.devices) )",),
        is_tuned_on=True),
    "decode_position_ahead": ReportedPort(
        "modular/modular/commit/a944d36c90e8f5900cb05d30066a766ca7bae02e",
        "A decoded token's position is the length of the sequence with it, which is 1 too high.",
        Area.BATCH, "qwen2_5_vl", "qwen2_5vl/batch_processor.py",
        "ctx.tokens.processed_length + ctx.rope_delta",
        "(len(ctx.tokens) if ctx.tokens.processed_length else 0) + ctx.rope_delta",
        ATTENTION, also=("temp_position_ids = temp_position_ids + delta",),
        verdict="decode_state", is_tuned_on=True),
}
# fmt: on
