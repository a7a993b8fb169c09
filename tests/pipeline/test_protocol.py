"""The protocol holds together, and reading it is light."""

import subprocess
import sys
from importlib.metadata import requires
from types import SimpleNamespace

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Pending, Route
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.results import Preflight
from support.checkout import ROOT

LOADED = "import sys\nprint('loaded', *sys.modules)\n"


def loaded_by(*command):
    output = subprocess.check_output([sys.executable, *command], text=True, cwd=ROOT)
    return set(output.partition("loaded")[2].split())


def compared(is_at_fault=False, **found):
    empty = ("doubted", "unknown_ops", "wrong_weights", "parted", "overruled", "faults")
    faults = [SimpleNamespace(tap="a")] if is_at_fault else []
    fields = {name: [] for name in empty} | {"faults": faults} | found
    return SimpleNamespace(is_at_fault=is_at_fault, agrees=not is_at_fault, **fields)


SOUND = {
    "preflight": Preflight(module_api="max.nn", architecture="any"),
    "check_reference": SimpleNamespace(loads=True, problems=[]),
    "validate_comparator": SimpleNamespace(passed=True),
    "validate_compiled": SimpleNamespace(passed=True),
    "compare": compared(),
    "compare_compiled": compared(overruled=["a"]),
    "check_decoding": SimpleNamespace(verdict="parity"),
    "kernels": SimpleNamespace(is_refused=False, has_fault=False),
    "serve_check": SimpleNamespace(verdict="parity"),
}
REFUSED = {"kernels": SimpleNamespace(is_refused=True, has_fault=True)}
WRONG_KERNEL = {"kernels": SimpleNamespace(is_refused=False, has_fault=True)}
GATE = "preflight check_reference validate_comparator"
LAYERS = f"{GATE} dump_reference dump_max compare"
DECODED = f"{LAYERS} step_reference check_decoding kernels"
TAPS = "validate_compiled dump_compiled compare_compiled"


@pytest.mark.parametrize(
    ("changes", "results", "taken"),
    [
        ({}, {}, f"{DECODED} serve_check"),
        ({"compile": "never"}, {}, DECODED),
        ({"compile": "always"}, {}, f"{DECODED} {TAPS} serve_check"),
        ({}, REFUSED, DECODED),
        ({}, WRONG_KERNEL, DECODED),
        ({"compile": "always"}, REFUSED, DECODED),
        ({"compile": "always"}, WRONG_KERNEL, f"{DECODED} {TAPS} serve_check"),
        ({"compile": "always", "devices": "gpu"}, {}, DECODED),
        ({"waive": "kernels"}, {}, f"{DECODED.removesuffix('kernels')} serve_check"),
        ({}, {"validate_comparator": SimpleNamespace(passed=False)}, GATE),
        ({}, {"check_reference": SimpleNamespace(loads=True, problems=["NaN"])}, GATE),
        ({}, {"compare": compared(True)}, f"{LAYERS} bisect"),
        ({}, {"check_decoding": SimpleNamespace(verdict="decode_state")}, DECODED),
        (
            {},
            {"compare": compared(True, doubted=["a"])},
            f"{LAYERS} bisect kernels {TAPS} step_reference serve_check",
        ),
        (
            {},
            {
                "serve_check": SimpleNamespace(verdict="graph"),
                "compare_compiled": compared(True, parted=["a"]),
            },
            f"{DECODED} serve_check {TAPS} bisect_compiled isolate_op",
        ),
        (
            {"debug": "nan_check"},
            {},
            f"{DECODED} validate_compiled nan_check dump_compiled compare_compiled serve_check",
        ),
    ],
)
def test_the_results_choose_the_stages(settings, changes, results, taken):
    plan, done = resolve(parse_config(settings | {"candidate_backend": "max"} | changes)), []

    def result(stage, kind):
        if stage not in done:
            raise Pending(stage)
        return (SOUND | results)[stage]

    route = Route(plan, STAGES, done.__contains__)
    route.result = result
    while ready := [name for name in route.stages() if name not in done and route.is_ready(name)]:
        done.append(ready[0])
    assert done == taken.split()
    assert sorted(route.whole()) == sorted(done)


def test_reading_the_snakefile_imports_no_framework(tmp_path):
    (outer := tmp_path / "Snakefile").write_text(f"include: {str(ROOT / 'Snakefile')!r}\n{LOADED}")
    loaded = loaded_by("-m", "snakemake", "--list-rules", "-s", outer, "-d", tmp_path)
    assert "maxparity.pipeline.protocol" in loaded
    assert not {"torch", "transformers", "max"} & loaded


def test_a_worker_needs_none_of_the_workflows_packages():
    called = ("pipeline.protocol", "pipeline.workflow.guessing", "sweep.stage")
    imports = "".join(f"import maxparity.{name}\n" for name in called)
    loaded = loaded_by("-c", imports + LOADED)
    assert "maxparity.pipeline.workers.remote" in loaded
    assert not {"snakemake", "execnet", "grimp", "watchdog", "psutil"} & loaded


def installed_with(requirements):
    parsed = map(Requirement, requirements)
    names = {canonicalize_name(r.name) for r in parsed if not r.marker or r.marker.evaluate()}
    return names.union(*(installed_with(requires(name) or []) for name in names))


def test_the_references_own_environment_has_what_it_imports():
    graph = grimp.build_graph("maxparity", include_external_packages=True, cache_dir=None)
    imported = graph.find_upstream_modules("maxparity.reference", as_package=True)
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    listed = (ROOT / "envs/reference.txt").read_text().split()
    assert set(map(canonicalize_name, packages)) - installed_with(listed) == {"maxparity"}
