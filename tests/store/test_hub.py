"""The Hub, played by a server on loopback."""

import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

pytestmark = pytest.mark.slow
RESOLVE = """
import sys
from maxparity.errors import InputError
from maxparity.store.checkpoints.models import resolve_model
try:
    print(resolve_model("model", "some/model", sys.argv[1]).commit)
except InputError as error:
    print(error)
"""


def ask(port, cache, revision="main"):
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HUB_CACHE": str(cache),
    }
    environment |= {"NO_PROXY": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    return subprocess.check_output(
        [sys.executable, "-c", RESOLVE, revision], env=environment, text=True
    )


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(403, "GatedRepo", "is gated"), (404, "RepoNotFound", "nor a model that the Hub serves")],
)
def test_gated_and_missing_are_told_apart(tmp_path, status, code, words):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        assert words in ask(hub.server_port, tmp_path)
        hub.shutdown()


@pytest.mark.parametrize("revision", ["main", "a" * 40])
def test_a_cached_model_needs_no_hub(tiny, tmp_path, revision):
    commit, home = "a" * 40, tmp_path / "models--some--model"
    shutil.copytree(tiny, home / "snapshots" / commit)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(commit)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as closed:
        port = closed.server_port
    assert ask(port, tmp_path, revision).strip() == commit
