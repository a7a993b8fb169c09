"""The faults as MAX ports: one edit each, to a copy of an installed architecture."""

import re
from dataclasses import dataclass, field

from benchmarks.copied_port import ARCHITECTURES, copy_architecture


@dataclass(frozen=True)
class ReportedPort:
    report: str  # under https://github.com/, or the two wheels between which MAX mended it
    mistake: str
    row: str  # of benchmarks/traced.py: the checkpoint and the devices
    path: str  # of the edited file, under MAX's architectures
    old: str  # its first match is edited, however the lines are broken
    new: str
    sites: tuple[str, ...]
    config: dict = field(default_factory=dict)  # what the row's checkpoint changes
    also: tuple[str, ...] = ()  # text of other lines of the file that are right to show
    verdict: str = "graph"
    is_tuned_on: bool = False

    @property
    def package(self):
        return self.path.partition("/")[0]

    @property
    def file(self):
        return self.path.partition("/")[2]

    def write(self, folder):
        return copy_architecture(self.package, folder, {self.file: self.edited()})

    def edited(self):
        text = self._stock()
        start, end = _span(self.old, text)
        return text[:start] + self.new + text[end:]

    def lines(self):
        """Return the lines of the edited file that a finding is right to show."""
        text, (start, _) = self.edited(), _span(self.old, self._stock())
        spans = [(start, start + len(self.new)), *(_span(words, text) for words in self.also)]
        return {
            line
            for first, last in spans
            for line in range(text.count("\n", 0, first) + 1, text.count("\n", 0, last) + 2)
        }

    def _stock(self):
        return (ARCHITECTURES / self.path).read_text()


def _span(words, text):
    found = re.search(r"\s*".join(map(re.escape, words.split())), text)
    if not found:
        raise LookupError(f"The installed MAX lacks {words!r}. Update the case for this release.")
    return found.span()


ATTENTION = ("layers.0.self_attn", "layers.1.self_attn")

# fmt: off
PORTS = {
    "yarn_extended_length": ReportedPort(
        "NVIDIA/Megatron-LM/issues/1418",
        "YaRN's ramp is placed by the context after extension, and not by the one before.",
        "gpt_oss", "gpt_oss/model_config.py",
        'rope_scaling.get( "original_max_position_embeddings", 4096 )',
        "huggingface_config.max_position_embeddings",
        ATTENTION, is_tuned_on=True),
    "fp8_scales_unused": ReportedPort(
        "modular/modular/commit/2cfaf8dac840f48aef7cc1bbf3a7db889209fbec",
        "The fp8 weights of the query, key and value are cast to bfloat16 without their scales.",
        "qwen3_moe+fp8", "qwen3/layers/attention.py",
        "self.qkv_proj(x)", "x @ self.qkv_proj.stacked_weight.to(x.device).cast(x.dtype).T",
        ATTENTION, is_tuned_on=True),
    "dense_mlp_sharded": ReportedPort(
        "modular/modular/commit/6b8a48c6cebbcdaae825e3b8234fa0da6f5cd494",
        "Each replica of a data-parallel model gets a part of the dense MLP, and needs all of it.",
        "deepseek_v3+dp_ep", "deepseekV3/deepseekV3.py",
        "self.mode == ParallelismMode.TP_TP or ( self.config.ep_config is not None "
        "and self.config.ep_config.use_allreduce )",
        "len(config.devices) > 1",
        ("layers.0.mlp",),
        also=("mlp.sharding_strategy = ShardingStrategy.tensor_parallel( len(config.devices) )",),
        is_tuned_on=True),
    "decode_position_ahead": ReportedPort(
        "modular/modular/commit/a944d36c90e8f5900cb05d30066a766ca7bae02e",
        "A decoded token's position is the length of the sequence with it, which is 1 too high.",
        "qwen2_5_vl", "qwen2_5vl/batch_processor.py",
        "ctx.tokens.processed_length + ctx.rope_delta",
        "(len(ctx.tokens) if ctx.tokens.processed_length else 0) + ctx.rope_delta",
        ATTENTION, also=("temp_position_ids = temp_position_ids + delta",),
        verdict="decode_state", is_tuned_on=True),
}
# fmt: on
