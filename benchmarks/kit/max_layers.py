"""A Llama or Qwen3 in MAX whose mistakes are switched by extra weights.

Its attention keeps no cache, so it is right for whole prompts only: all that a dump runs.
"""

from max.dtype import DType
from max.graph import TensorValue, Weight, ops
from max.nn.layer import LayerList, Module
from max.nn.linear import Linear
from max.nn.transformer.transformer import logits_postprocess
from max.pipelines.architectures.llama3.llama3 import Llama3

from . import switches

F32 = DType.float32


class Switches(Module):
    def __init__(self, arrays, device):
        super().__init__()
        self.arrays = arrays
        for name, array in arrays.items():
            setattr(self, name, Weight(name, F32, array.shape, device=device))

    def __getitem__(self, name):
        return TensorValue(getattr(self, name))

    def __call__(self):
        raise NotImplementedError


def _softcap(x, cap):
    return ops.where(ops.broadcast_to(cap, x.shape) < 1e8, cap * ops.tanh(x / cap), x)


class Norm(Module):
    def __init__(self, size, config, spec, name):
        super().__init__()
        self.weight = Weight("weight", spec["dtype"], [size], device=spec["device"])
        self.s = Switches(switches.norm(config, switches.chosen(spec, name)), spec["device"])

    def __call__(self, x):
        s, dtype, x = self.s, x.dtype, x.cast(F32)
        x = x - s["centre"] * ops.mean(x, axis=-1)
        square = ops.mean(x * x, axis=-1)
        if x.rank == 3:
            square = square * (1 - s["across_heads"]) + s["across_heads"] * ops.mean(square, axis=1)
        absolute = ops.mean(ops.abs(x), axis=-1)
        square = square * (1 - s["power"]) + s["power"] * absolute * absolute
        weight = self.weight.cast(F32) + s["offset"]
        return (x / ops.sqrt(square + s["eps"]) * weight).cast(dtype)


class Attention(Module):
    def __init__(self, config, spec, name, layer):
        super().__init__()
        self.size, width, bias = config.head_dim, config.hidden_size, config.attention_bias
        queries, keys = (
            config.num_attention_heads * self.size,
            config.num_key_value_heads * self.size,
        )
        placed = spec["dtype"], spec["device"]
        self.q_proj = Linear(width, queries, *placed, has_bias=bias)
        self.k_proj = Linear(width, keys, *placed, has_bias=bias)
        self.v_proj = Linear(width, keys, *placed, has_bias=bias)
        self.o_proj = Linear(queries, width, *placed, has_bias=bias)
        self.has_norms = config.model_type == "qwen3"
        if self.has_norms:
            self.q_norm = Norm(self.size, config, spec, f"{name}.q_norm")
            self.k_norm = Norm(self.size, config, spec, f"{name}.k_norm")
        self.s = Switches(switches.attention(config, switches.chosen(spec, name), layer), placed[1])

    def __call__(self, x, positions):
        s, tokens = self.s, x.shape[0]
        q, k, v = (
            ops.min(ops.max(y, -s["clip"]), s["clip"]).reshape([tokens, -1, self.size])
            for y in (project(x).cast(F32) for project in (self.q_proj, self.k_proj, self.v_proj))
        )
        if self.has_norms:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = self._rotate(q, "q", positions), self._rotate(k, "k", positions)
        k, v = (y.permute([0, 2, 1]) @ s["kv_of_head"].T for y in (k, v))  # [tokens, size, heads]
        scores = _softcap(q.permute([1, 0, 2]) @ k.permute([2, 1, 0]) * s["scale"], s["softcap"])
        at = positions.cast(F32)
        rows, columns = ops.unsqueeze(at, 1), ops.unsqueeze(at, 0)
        distance = rows - columns
        seen = (distance >= s["nearest"]) & (distance < s["window"])
        seen = seen & ops.equal(ops.floor(rows / s["chunk"]), ops.floor(columns / s["chunk"]))
        scores = scores - s["slope"] * distance + (seen.cast(F32) - 1) * 1e30
        top = ops.max(scores, axis=-1)
        weights = ops.exp(scores - top)
        sink = ops.exp(ops.max(s["sink"] - top, -80.0))
        mixed = weights / (ops.sum(weights, axis=-1) + sink) @ v.permute([2, 0, 1])
        return self.o_proj(mixed.permute([1, 0, 2]).reshape([tokens, -1]).cast(x.dtype))

    def _rotate(self, x, side, positions):
        cos, sin = (
            ops.unsqueeze(ops.gather(self.s[f"{side}_{part}"], positions, axis=0), 1)
            for part in ("cos", "sin")
        )
        return x * cos + (x @ self.s["turn"]) * sin


