"""The protocol holds together, and reading it is light."""

import subprocess
import sys

from support.checkout import ROOT
from support.pipeline import run_stages

LOADED = "import sys\nprint('loaded', *sys.modules)\n"


def loaded_by(*command):
    output = subprocess.check_output([sys.executable, *command], text=True, cwd=ROOT)
    return set(output.partition("loaded")[2].split())


def test_each_stage_of_a_run_has_all_that_it_needs(settings):
    route = run_stages(settings)
    assert route.whole()[-1] == "serve_check"
    for stage in route.whole():
        assert set(route.needs(stage)) < set(route.whole()), stage


def test_reading_the_snakefile_imports_no_framework(tmp_path):
    (outer := tmp_path / "Snakefile").write_text(f"include: {str(ROOT / 'Snakefile')!r}\n{LOADED}")
    loaded = loaded_by("-m", "snakemake", "--list-rules", "-s", outer, "-d", tmp_path)
    assert "maxparity.pipeline.protocol" in loaded
    assert not {"torch", "transformers", "max"} & loaded


def test_a_worker_needs_none_of_the_workflows_packages():
    loaded = loaded_by("-c", f"import maxparity.pipeline.protocol, maxparity.sweep.stage\n{LOADED}")
    assert "maxparity.pipeline.workers.remote" in loaded
    assert not {"snakemake", "execnet", "grimp", "watchdog"} & loaded
