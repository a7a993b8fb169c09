"""The faults. Each is a few replacements in the model's file, made when the benchmark runs."""

import ast
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from benchmarks.families import DELTA, EXPERTS, FAMILIES, GEMMA, YARN, Family

MODELS = Path(sysconfig.get_path("purelib"), "transformers/models")


@dataclass(frozen=True)
class Reported:
    report: str  # under https://github.com/
    family: Family
    site: str  # a pattern for every faulty site
    edits: dict[str, str]  # each stays within its line
    causes: tuple[str, ...] = ()  # of the catalogue, that are right too
    near: tuple[str, ...] = ()  # text of other lines of the reference that are right too

    @property
    def file(self):
        name = self.family.model_type.removesuffix("_text")
        return MODELS / name / f"modeling_{name}.py"

    def write(self, folder):
        text = self.file.read_text()
        for old, new in self.edits.items():
            assert old in text, old
            text = text.replace(old, new)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "edited.py").write_text(text)
        shutil.copyfile(Path(__file__).with_name("patch.py"), folder / "__init__.py")
        return folder

    def lines(self):
        """Return the lines of every simple statement that holds an edit, or text from `near`."""
        text = self.file.read_text()
        words, numbered = (*self.edits, *self.near), enumerate(text.splitlines(), 1)
        found = {number for number, line in numbered if any(word in line for word in words)}
        simple = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)
        spans = [
            set(range(node.lineno, node.end_lineno + 1))
            for node in ast.walk(ast.parse(text))
            if isinstance(node, simple)
        ]
        return found.union(*(span for span in spans if span & found))


