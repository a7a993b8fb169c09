"""The port's tokenizer, used as the server uses it, with no server and no model."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from max.pipelines.context import SamplingParams, SamplingParamsInput
from max.pipelines.lib import TextTokenizer
from max.pipelines.modeling.types import TextGenerationRequest
from max.pipelines.request import RequestID

from maxparity.candidate.client import greedy_request
from maxparity.candidate.max_pipeline.internals import chat_tools
from maxparity.errors import raise_if_out_of_memory
from maxparity.records.probes import Probe, Prompt
from maxparity.records.serving import Exchange, Mode


class PortTokenizer:
    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer, self._config = tokenizer, config

    def stock(self) -> "PortTokenizer":
        """Return MAX's own tokenizer class on the same model, as a control."""
        model = self._config.model
        trust = model.trust_remote_code
        own = TextTokenizer(model.model_path, pipeline_config=self._config, trust_remote_code=trust)
        return PortTokenizer(own, self._config)

    def context(self, max_tokens: int | None = None, **content: Any) -> Any:
        return self._context(self._resolved(max_new_tokens=max_tokens, temperature=0), **content)

    def sampling(self, asked: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a request's settings as MAX resolves them, and as the port's context has them."""
        context = self._context(self._resolved(**asked), prompt="The village")
        return vars(self._resolved(**asked)), vars(context.sampling_params)

    def _resolved(self, **asked: Any) -> Any:
        defaults = self._config.model.sampling_params_defaults  # they add stop tokens
        return SamplingParams.from_input_and_generation_config(
            SamplingParamsInput(**asked), defaults
        )

    def _context(self, sampling: Any, **content: Any) -> Any:
        request = TextGenerationRequest(
            request_id=RequestID(),
            model_name="maxparity",
            sampling_params=sampling,
            **content,
        )
        return asyncio.run(self._tokenizer.new_context(request))

    def context_like(self, ids: Sequence[int]) -> Any:
        """Return a context of as many tokens. A processor for images takes only text."""
        with suppress(ValueError, TypeError, AttributeError):
            return self.context(prompt=list(ids))
        word = self._tokenizer.delegate.eos_token
        added = len(self.context(prompt=word).tokens.all) - 1
        return self.context(prompt=word * max(len(ids) - added, 1))

    def chat_content(self, prompt: Prompt) -> dict[str, Any]:
        """Read a chat as the server's route does."""
        from max.serve.config import Settings  # noqa: PLC0415
        from max.serve.router import openai_routes as routes  # noqa: PLC0415

        request = routes.CreateChatCompletionRequest(model="maxparity", **prompt.chat())
        wraps = self._tokenizer.expects_content_wrapping
        parsed = asyncio.run(
            routes.openai_parse_chat_completion_request(request, wraps, Settings())
        )
        tools = chat_tools(routes, request.tools, self._config.sampling.tool_call_policy)
        options = request.resolved_chat_template_kwargs
        return {"messages": parsed.messages, "tools": tools, "chat_template_options": options}

    def ids_or_error(self, text: str) -> list[int] | str:
        try:
            return list(self.context(prompt=text).tokens.all.tolist())
        except Exception as error:  # the server would answer with it
            raise_if_out_of_memory()
            return f"{type(error).__name__}: {str(error)[:200]}"

    def stop_ids(self) -> list[int] | None:
        """Return the tokens that would end a request, or None if the tokenizer cannot say."""
        try:
            return sorted(map(int, self.context(prompt=[1, 1]).eos_tracker.eos_token_ids))
        except Exception:  # the server will show whether that matters
            raise_if_out_of_memory()
            return None

    def text(self, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        # Only a run that checks the tokenizer pays for this import.
        from max.serve.pipelines import incremental_detokenizer  # noqa: PLC0415

        reader = incremental_detokenizer.create_buffered_detokenizer(
            self._tokenizer, np.array(prompt)
        )

        async def read() -> str:
            return "".join([await reader.decode([token]) for token in tokens])

        return asyncio.run(read())


class OfflineClient:
    """Answers as a server would if its model chose the reference's tokens."""

    def __init__(self, tokenizer: PortTokenizer, probes: list[Probe]) -> None:
        self._tokenizer, self._replies = tokenizer, {p.name: p.continuation for p in probes}

    def request(self, prompt: Prompt, max_tokens: int, mode: Mode) -> tuple[str, dict[str, Any]]:
        return greedy_request(prompt, max_tokens, mode)

    def ask(self, prompt: Prompt, max_tokens: int, mode: Mode) -> Exchange:
        asked: dict[str, Any] = {"probe": prompt.name, "route": self.request(prompt, 1, mode)[0]}
        try:
            return Exchange(**asked, **self._answer(prompt, max_tokens))
        except Exception as error:  # the server would answer with this error
            raise_if_out_of_memory()
            return Exchange(**asked, error=f"{type(error).__name__}: {str(error)[:400]}")

    def _answer(self, prompt: Prompt, max_tokens: int) -> dict[str, Any]:
        content: dict[str, Any] = {"prompt": prompt.text}
        if prompt.messages:
            content = self._tokenizer.chat_content(prompt)
        context = self._tokenizer.context(max_tokens, **content)
        prompt_ids, tokens = context.tokens.all.tolist(), []
        for token in self._replies[prompt.name]:
            if not context.is_done:
                context.update(token)
                tokens.append(token)
        stopped = context.status.name == "END_OF_SEQUENCE"
        return {
            "prompt_ids": prompt_ids,
            "token_ids": tokens,
            "finish_reason": "stop" if stopped else "length",
            "text": self._tokenizer.text(prompt_ids, tokens[: -1 if stopped else None]),
        }
