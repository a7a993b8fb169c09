"""A real `max serve` on loopback. MAX is started here, not imported."""

import logging
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
import psutil

from maxparity.candidate.options import serve_options
from maxparity.errors import StageError
from maxparity.records.plan import Candidate

LOOPBACK = "127.0.0.1"


_log = logging.getLogger(__name__)


def max_program(candidate: Candidate) -> list[str]:
    return [str(candidate.environment.python), "-P", "-m", "maxparity.candidate.served.launch"]


@contextmanager
def serving(candidate: Candidate, overrides: Mapping[str, Any], seconds: int) -> Iterator[str]:
    """Yield the address of a healthy server. It ends with the block, or after `seconds`."""
    port, metrics_port = _free_ports(2)
    options = serve_options(candidate, {**overrides, "host": LOOPBACK, "port": port})
    environment = os.environ | {
        "MAX_SERVE_HOST": LOOPBACK,
        "MAX_SERVE_METRICS_ENDPOINT_PORT": str(metrics_port),
    }
    url = f"http://{LOOPBACK}:{port}"
    _log.info("Starting max serve on %s", url)
    command = [*max_program(candidate), "serve", *options]
    server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _stop(server)

    limit = threading.Timer(seconds, expire)
    limit.start()
    try:
        is_healthy = _wait_until_healthy(server, url)
        if is_healthy:
            _log.info("max serve is up")
            yield url
    finally:
        limit.cancel()
        limit.join()  # once the server is dead, only that thread knows its workers
        _stop(server)
    if expired.is_set():
        raise StageError(f"max serve was ended after {seconds} s. Raise 'serve_timeout'.")
    if not is_healthy:
        raise StageError(f"max serve exited with status {server.returncode} while starting.")


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


def _wait_until_healthy(server: subprocess.Popen[bytes], url: str) -> bool:
    # trust_env=False: a proxy from the environment must not get loopback traffic.
    with httpx.Client(trust_env=False, timeout=2) as client:
        while server.poll() is None:
            with suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return True
            time.sleep(0.5)
    return False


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
    psutil.wait_procs(workers, timeout=5)
