"""GPT-2, ported to MAX from scratch. No module has the name that Hugging Face gives it."""

from max.graph.weights import WeightsFormat
from max.pipelines.architectures.llama3.batch_processor import Llama3BatchProcessor
from max.pipelines.context import TextContext
from max.pipelines.kv_cache.memory_planner import PagedMemoryPlanner
from max.pipelines.lib import SupportedArchitecture, TextTokenizer
from max.pipelines.modeling.types import PipelineTask

from .adapter import adapt
from .pipeline import Gpt2Config, Gpt2Model

ARCHITECTURES = [
    SupportedArchitecture(
        name="GPT2LMHeadModel",
        task=PipelineTask.TEXT_GENERATION,
        example_repo_ids=["distilbert/distilgpt2"],
        default_encoding="float32",
        supported_encodings={"float32"},
        pipeline_model=Gpt2Model,
        config=Gpt2Config,
        batching=Llama3BatchProcessor,  # ragged tokens and offsets: nothing in it is Llama's
        memory_planner=PagedMemoryPlanner,
        tokenizer=TextTokenizer,
        context_type=TextContext,
        default_weights_format=WeightsFormat.safetensors,
        weight_adapters={WeightsFormat.safetensors: adapt},
    )
]
