"""Real MAX ports whose graph is right, and whose decoding or serving is not."""

import textwrap
from dataclasses import dataclass

_HEADER = """\
from dataclasses import replace

import numpy as np
from max.driver import Buffer
from max.pipelines.architectures.llama3.arch import llama_arch

Batching, Model, Tokenizer = llama_arch.batching, llama_arch.pipeline_model, llama_arch.tokenizer
"""
_MARK = "# wrong"
_FOOTER = """
ARCHITECTURES = [replace(llama_arch, batching=Batching, pipeline_model=Model, tokenizer=Tokenizer)]
"""
_TOKENS = """
class Batching(Batching):
    def _stage_ragged_token_inputs(self, contexts):
        buffers = super()._stage_ragged_token_inputs(contexts)
        tokens, offsets = buffers[0].to_numpy(), buffers[1].to_numpy()
        done = [context.tokens.processed_length for context in contexts]
{body}
        return buffers
"""
_CACHE = """
class Batching(Batching):
    def prepare_initial_token_inputs(self, replica_batches, kv_cache_inputs=None, **rest):
        contexts, (cache,) = replica_batches[0], kv_cache_inputs
        lengths, pages = cache.cache_lengths.to_numpy(), cache.lookup_table.to_numpy()
        decoding = all(context.tokens.generated_length for context in contexts)
{body}
        return super().prepare_initial_token_inputs(replica_batches, kv_cache_inputs, **rest)
"""


@dataclass(frozen=True)
class ServingCase:
    name: str
    verdict: str
    cause: str | None  # of the first finding
    source: str
    max_args: dict | None = None
    condition: str | None = None  # of a fault of decoding

    def is_right(self, finding):
        has_line = bool(finding.source and finding.source.text.endswith(_MARK))
        is_placed = has_line or _MARK not in self.source
        is_met = self.condition in (None, finding.condition)
        return finding.cause == self.cause and is_placed and is_met

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "__init__.py").write_text(_HEADER + self.source + _FOOTER)
        return folder


def state(name, condition, cause, template, body):
    """The body marks the line that the finding should show with `# wrong`."""
    source = template.format(body=textwrap.indent(textwrap.dedent(body), " " * 8))
    return ServingCase(name, "decode_state", cause, source, condition=condition)


def harness(name, cause, body):
    source = "class Tokenizer(Tokenizer):" + textwrap.indent(textwrap.dedent(body), "    ")
    return ServingCase(name, "harness", cause, source)


