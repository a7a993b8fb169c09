"""The stages and the rules say the same, and reading them is light."""

import re
import subprocess
import sys

from maxparity.pipeline.direct import run_stages
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Route
from maxparity.plan.settings.debug import CHECKS
from support.checkout import ROOT

RULES = "".join(file.read_text() for file in (ROOT / "rules").glob("*.smk"))


def test_each_rule_names_all_that_its_stage_needs(settings):
    named = {}
    for name, rule in re.findall(r'(?s)StageRule\(session, "(\w+)"\)(.*?)output:', RULES):
        named[name] = set(re.findall(r'"(\w+)"', rule))
    assert named.keys() | set(CHECKS) == STAGES.keys()
    route = Route(run_stages(settings))
    for stage in route.known():
        assert set(route.needs(stage)) <= named[stage], stage


def test_reading_the_snakefile_imports_no_framework():
    code = "import sys, maxparity.pipeline.workflow.rule; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "maxparity.pipeline.protocol" in loaded
    assert not {"torch", "transformers", "max"} & set(loaded)
