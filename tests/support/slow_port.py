"""A Llama whose logits are right, and that is slow in five ways. It suits one request at a time."""

SLOW_PORT = """
from max.driver import Buffer
from max.dtype import DType
from max.graph import DeviceRef, TensorValue, ops
from max.nn.attention import AttentionWithRope
from max.nn.linear import MLP
from max.pipelines.architectures.llama3.llama3 import Llama3

F32 = DType.float32

class Plain(AttentionWithRope):
    def __call__(self, layer, x, cache, freqs_cis, input_row_offsets):
        rows, width, heads = x.shape[0], self.kv_params.head_dim, self.n_heads
        shared = self.num_key_value_heads
        at = ops.range(0, rows, 1, rows, dtype=DType.int64, device=x.device)
        table = freqs_cis.cast(x.dtype).to(x.device)
        angles = ops.gather(table, at, 0).reshape([rows, 1, width // 2, 2])
        cos, sin = angles[:, :, :, 0], angles[:, :, :, 1]

        def turn(v):
            a, b = v[:, :, : width // 2], v[:, :, width // 2 :]
            return ops.concat([a * cos - b * sin, a * sin + b * cos], -1)

        def spread(v):
            each = [v[:, n * shared // heads :][:, :1] for n in range(heads)]
            return ops.concat(each, 1).transpose(0, 1)

        qkv = self.qkv_proj(x).reshape([rows, heads + 2 * shared, width])
        q, k, v = ops.split(qkv, [heads, shared, shared], 1)
        scores = turn(q).transpose(0, 1) @ spread(turn(k)).transpose(1, 2)
        later = (ops.unsqueeze(at, 0) > ops.unsqueeze(at, 1)).cast(x.dtype)
        mixed = ops.softmax(scores * self.scale - 1e4 * later) @ spread(v)
        return self.o_proj(mixed.transpose(0, 1).reshape([rows, heads * width]))

class Wide(MLP):
    def __call__(self, x):
        inner = (ops.silu(self.gate_proj(x)) * self.up_proj(x)).cast(F32)
        down = TensorValue(self.down_proj.weight).to(x.device).cast(F32)
        return (inner @ down.T).cast(x.dtype)

class Travelling(MLP):
    def __call__(self, x):
        folded = TensorValue(self.down_proj.weight).to(DeviceRef.CPU()).cast(F32)
        same = ops.constant(np.eye(96, dtype=np.float32), F32, DeviceRef.CPU())
        folded = (folded @ same).cast(x.dtype)
        inner = (ops.silu(self.gate_proj(x)) * self.up_proj(x)).to(DeviceRef.CPU())
        return inner.to(x.device) @ folded.to(x.device).T

class Net(Llama3):
    def _postprocess_logits(self, h, offsets, wanted, **_):
        logits = self.lm_head(self.norm(h))
        return (ops.gather(logits, offsets[1:] - 1, axis=0).cast(F32),)

class Model(llama_arch.pipeline_model):
    def _single_device_spec(self, config):
        spec = super()._single_device_spec(config)
        spec.module.__class__ = Net
        spec.module.layers[0].self_attn.__class__ = Plain
        spec.module.layers[1].mlp.__class__ = Wide
        spec.module.layers[2].mlp.__class__ = Travelling
        return spec

class Batching(llama_arch.batching):
    def _stage_ragged_token_inputs(self, contexts):
        whole = [context.tokens.all for context in contexts]
        offsets = Buffer.from_numpy(np.cumsum([0, *map(len, whole)], dtype=np.uint32))
        return Buffer.from_numpy(np.concatenate(whole)), offsets, offsets

    def prepare_initial_token_inputs(self, replica_batches, kv_cache_inputs=None, **rest):
        kv_cache_inputs[0].cache_lengths.to_numpy()[:] = 0
        return super().prepare_initial_token_inputs(replica_batches, kv_cache_inputs, **rest)

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model, batching=Batching)]
"""
