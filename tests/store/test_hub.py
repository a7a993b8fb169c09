"""The Hub, played by a server on loopback."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

pytestmark = pytest.mark.slow
RESOLVE = """
import sys
from maxparity.errors import InputError
from maxparity.store.checkpoints.models import resolve_model
for revision in sys.argv[1:]:
    try:
        print(resolve_model("model", "some/model", revision).commit)
    except InputError as error:
        print(error)
"""
COMMIT = "a" * 40


def ask(port, cache, *revisions):
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HUB_CACHE": str(cache),
    }
    environment |= {"NO_PROXY": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    return subprocess.check_output(
        [sys.executable, "-c", RESOLVE, *revisions], env=environment, text=True
    )


@contextmanager
def hub_that_answers(status, headers):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub.server_port
        hub.shutdown()


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (403, {"X-Error-Code": "GatedRepo"}, "is gated"),
        (404, {"X-Error-Code": "RepoNotFound"}, "nor a model that the Hub serves"),
        (403, {"X-Error-Message": "Enable gated access"}, 'said "Enable gated access". Give your'),
        (429, {}, "too many requests. Run again in some minutes"),
        (503, {}, "The Hub answered 503. Run again later"),
    ],
)
def test_each_answer_of_the_hub_has_its_own_remedy(tmp_path, status, headers, words):
    """A branch fails as it is resolved, and a commit as its files are listed."""
    with hub_that_answers(status, headers) as port:
        answers = ask(port, tmp_path, "main", COMMIT).splitlines()
    assert [words in answer for answer in answers] == [True, True], answers


def test_a_cached_model_needs_no_hub(tiny, tmp_path):
    home = tmp_path / "models--some--model"
    shutil.copytree(tiny, home / "snapshots" / COMMIT)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(COMMIT)
    with hub_that_answers(503, {}) as port:
        assert ask(port, tmp_path, "main", COMMIT).split() == [COMMIT] * 2
    assert ask(port, tmp_path, "main", COMMIT).split() == [COMMIT] * 2, "it is closed"
