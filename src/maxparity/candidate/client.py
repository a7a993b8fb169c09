"""A client of the two completion routes."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, Protocol

import httpx
import numpy as np

from maxparity.errors import InputError
from maxparity.records.probes import Prompt
from maxparity.records.serving import Exchange, Mode
from maxparity.store.dumps.tensors import Array

REQUEST_SECONDS = 600
_PARSED = ("reasoning", "reasoning_content", "tool_calls")


def greedy_request(prompt: Prompt, max_tokens: int, mode: Mode) -> tuple[str, dict[str, Any]]:
    """Return the route and the body, less the model's name."""
    body: dict[str, Any] = {"prompt": prompt.text}
    if prompt.messages:
        body = prompt.chat()
    body |= {"max_tokens": max_tokens, "temperature": 0, "return_token_ids": True}
    if mode == "streamed":
        body["stream"] = True
    if mode == "logprobs":
        body["logprobs"] = True if prompt.messages else 1
    return "/v1/chat/completions" if prompt.messages else "/v1/completions", body


class Answers(Protocol):
    """A server, or what stands in for one."""

    def request(
        self, prompt: Prompt, max_tokens: int, mode: Mode
    ) -> tuple[str, dict[str, Any]]: ...
    def ask(self, prompt: Prompt, max_tokens: int, mode: Mode) -> Exchange: ...


class Client:
    def __init__(self, url: str, model: str, cancel_penalty: bool = False) -> None:
        """`cancel_penalty` overrides a repetition penalty that the model's own config asks for."""
        key = os.environ.get("MAXPARITY_API_KEY")
        self._http = httpx.Client(
            base_url=url,
            timeout=REQUEST_SECONDS,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )
        self._extra = {"repetition_penalty": 1.0} if cancel_penalty else {}
        try:
            listed = self._http.get("/v1/models", timeout=20).raise_for_status().json()["data"]
            names = [item["id"] for item in listed]
            self._model = model if model in names else names[0]
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            self.close()
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            answer = f"HTTP {status}" if status else "no list of models"
            raise InputError(
                f"serve_url: /v1/models gave {answer}. "
                "Start the server or correct the address; give a key in MAXPARITY_API_KEY."
            ) from error

    def close(self) -> None:
        self._http.close()

    def request(self, prompt: Prompt, max_tokens: int, mode: Mode) -> tuple[str, dict[str, Any]]:
        route, body = greedy_request(prompt, max_tokens, mode)
        return route, body | self._extra

    def ask(self, prompt: Prompt, max_tokens: int, mode: Mode) -> Exchange:
        return self._post(*self.request(prompt, max_tokens, mode), prompt.name, mode)

    def complete(self, ids: list[int], settings: Mapping[str, Any]) -> Exchange:
        body = {"prompt": ids, "return_token_ids": True, **settings}
        return self._post("/v1/completions", body, "", "echo" if "echo" in body else "sampled")

    def _post(self, route: str, body: dict[str, Any], probe: str, mode: Mode) -> Exchange:
        asked: dict[str, Any] = {"probe": probe, "route": route, "mode": mode}
        try:
            response = self._http.post(route, json=body | {"model": self._model})
            if response.is_error:
                error = f"HTTP {response.status_code}: {response.text[:400]}"
                return Exchange(**asked, error=error, status=response.status_code)
            return Exchange(**asked, **_join(_chunks(response, mode)))
        except (httpx.TransportError, ValueError, LookupError, TypeError) as error:
            return Exchange(**asked, error=f"{type(error).__name__}: {str(error)[:400]}")

    def embed(self, texts: list[str]) -> list[Array]:
        """Raise ValueError if the server gives no embeddings."""
        try:
            response = self._http.post(
                "/v1/embeddings", json={"model": self._model, "input": texts}
            )
            if response.is_error:
                raise ValueError(f"HTTP {response.status_code}: {response.text[:400]}")
            found = sorted(response.json()["data"], key=lambda item: item["index"])
            return [np.array(item["embedding"], np.float32) for item in found]
        except (httpx.TransportError, LookupError, TypeError) as error:
            raise ValueError(f"{type(error).__name__}: {str(error)[:400]}") from error


def _chunks(response: httpx.Response, mode: Mode) -> list[Any]:
    if mode != "streamed":
        return [response.json()]
    events = [line[5:].strip() for line in response.content.splitlines() if line[:5] == b"data:"]
    return [json.loads(event) for event in events if event != b"[DONE]"]


def _join(chunks: list[Any]) -> dict[str, Any]:
    """Add up the pieces of an answer. One that was not streamed is a single piece."""
    whole: dict[str, Any] = {"token_ids": [], "logprobs": [], "text": ""}
    is_parsed = False
    for chunk in chunks:
        if chunk.get("error"):
            return {"error": str(chunk["error"])[:400]}
        for choice in chunk["choices"][:1]:
            message = choice.get("message") or choice.get("delta") or {}
            scores = choice.get("logprobs") or {}
            is_parsed = is_parsed or any(map(message.get, _PARSED))
            whole["text"] += choice.get("text") or message.get("content") or ""
            whole["token_ids"] += choice.get("token_ids") or []
            whole["logprobs"] += [
                math.nan if value is None else value for value in scores.get("token_logprobs") or []
            ]
            whole["logprobs"] += [item["logprob"] for item in scores.get("content") or []]
            if ids := choice.get("prompt_token_ids") or chunk.get("prompt_token_ids"):
                whole["prompt_ids"] = ids
            if choice.get("finish_reason"):
                whole["finish_reason"] = choice["finish_reason"]
    return whole | ({"text": None} if is_parsed else {})