ATTENTION, MLP = r"layers\.\d\.self_attn", r"layers\.\d\.(mlp|feed_forward)"
LLAMA4, SPARSE = FAMILIES["llama4"], FAMILIES["deepseek_v3"]
SPARSE = SPARSE.changed(kv_lora_rank=32, qk_nope_head_dim=32, v_head_dim=32, num_experts_per_tok=4)
GEMMA2 = Family("gemma2", GEMMA | {"attn_logit_softcapping": 5.0, "query_pre_attn_scalar": 48})
GEMMA4 = FAMILIES["gemma4"].text
SMALL_DELTA = DELTA | {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
SSM = {"mamba_d_ssm": 128, "mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 32}
ROTATE = "query_states, key_states = apply_rotary_pos_emb(query_states, key_states, cos, sin)"
BY_KEY_HEAD = "[..., torch.arange(self.num_v_heads) // (self.num_v_heads // self.num_k_heads)]"
SCORES = "router_scores.transpose(0, 1).reshape(-1, 1)"

# fmt: off
REPORTED = {
    "llama4_no_temperature": Reported(
        "vllm-project/vllm/pull/16439", LLAMA4, ATTENTION,
        {"(query_states * attn_scales)": "query_states"}, near=("attn_scales",)),
    "llama4_scores_after_experts": Reported(
        "vllm-project/llm-compressor/pull/1907", LLAMA4, MLP,
        {f"routed_in * {SCORES}": "routed_in",
         "self.experts(routed_in)": f"self.experts(routed_in) * {SCORES}"}),
    "llama4_scores_untransposed": Reported(
        "huggingface/transformers/pull/40609", LLAMA4, MLP,
        {SCORES: "router_scores.reshape(-1, 1)"}),
    "llama4_norm_across_heads": Reported(
        "vllm-project/vllm/pull/16311", LLAMA4, ATTENTION,
        {f"self.qk_norm({x})": f"self.qk_norm({x}.flatten(2)).view_as({x})"
         for x in ("query_states", "key_states")}, ("qk_norm",)),
    "gpt_oss_no_clamp": Reported(
        "sgl-project/sglang/pull/39939", FAMILIES["gpt_oss"].changed(initializer_range=0.2), MLP,
        {"gate.clamp(min=None, max=self.limit)": "gate",
         "up.clamp(min=-self.limit, max=self.limit)": "up"}),
    "qwen3_norm_after_rope": Reported(
        "meta-pytorch/torchtune/issues/2809", FAMILIES["qwen3"], ATTENTION,
        {"self.q_norm(self.q_proj": "(self.q_proj", "self.k_norm(self.k_proj": "(self.k_proj",
         ROTATE: f"{ROTATE}; query_states = self.q_norm(query_states); "
                 "key_states = self.k_norm(key_states)"}),
    "deepseek_group_max": Reported(
        "vllm-project/vllm/pull/13474", SPARSE, MLP, {".topk(2, dim=-1)[0]": ".amax(-1, True)"}),
    "deepseek_no_mscale": Reported(
        "onnxruntime/mobius/pull/548",
        SPARSE.changed(rope_parameters=YARN | {"mscale_all_dim": 1.0}),
        ATTENTION, {"scaling=self.scaling": "scaling=self.qk_head_dim**-0.5"},
        ("attention_scale",), ("* scaling",)),
    "deepseek_unnormalised": Reported(
        "pytorch/torchtitan/issues/1418", SPARSE, MLP, {"topk_weights /= denominator": "pass"},
        ("router_renormalisation",), ("denominator =",)),
    "qwen3_next_decay_heads": Reported(
        "ohdearquant/lattice/pull/427", Family("qwen3_next", SMALL_DELTA | EXPERTS),
        r"layers\.0\.linear_attn",
        {"b.sigmoid()": f"b.sigmoid(){BY_KEY_HEAD}",
         "-self.A_log.float().exp() * F.softplus(a.float() + self.dt_bias)":
         f"(-self.A_log.float().exp() * F.softplus(a.float() + self.dt_bias)){BY_KEY_HEAD}"},
        near=("beta=beta",)),
    "qwen3_5_query_unscaled": Reported(
        "NeuraLegion/shainet/pull/176", Family("qwen3_5_text", SMALL_DELTA),
        r"layers\.0\.linear_attn", {"query = query * scale": "pass"}),
    "gemma2_scale_from_width": Reported(
        "ggml-org/llama.cpp/pull/8444", GEMMA2, ATTENTION,
        {"scaling=self.scaling": "scaling=self.head_dim**-0.5"},
        ("attention_scale",), ("* scaling",)),
    "gemma2_softcap_after_mask": Reported(
        "onnx/onnx/issues/7865", GEMMA2, ATTENTION,
        {"attn_weights / softcap": "(attn_weights + attention_mask) / softcap",
         "attn_weights = attn_weights + attention_mask": "pass"},
        near=("torch.tanh(attn_weights)", "attn_weights * softcap")),
    "gemma_exact_gelu": Reported(
        "meta-pytorch/gpt-fast/pull/115", Family("gemma"), MLP,
        {"self.act_fn(self.gate_proj": "nn.functional.gelu(self.gate_proj"}, ("activation",)),
    "gemma4_no_final_softcap": Reported(
        "NVIDIA-NeMo/Megatron-Bridge/pull/4645", Family("gemma4_text", GEMMA4), "lm_head|logits",
        {"if self.config.final_logit_softcapping is not None": "if False"}, ("logit_softcap",),
        ("final_logit_softcapping", "torch.tanh(logits)")),
    "gemma4_router_normalised_twice": Reported(
        "NVIDIA-NeMo/Automodel/issues/1852",
        Family("gemma4_text", GEMMA4 | {"enable_moe_block": True, "top_k_experts": 2}
               | {"num_experts": 8, "moe_intermediate_size": 64}), r"layers\.\d",
        {"self.router(hidden_states_flat)":
         "self.router(self.pre_feedforward_layernorm_2(hidden_states_flat))"},
        ("residual_wiring", "norm_position")),
    "olmoe_softmax_of_chosen": Reported(
        "lablup/mlxcel/pull/391", Family("olmoe", EXPERTS), MLP,
        {"torch.nn.functional.softmax(router_logits, dtype=torch.float, dim=-1)": "router_logits",
         "if self.norm_topk_prob:":
         "if (router_top_value := router_top_value.softmax(-1)) is None:"},
        ("router_renormalisation",), ("torch.topk(router_probs",)),
    "lfm2_softmax_router": Reported(
        "ml-explore/mlx-lm/issues/1883",
        Family("lfm2_moe", FAMILIES["lfm2"].text | EXPERTS | {"num_dense_layers": 1}),
        MLP, {"router_logits.sigmoid()": "router_logits.softmax(-1)"}),
    "falcon_h1_norm_ungrouped": Reported(
        "osaurus-ai/vmlx-swift/pull/188",
        Family("falcon_h1", SSM | {"mamba_n_groups": 2, "mamba_rms_norm": True}),
        r"layers\.\d\.mamba",
        {"int(dim // self.n_groups))\n        variance = hidden_states.pow(2).mean(-1,":
         "int(dim // self.n_groups))\n        variance = hidden_states.pow(2).mean((-2, -1),"},
        near=("variance = hidden_states.pow(2)",)),
    "mamba2_norm_weight_unused": Reported(
        "1bit-MONSTER/1bit-MONSTER/issues/1154",
        Family("mamba2", {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 32}),
        r"layers\.\d\.mixer",
        {"epsilon)\n\n        return self.weight * ": "epsilon)\n\n        return "},
        ("norm_weight_unused",), ("return self.weight * hidden_states",)),
    "mamba_bias_twice": Reported(
        "modular/modular/pull/5748", FAMILIES["mamba"].changed(num_hidden_layers=2),
        r"layers\.\d\.mixer",
        {"self.dt_proj(time_step)": "self.dt_proj(time_step) + self.dt_proj.bias"},
        near=("softplus(discrete_time_step)",)),
    "falcon_alibi_unscaled": Reported(
        "NVIDIA/TensorRT-Model-Connect/pull/32",
        Family("falcon", {"alibi": True, "parallel_attn": False, "head_dim": None}),
        r"h\.\d\.self_attention",
        {"attention_scores + alibi.view": "attention_scores * self.inv_norm_factor + alibi.view",
         "attention_logits *= self.inv_norm_factor": "pass"}),
    "bloom_slopes_of_six_heads": Reported(
        "ml-explore/mlx/pull/3071", Family("bloom", {"hidden_size": 192, "num_attention_heads": 6}),
        r"h\.\d\.self_attention",
        {"2 ** math.floor(math.log2(num_heads))": "num_heads"}, near=("alibi.baddbmm",)),
    "llama_norm_divides": Reported(
        "mosaicml/llm-foundry/pull/372", FAMILIES["llama"], r"(layers\.\d\.\w+_layer)?norm",
        {"hidden_states * torch.rsqrt": "hidden_states / torch.rsqrt"}),
}
# fmt: on