ECHO = {"enable_echo": True, "enable_prefix_caching": False}
# fmt: off
SERVING_CASES = [
    ServingCase("untouched", "parity", None, ""),
    state("cache-length-short", "incremental_decode", "cache_lengths", _CACHE, """
        if decoding:
            lengths -= 1  # wrong
    """),
    state("cache-length-stale", "incremental_decode", "cache_lengths", _CACHE, """
        if decoding and len(self.last) == len(lengths):
            lengths[:] = self.last  # wrong
        self.last = lengths.copy()
    """),
    state("cache-length-counts-new", "incremental_decode", "cache_lengths", _CACHE, """
        for row, context in enumerate(contexts):
            cached = len(context.tokens) if context.tokens.processed_length else 0  # wrong
            lengths[row] = cached
    """),
    state("page-boundary", "incremental_decode", "page_table", _CACHE, """
        if decoding and lengths[0] >= 256:
            pages[0, 2] = pages[0, 0]  # wrong
    """),
    state("prompt-fed-again", "incremental_decode", "token_ids", _TOKENS, """
        if all(context.tokens.generated_length for context in contexts):
            ids = np.concatenate([context.tokens.all for context in contexts])  # wrong
            ends = np.cumsum([0] + [len(context.tokens) for context in contexts], dtype=np.uint32)
            buffers = tuple(map(Buffer.from_numpy, (ids, ends, ends)))
    """),
    state("offsets-kept", "incremental_decode", "row_offsets", _TOKENS, """
        if not done[0] or len(contexts) > 1:
            self.offsets = Buffer.from_numpy(offsets.copy())
        buffers = buffers[0], self.offsets, self.offsets  # wrong
    """),
    state("context-wraps", "context_limit", "cache_lengths", _CACHE, """
        if decoding:
            lengths %= 1000  # wrong
    """),
    state("counter-wraps", "long_decode", "cache_lengths", _CACHE, """
        if decoding and contexts[0].tokens.generated_length >= 512:
            lengths -= 1  # wrong
    """),
    state("far-lengths-wrap", "long_context", "long_context", _CACHE, """
        lengths %= 4096
    """),
    state("far-pages-repeat", "long_context", "long_context", _CACHE, """
        if lengths[0] >= 4096:
            pages[0, 32] = pages[0, 1]
    """),
    state("large-batch", "large_batch", "token_ids", _TOKENS, """
        if len(contexts) > 20:
            tokens[-1] = tokens[0]  # wrong
    """),
    state("left-by-last-request", "previous_request", "token_ids", _TOKENS, """
        if not done[0]:
            left, self.left = getattr(self, "left", tokens[0]), tokens[-1]  # wrong
            tokens[0] = left  # wrong
    """),
    state("ragged-offsets", "ragged_prefill", "token_ids", _TOKENS, """
        if len(contexts) > 1 and len(tokens) > len(contexts) and offsets[1] > 1:
            tokens[offsets[1] - 1] = tokens[offsets[1]]  # wrong
    """),
    state("rows-split-evenly", "ragged_prefill", "row_offsets", _TOKENS, """
        offsets[:] = np.linspace(0, len(tokens), len(contexts) + 1)  # wrong
    """),
    state("batch-rows-reversed", "ragged_decode", "page_table", _CACHE, """
        if decoding:
            pages[:] = pages[::-1].copy()  # wrong
    """),
    state("chunk-restarts", "chunked_prefill", "token_ids", _TOKENS, """
        if done[0] % 128 and not contexts[0].tokens.generated_length:
            tokens[: offsets[1]] = contexts[0].tokens.all[: offsets[1]]  # wrong
    """),
    state("prefix-hit-restarts", "prefix_cache", "token_ids", _TOKENS, """
        seen = self.__dict__.setdefault("seen", set())
        if done[0] and contexts[0].request_id not in seen:
            tokens[: offsets[1]] = contexts[0].tokens.all[: offsets[1]]  # wrong
        seen.update(context.request_id for context in contexts)
    """),
    harness("bos-added", "prompt_tokens", """
        async def encode(self, prompt, add_special_tokens=True):
            ids = await super().encode(prompt, add_special_tokens)
            return np.insert(ids, 0, self.delegate.bos_token_id)
    """),
    harness("no-generation-prompt", "prompt_tokens", """
        def apply_chat_template(self, messages, tools, **options):
            return super().apply_chat_template(messages, tools, add_generation_prompt=False)
    """),
    harness("stop-missing", "stop_tokens", """
        async def create_eos_tracker(self, request):
            tracker = await super().create_eos_tracker(request)
            tracker.eos_token_ids = {0}
            return tracker
    """),
    harness("stop-added", "stop_tokens", """
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self._eos_token_ids |= {self.delegate.convert_tokens_to_ids(".")}
    """),
    harness("sampler-default", "generated_tokens", """
        async def new_context(self, request):
            context = await super().new_context(request)
            context.sampling_params = replace(context.sampling_params, temperature=2.0, top_k=40)
            return context
    """),
    harness("top-p-dropped", "sampling", """
        async def new_context(self, request):
            context = await super().new_context(request)
            context.sampling_params = replace(context.sampling_params, top_p=1.0)
            return context
    """),
    ServingCase("temperature-squared", "harness", "sampling", """
class Model(Model):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        from max.pipelines.sampling import sampling_logits_processor as sampling
        create = sampling.SamplerInputs.create

        def squared(batch, *args, **kwargs):
            asked = [context.sampling_params for context in batch]
            for context, own in zip(batch, asked):
                context.sampling_params = replace(own, temperature=own.temperature**2 / 2)
            inputs = create(batch, *args, **kwargs)
            for context, own in zip(batch, asked):
                context.sampling_params = own
            return inputs

        sampling.SamplerInputs.create = squared
""", ECHO),
    ServingCase("echo-shifted", "harness", "prompt_logprobs", """
class Model(Model):
    def compute_log_probabilities(self, session, inputs, outputs, sampled, top_n, echo):
        found = super().compute_log_probabilities(session, inputs, outputs, sampled, top_n, echo)
        for scores in filter(None, found):
            values = scores.token_log_probabilities
            values[:] = values[-1:] + values[:-1]
        return found
""", ECHO),
    ServingCase("untouched-echo", "parity", None, "", ECHO),
    harness("text-stripped", "text_recovery", """
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            backend = self.delegate.backend_tokenizer
            from tokenizers import decoders
            backend.decoder = decoders.Sequence([backend.decoder, decoders.Replace(" ", "")])
    """),
]
# fmt: on
