"""The planted faults, and what a right report says about each."""

from dataclasses import dataclass, field

ALL = range(4)


@dataclass(frozen=True)
class Case:
    name: str
    group: str  # single, stacked, outside (the catalogue) or correct
    expected: dict  # cause, or None if outside the catalogue -> the modules that hold the fault
    model: str = "smol"
    edits: list = field(default_factory=list)
    switches: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)  # fields of MAX's own config: a new graph
    post_norm: bool = False

    @property
    def graph(self):
        return "switchable" if self.switches or self.model == "seeded" else "stock"


def attn(*layers):
    return [f"layers.{n}.self_attn" for n in layers]


def mlp(*layers):
    return [f"layers.{n}.mlp" for n in layers]


def blocks(*layers):
    return [f"layers.{n}" for n in layers]


def w(layer, part):
    owner = {"gate": "mlp", "up": "mlp", "down": "mlp"}.get(part, "self_attn")
    return f"layers.{layer}.{owner}.{part}_proj.weight"


def single(name, cause, sites, *edits, **rest):
    return Case(name, "single", {cause: sites}, edits=list(edits), **rest)


def switched(name, cause, sites, model="smol", **switches):
    return single(name, cause, sites, model=model, switches=dict.fromkeys(sites, switches))


def outside(name, sites, **switches):
    return Case(name, "outside", {None: sites}, switches=dict.fromkeys(sites, switches))


NORM_1, POST_2 = "layers.1.input_layernorm", "layers.2.post_attention_layernorm"
NORM_0 = "layers.0.input_layernorm"
QKV_BIASES = [f"layers.{n}.self_attn.{p}_proj.bias" for n in ALL for p in "qkv"]

