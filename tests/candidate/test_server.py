"""The life of a real `max serve` that never gets to compile."""

import psutil
import pytest

from maxparity.candidate.served.server import serving
from maxparity.errors import StageError
from maxparity.pipeline.workers.environment import child_environment
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config

pytestmark = pytest.mark.slow
HANGS = "import subprocess, time\nsubprocess.Popen(['sleep', '617'])\ntime.sleep(600)"


@pytest.mark.parametrize(
    ("source", "seconds", "message"),
    [
        ("raise RuntimeError('my own words')", 600, "exited with status"),
        (HANGS, 20, "ended after 20 s"),
    ],
    ids=["dies", "hangs"],
)
def test_a_server_that_does_not_start_is_reported_and_leaves_nothing(
    settings, tmp_path, monkeypatch, capfd, source, seconds, message
):
    (tmp_path / "port.py").write_text(source)
    plan = resolve(
        parse_config(
            settings
            | {"candidate_backend": "max", "custom_architectures": str(tmp_path / "port.py")}
        )
    )
    for name, value in child_environment(
        plan, str(plan.candidate.environment.python), tmp_path
    ).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StageError, match=message), serving(plan.candidate, {}, seconds):
        pytest.fail("it cannot have started")
    assert ("my own words" in capfd.readouterr().err) == (source != HANGS)
    assert ["sleep", "617"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]
