"""What MAX's pipeline needs to know about the model."""

from dataclasses import dataclass
from typing import Any, ClassVar

from max.dtype import DType
from max.graph import DeviceRef
from max.pipelines.architectures.llama3.model import LlamaModelBase
from max.pipelines.lib.graph_specs import GraphRole, GraphSpec
from max.pipelines.lib.interfaces.arch_config import (
    ArchConfigWithKVCache,
    ArchConfigWithStoredKVParams,
)
from max.pipelines.lib.interfaces.batch_processor import ragged_kv_symbolic_inputs

from .layers import Gpt2


@dataclass(kw_only=True)
class Gpt2Config(ArchConfigWithStoredKVParams, ArchConfigWithKVCache):
    DEFAULT_ENCODING: ClassVar[str] = "float32"
    SUPPORTED_ENCODINGS: ClassVar[set[str]] = {"float32"}

    max_seq_len: int
    kv_params: Any
    devices: list[DeviceRef]
    quantization_encoding: str = "float32"

    @classmethod
    def construct_kv_params(
        cls,
        huggingface_config: Any,
        pipeline_config: Any,
        devices: Any,
        kv_cache_config: Any,
        cache_dtype: DType,
        **_: Any,
    ) -> Any:
        config = huggingface_config
        return kv_cache_config.to_params(
            dtype=cache_dtype,
            n_kv_heads=config.n_head,
            head_dim=config.n_embd // config.n_head,
            num_layers=config.n_layer,
            devices=devices,
        )

    @classmethod
    def initialize(cls, pipeline_config: Any, model_config: Any = None, *, max_seq_len: int) -> Any:
        model = model_config or pipeline_config.model
        devices = [DeviceRef(spec.device_type, spec.id) for spec in model.device_specs]
        kv_params = cls.construct_kv_params(
            model.huggingface_config, pipeline_config, devices, model.kv_cache, DType.float32
        )
        return cls(max_seq_len=max_seq_len, kv_params=kv_params, devices=devices)


class Gpt2Model(LlamaModelBase):
    """It takes from the base only the loading, the execution and the logprobs."""

    model_config_cls = Gpt2Config

    def _create_model_config(self, state_dict: dict[str, Any]) -> Gpt2Config:
        return Gpt2Config.initialize(self.pipeline_config, max_seq_len=self.max_seq_len)

    def graph_specs(self, model_config: Gpt2Config) -> dict[str, GraphSpec]:
        devices = model_config.devices
        model = Gpt2(self.huggingface_config, self.kv_params, devices[0], self.return_logits)
        model.load_state_dict(self.state_dict, weight_alignment=1, strict=False)
        inputs = ragged_kv_symbolic_inputs(
            kv_params=self.kv_params, device_refs=devices, include_signal_buffers=False
        )
        return {GraphRole.DECODER: GraphSpec(model, "gpt2", inputs, weights=model.state_dict())}
