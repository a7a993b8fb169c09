"""The steps of each stage, and a digest of the code that they run."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from maxparity.plan.debug import CHECKS
from maxparity.records.base import Backend, RunnerName
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.layout import STORED_AS

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*from (maxparity[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_PACKAGES = {"torch": "torch_candidate", "traced": "traced_candidate", "compiled": "max_candidate"}


class Step(NamedTuple):
    side: Literal["reference", "candidate", "baseline", "workflow"]  # whose interpreter runs it
    module: str
    function: str = "run"
    when: str = ""  # it runs only if an earlier step left a file of this name in the scratch folder


def stage_steps(runner: RunnerName) -> dict[str, list[Step]]:
    """List the stages in order. Each step is a process, so a crash in MAX takes only itself."""
    stages = "maxparity.stages"
    candidate = f"{stages}.{_PACKAGES[runner]}"
    serve = f"{stages}.serve_check"
    control = [] if runner == "torch" else [Step("workflow", f"{stages}.control")]
    stepping = [
        *control,
        Step("candidate", f"{candidate}.stepping"),
        Step("candidate", f"{candidate}.stepping", "locate", when="locate"),
        Step("candidate", f"{candidate}.stepping", "on_one_device", when="on_one_device"),
        Step("candidate", f"{candidate}.stepping", "on_control", when="on_control"),
    ]
    steps = {
        "preflight": [Step("candidate", f"{candidate}.preflight".replace("traced_", "max_"))],
        "check_reference": [Step("reference", f"{stages}.check_reference")],
        "validate_comparator": [
            *control,
            Step("reference", f"{stages}.validate_comparator", "dump_control"),
            Step("candidate", f"{candidate}.dump", "dump_control"),
            Step("reference", f"{stages}.validate_comparator", "judge_control"),
        ],
        "dump_reference": [Step("reference", f"{stages}.dump_reference")],
        "dump_max": [Step("candidate", f"{candidate}.dump")],
        "dump_baseline": [
            Step("workflow", f"{stages}.baseline", "copy_stored"),
            Step("baseline", f"{stages}.max_candidate.dump", "dump_baseline", when="run_baseline"),
        ],
        "compare_baseline": [Step("workflow", f"{stages}.baseline", "compare")],
        "compare": [Step("reference", f"{stages}.compare")],
        "bisect": [Step("reference", f"{stages}.bisect")],
        "check_decoding": [
            Step("candidate", f"{stages}.traced_candidate.stepping"),
            *(step._replace(when="on_control") for step in control),
            Step("candidate", f"{stages}.traced_candidate.stepping", "on_control", "on_control"),
        ],
        "serve_check": [
            *([Step("workflow", f"{serve}.remote")] if runner == "traced" else stepping),
            Step("workflow", f"{serve}.server", when="serve"),
            Step("reference", f"{stages}.control_probes", when="control_probes"),
            Step("workflow", f"{serve}.server", "on_control", when="serve_control"),
            Step("workflow", f"{serve}.conclude"),
        ],
        "isolate_op": [Step("candidate", f"{stages}.traced_candidate.isolate")],
        **{check: [Step("candidate", f"{stages}.max_candidate.checks", check)] for check in CHECKS},
    }
    return steps | {name: steps[base] for name, base in STORED_AS.items()}


def code_digests(backend: Backend) -> dict[str, str]:
    """Digest, for each stage, its steps' modules and all of ours that they import."""
    imports: dict[str, list[str]] = {}
    digests: dict[str, str] = {}

    def visit(module: str, seen: set[str]) -> None:
        path = _source(module)
        if path is None or module in seen:
            return
        seen.add(module)
        if module not in imports:
            digests[module] = digest_file(path)
            imports[module] = [
                name
                for parent, names in _IMPORT.findall(path.read_text(encoding="utf-8"))
                for name in (parent, *(f"{parent}.{n}" for n in re.findall(r"\w+", names)))
            ]
        for name in imports[module]:
            visit(name, seen)

    runners: list[RunnerName] = ["traced", "compiled"] if backend == "max" else ["torch"]
    stages = {}
    for stage in stage_steps(runners[0]):
        seen: set[str] = set()
        for runner in runners[-1:] if stage in STORED_AS else runners:
            for step in stage_steps(runner)[stage]:
                visit(step.module, seen)
        stages[stage] = digest_value({module: digests[module] for module in seen})
    return stages


def _source(module: str) -> Path | None:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return next((p for p in (path / "__init__.py", Path(f"{path}.py")) if p.is_file()), None)
