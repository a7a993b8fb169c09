"""The graph: learned positions, LayerNorm, a fused QKV projection and a paged KV cache."""

from typing import Any

from max.dtype import DType
from max.graph import DeviceRef, TensorValue, ops
from max.nn.attention.mask_config import MHAMaskVariant
from max.nn.embedding import Embedding
from max.nn.kernels import flash_attention_ragged, store_k_cache_ragged, store_v_cache_ragged
from max.nn.layer import LayerList, Module
from max.nn.linear import Linear
from max.nn.norm import LayerNorm
from max.nn.transformer.transformer import logits_postprocess

F32 = DType.float32


class Mixer(Module):
    def __init__(self, config: Any, kv_params: Any, device: DeviceRef, index: int) -> None:
        super().__init__()
        self.fused = Linear(config.n_embd, 3 * config.n_embd, F32, device, has_bias=True)
        self.merge = Linear(config.n_embd, config.n_embd, F32, device, has_bias=True)
        self.kv_params, self.index, self.heads = kv_params, index, config.n_head

    def __call__(self, x: TensorValue, cache: Any, offsets: TensorValue) -> TensorValue:
        size = self.kv_params.head_dim
        parts = ops.split(self.fused(x), [self.heads * size] * 3, axis=-1)
        q, k, v = (part.reshape([x.shape[0], self.heads, size]) for part in parts)
        layer = ops.constant(self.index, DType.uint32, DeviceRef.CPU())
        store_k_cache_ragged(cache, k, offsets, layer)
        store_v_cache_ragged(cache, v, offsets, layer)
        mixed = flash_attention_ragged(
            self.kv_params, q, offsets, cache, layer, MHAMaskVariant.CAUSAL_MASK, size**-0.5
        )
        return self.merge(mixed.reshape(x.shape))


class Feed(Module):
    def __init__(self, config: Any, device: DeviceRef) -> None:
        super().__init__()
        inner = config.n_inner or 4 * config.n_embd
        self.widen = Linear(config.n_embd, inner, F32, device, has_bias=True)
        self.narrow = Linear(inner, config.n_embd, F32, device, has_bias=True)

    def __call__(self, x: TensorValue) -> TensorValue:
        return self.narrow(ops.gelu(self.widen(x), approximate="tanh"))


class Block(Module):
    def __init__(self, config: Any, kv_params: Any, device: DeviceRef, index: int) -> None:
        super().__init__()
        self.before_mixing = LayerNorm(config.n_embd, [device], F32, config.layer_norm_epsilon)
        self.mixer = Mixer(config, kv_params, device, index)
        self.before_feeding = LayerNorm(config.n_embd, [device], F32, config.layer_norm_epsilon)
        self.feed = Feed(config, device)

    def __call__(self, x: TensorValue, cache: Any, offsets: TensorValue) -> TensorValue:
        x = x + self.mixer(self.before_mixing(x), cache, offsets)
        return x + self.feed(self.before_feeding(x))


class Gpt2(Module):
    def __init__(self, config: Any, kv_params: Any, device: DeviceRef, return_logits: Any) -> None:
        super().__init__()
        self.token_table = Embedding(config.vocab_size, config.n_embd, F32, device)
        self.position_table = Embedding(config.n_positions, config.n_embd, F32, device)
        self.stack = LayerList([Block(config, kv_params, device, n) for n in range(config.n_layer)])
        self.last_norm = LayerNorm(config.n_embd, [device], F32, config.layer_norm_epsilon)
        self.unembed = Linear(config.n_embd, config.vocab_size, F32, device)
        self.unembed.set_shared_weight("weight", self.token_table.weight)
        self.kv_params, self.return_logits = kv_params, return_logits

    def __call__(self, *inputs: Any) -> tuple[TensorValue, ...]:
        tokens, offsets, wanted = (value.tensor for value in inputs[:3])
        (cache,) = self.kv_params.unflatten_kv_inputs(iter(inputs[3:]))
        x = self.token_table(tokens) + self.position_table(positions(tokens, offsets, cache))
        for block in self.stack:
            x = block(x, cache, offsets)
        return logits_postprocess(
            x, offsets, wanted, self.last_norm, self.unembed, self.return_logits
        )


def positions(tokens: TensorValue, offsets: TensorValue, cache: Any) -> TensorValue:
    """Number each token within its own request, after what that request has in the cache."""
    count, starts = tokens.shape[0], offsets.cast(DType.int64)
    rows = ops.range(0, count, 1, out_dim=count, dtype=DType.int64, device=tokens.device)
    passed = (ops.unsqueeze(rows, 1) >= ops.unsqueeze(starts, 0)).cast(DType.int64)
    request = ops.squeeze(ops.sum(passed, axis=-1), -1) - 1
    cached = ops.gather(cache.cache_lengths.cast(DType.int64), request, axis=0)
    return rows - ops.gather(starts, request, axis=0) + cached
