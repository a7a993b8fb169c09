"""A real `max serve` on loopback, and a client for it. MAX is started here, not imported."""

import logging
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
import psutil

from maxparity.candidate.options import serve_options
from maxparity.errors import StageError
from maxparity.records.plan import Candidate
from maxparity.records.probes import Probe
from maxparity.records.serving import Exchange

LOOPBACK = "127.0.0.1"
START_SECONDS = 2 * 3600  # it may have to compile
REQUEST_SECONDS = 600
OVERRUN = 4  # tokens that a server which misses a stop token may add

_log = logging.getLogger(__name__)


@contextmanager
def serving(candidate: Candidate) -> Iterator[httpx.Client]:
    """Start the server, wait until it is healthy, and end it and its workers afterwards."""
    port, metrics_port = _free_ports(2)
    options = serve_options(candidate, {"host": LOOPBACK, "port": port})
    # The `max` program is this module's `main`; calling it so needs no script on PATH.
    launch = "from max._entrypoints.pipelines import main; main()"
    environment = os.environ | {
        "MAX_SERVE_HOST": LOOPBACK,
        "MAX_SERVE_METRICS_ENDPOINT_PORT": str(metrics_port),
    }
    _log.info("Starting max serve on %s:%d", LOOPBACK, port)
    command = [str(candidate.environment.python), "-P", "-c", launch, "serve", *options]
    server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
    try:
        url = f"http://{LOOPBACK}:{port}"
        # trust_env=False: a proxy from the environment must not get loopback traffic.
        with httpx.Client(base_url=url, timeout=REQUEST_SECONDS, trust_env=False) as client:
            _wait_until_healthy(server, client)
            yield client
    finally:
        _stop(server)


def ask(client: httpx.Client, probe: Probe) -> Exchange:
    """Ask for the probe's continuation, greedily, through the route that suits its prompt."""
    messages = probe.prompt.messages
    route = "/v1/chat/completions" if messages else "/v1/completions"
    request: dict[str, Any] = {
        "model": client.get("/v1/models").raise_for_status().json()["data"][0]["id"],
        "max_tokens": len(probe.continuation) + (OVERRUN if probe.stopped else 0),
        "temperature": 0,
        "repetition_penalty": 1.0,  # the reference is greedy whatever its generation config says
        "return_token_ids": True,
    }
    if messages:
        request["messages"] = [message.model_dump() for message in messages]
    else:
        request["prompt"] = probe.prompt.text
    response = client.post(route, json=request)
    if response.is_error:
        error = f"HTTP {response.status_code}: {response.text[:500]}"
        return Exchange(probe=probe.name, route=route, error=error)
    choice = response.json()["choices"][0]
    message = choice.get("message") or {}
    is_parsed = any(message.get(part) for part in ("reasoning", "reasoning_content", "tool_calls"))
    return Exchange(
        probe=probe.name,
        route=route,
        prompt_ids=choice.get("prompt_token_ids") or [],
        token_ids=choice.get("token_ids") or [],
        text=None if is_parsed else choice.get("text") or message.get("content") or "",
        finish_reason=choice.get("finish_reason"),
    )


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


def _wait_until_healthy(server: subprocess.Popen[bytes], client: httpx.Client) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        if server.poll() is not None:
            raise StageError(f"max serve exited with status {server.returncode} while starting.")
        with suppress(httpx.TransportError):
            if client.get("/health", timeout=5).is_success:
                return
        time.sleep(0.5)
    raise StageError(f"max serve was not healthy after {START_SECONDS // 60} minutes.")


def _stop(server: subprocess.Popen[bytes]) -> None:
    workers = []
    with suppress(psutil.NoSuchProcess):
        workers = psutil.Process(server.pid).children(recursive=True)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(timeout=10)
    server.kill()
    server.wait()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