# fmt: off
CASES = [
    single("missing", "weight_missing", mlp(2), ("drop", w(2, "up"))),
    single("exchanged-mlp", "weight_exchanged", mlp(1), ("swap", w(1, "gate"), w(1, "up"))),
    single("exchanged-kv", "weight_exchanged", attn(3), ("swap", w(3, "k"), w(3, "v"))),
    single("exchanged-norms", "weight_exchanged", [NORM_1, "layers.1.post_attention_layernorm"],
           ("swap", f"{NORM_1}.weight", "layers.1.post_attention_layernorm.weight")),
    single("other-layer", "weight_from_other_layer", mlp(2), ("copy", w(2, "down"), w(1, "down"))),
    single("transposed", "weight_transposed", attn(2), ("transpose", w(2, "o"))),
    single("transposed-oblong", "weight_transposed", mlp(0), ("transpose", w(0, "down"))),
    single("fused-qkv-order", "fused_split", attn(1),
           ("split_in_order", [w(1, p) for p in "qkv"], [1, 2, 0])),
    single("fused-gate-up", "fused_split", mlp(3), ("split_alternating", w(3, "gate"), w(3, "up"))),
    single("interleaved-qk", "weight_permuted", attn(*ALL),
           *[("interleave", w(n, p), 64) for n in ALL for p in "qk"]),
    single("heads-rolled", "weight_permuted", attn(2), ("roll", w(2, "v"), 64)),
    single("scaled", "weight_scaled", attn(1), ("scale", w(1, "v"), 1.07)),
    single("scaled-norm", "weight_scaled", [POST_2], ("scale", f"{POST_2}.weight", 1.25)),
    single("rounded", "weight_rounded", mlp(1), ("round_to_bfloat16", w(1, "up")), model="seeded"),
    single("bias-dropped", "bias_dropped", attn(*ALL), ("drop", *QKV_BIASES), model="seeded"),
    single("head-tied", "head_tied", ["lm_head"],
           ("copy", "lm_head.weight", "embed_tokens.weight"), model="seeded"),
    single("head-untied", "head_untied", ["lm_head"], config={"tie_word_embeddings": False}),
    single("logit-scale", "logit_scale", ["lm_head"], switches={"model": {"logit_scale": 0.125}}),
    single("logit-softcap", "logit_softcap", ["lm_head"], switches={"model": {"softcap": 30}}),
    single("theta-in-graph", "rope_theta", attn(*ALL), config={"rope_theta": 10000.0}),
    switched("theta-odd", "rope_theta", attn(1, 3), theta=73000),
    switched("rope-adjacent", "rope_pairing", attn(*ALL), adjacent=True),
    switched("rope-unscaled", "rope_scaling", attn(*ALL), "seeded", unscaled=True),
    switched("rope-partial", "rope_partial", attn(*ALL), rotary_dims=32),
    switched("rope-absent", "rope_presence", attn(2), rotary_dims=0),
    switched("rope-bfloat16", "rope_precision", attn(*ALL), bfloat16_positions=True),
    switched("rope-offset", "rope_offset", attn(*ALL), query_offset=1),
    switched("attention-scale", "attention_scale", attn(*ALL), scale=576**-0.5),
    switched("gqa-order", "gqa_order", attn(*ALL), tiled=True),
    switched("not-causal", "causal_mask", attn(1), nearest=-1000),
    switched("sink", "attention_sinks", attn(2), sink=0),
    switched("attention-softcap", "attention_softcap", attn(*ALL), softcap=20),
    switched("clipped", "qkv_clip", attn(1), clip=3),
    single("qk-norm-axis", "qk_norm", attn(*ALL), model="seeded",
           switches={"*.[qk]_norm": {"across_heads": 1}}),
    switched("window-dropped", "sliding_window", attn(0, 2), "seeded", window=1e9),
    switched("window-off-by-one", "sliding_window", attn(0, 2), "seeded", window=49),
    switched("window-wrong-layers", "sliding_window", attn(1, 3), "seeded", window=48),
    switched("window-added", "sliding_window", attn(*ALL), window=200),
    switched("epsilon", "norm_epsilon", [NORM_0], eps=1e-6),
    switched("epsilon-large", "norm_epsilon", [NORM_0, NORM_1, POST_2], eps=3e-2),
    switched("one-plus-weight", "norm_offset", [NORM_1, "norm"], offset=1),
    single("one-plus-in-adapter", "norm_offset", [POST_2], ("shift", f"{POST_2}.weight", 1)),
    switched("layer-norm", "norm_type", [NORM_0, POST_2], centre=1),
    single("post-norm", "norm_position", blocks(*ALL), post_norm=True),
    switched("gelu", "activation", mlp(*ALL), activation="gelu"),
    switched("gelu-tanh", "activation", mlp(2), activation="gelu_tanh"),
    switched("gate-on-up", "gating", mlp(*ALL), gating="up"),
    switched("ungated", "gating", mlp(0), gating="ungated"),
    single("embedding-multiplier", "embedding_multiplier", ["embed_tokens"],
           switches={"model": {"embedding": 24}}),
    switched("residual-multiplier", "residual_multiplier", blocks(*ALL), multiplier=0.22),
    switched("parallel-residual", "parallel_residual", blocks(*ALL), parallel=1),
    single("nan-weight", "non_finite_weight", mlp(1), ("poison", w(1, "down"), "nan")),
    single("infinite-weight", "non_finite_weight", attn(2), ("poison", w(2, "v"), "inf")),

    Case("far-apart", "stacked", {"weight_transposed": attn(0), "weight_exchanged": mlp(3)},
         edits=[("transpose", w(0, "q")), ("swap", w(3, "gate"), w(3, "up"))]),
    Case("theta-and-scale", "stacked", {"rope_theta": attn(*ALL), "attention_scale": attn(*ALL)},
         switches={"*.self_attn": {"theta": 500000, "scale": 0.1}}),
    Case("weight-and-activation", "stacked", {"weight_scaled": mlp(1), "activation": mlp(*ALL)},
         edits=[("scale", w(1, "gate"), 0.8)], switches={"*.mlp": {"activation": "relu"}}),
    Case("pairing-and-gqa", "stacked", {"rope_pairing": attn(*ALL), "gqa_order": attn(2)},
         switches={"*.self_attn": {"adjacent": True}, "layers.2.self_attn": {"tiled": True}}),
    Case("front-to-back", "stacked",
         {"embedding_multiplier": ["embed_tokens"], "norm_offset": [NORM_1],
          "sliding_window": attn(2), "logit_scale": ["lm_head"]}, model="seeded",
         switches={"model": {"embedding": 2, "logit_scale": 0.5}, NORM_1: {"offset": 1},
                   "layers.2.self_attn": {"window": 47}}),
    Case("fault-before-nan", "stacked", {"weight_scaled": attn(0), "non_finite_weight": mlp(2)},
         edits=[("scale", w(0, "o"), 2), ("poison", w(2, "gate"), "nan")]),

    outside("alibi", attn(*ALL), slope=0.02),
    outside("chunked-attention", attn(1), chunk=64),
    outside("clamped-gate", mlp(2), limit=1.5),
    outside("mean-absolute-norm", [NORM_1], power=1),
    Case("noisy-weight", "outside", {None: mlp(1)}, edits=[("add_noise", w(1, "up"), 0.1)]),

    Case("untouched", "correct", {}),
    Case("mlp-permuted", "correct", {}, edits=[
        ("roll", w(n, p), 7, int(p == "down")) for n in ALL for p in ("gate", "up", "down")]),
    Case("heads-permuted", "correct", {}, edits=[
        ("roll", w(1, "q"), 192), ("roll", w(1, "k"), 64), ("roll", w(1, "v"), 64),
        ("roll", w(1, "o"), 192, 1)]),
    Case("scale-moved", "correct", {}, edits=[
        ("scale", w(2, "q"), 4), ("scale", w(2, "k"), 0.25),
        ("scale", w(0, "up"), 0.5), ("scale", w(0, "down"), 2)]),
    Case("norm-folded", "correct", {}, edits=[
        ("fold", f"layers.{n}.post_attention_layernorm.weight", w(n, "gate"), w(n, "up"))
        for n in ALL]),
]
# fmt: on
