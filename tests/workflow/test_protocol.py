"""The stages and the rules say the same, and reading them is light."""

import re
import subprocess
import sys

from maxparity.plan.debug import CHECKS
from maxparity.stages.protocol import STAGES
from maxparity.stages.route import Route
from maxparity.workflow.direct import run_stages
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
    code = "import sys, maxparity.workflow.rule; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "maxparity.stages.protocol" in loaded
    assert not {"torch", "transformers", "max"} & set(loaded)