class Mlp(Module):
    def __init__(self, config, spec, name):
        super().__init__()
        placed = spec["dtype"], spec["device"]
        self.gate_proj = Linear(config.hidden_size, config.intermediate_size, *placed)
        self.up_proj = Linear(config.hidden_size, config.intermediate_size, *placed)
        self.down_proj = Linear(config.intermediate_size, config.hidden_size, *placed)
        self.s = Switches(switches.mlp(config, switches.chosen(spec, name)), placed[1])

    def __call__(self, x):
        s = self.s
        gate, up = ops.min(self.gate_proj(x).cast(F32), s["limit"]), self.up_proj(x).cast(F32)
        inner = gate * (1 - s["up"]) + up * s["up"]
        outer = up * s["gate"] + gate * s["up"] + s["ungated"]
        active = s["silu"] * ops.silu(inner) + s["relu"] * ops.relu(inner)
        active += s["gelu"] * ops.gelu(inner) + s["gelu_tanh"] * ops.gelu(inner, approximate="tanh")
        return self.down_proj((active * outer).cast(x.dtype))


class Block(Module):
    def __init__(self, config, spec, layer):
        super().__init__()
        name, width = f"layers.{layer}", config.hidden_size
        self.input_layernorm = Norm(width, config, spec, f"{name}.input_layernorm")
        self.post_attention_layernorm = Norm(
            width, config, spec, f"{name}.post_attention_layernorm"
        )
        self.self_attn = Attention(config, spec, f"{name}.self_attn", layer)
        self.mlp = Mlp(config, spec, f"{name}.mlp")
        self.s = Switches(switches.block(config, switches.chosen(spec, name)), spec["device"])

    def __call__(self, x, positions):
        s = {name: self.s[name].cast(x.dtype) for name in self.s.arrays}
        attended = s["multiplier"] * self.self_attn(self.input_layernorm(x), positions)
        mixed = self.mlp(self.post_attention_layernorm(x + (1 - s["parallel"]) * attended))
        return s["stream"] * (x + attended) + s["multiplier"] * mixed


class Switchable(Llama3):
    def __init__(self, max_config, config, spec):
        super().__init__(max_config)
        spec = spec | {"dtype": max_config.dtype, "device": max_config.devices[0]}
        self.layers = LayerList([Block(config, spec, n) for n in range(config.num_hidden_layers)])
        self.norm = Norm(config.hidden_size, config, spec, "norm")
        self.s = Switches(switches.model(config, switches.chosen(spec, "model")), spec["device"])

    def switch_weights(self):
        return {
            prefix + name: array
            for prefix, module in self.named_modules()
            if isinstance(module, Switches)
            for name, array in module.arrays.items()
        }

    def __call__(self, tokens, kv_collection, return_n_logits, input_row_offsets):
        s, count = self.s, tokens.shape[0]
        positions = ops.range(0, count, 1, out_dim=count, dtype=DType.int64, device=tokens.device)
        h = self.embed_tokens(tokens)
        h = h * s["embedding"].cast(h.dtype)
        for layer in self.layers:
            h = layer(h, positions)
        return logits_postprocess(
            h,
            input_row_offsets,
            return_n_logits,
            norm=self.norm,
            lm_head=lambda x: _softcap(self.lm_head(x).cast(F32) * s["logit_scale"], s["softcap"]),
            return_logits=self.return_logits,
        )
