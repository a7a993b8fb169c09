"""Runs the ports of serving_cases.py on real MAX, and prints the table of docs/benchmarks.md.

    python -m benchmarks.serving [--traced] [NAME ...]

They share one graph, in float32 on the CPU. With --traced they are traced for a GPU in bfloat16,
and nothing is compiled. Every stage is stored, so an interrupted run resumes.
"""

import argparse
from pathlib import Path

from benchmarks.checkpoints import checkpoint
from benchmarks.faults import is_clean
from benchmarks.ports import RUNS
from benchmarks.running import run_stages
from benchmarks.serving_cases import SERVING_CASES
from maxparity.pipeline.report import write_reports

SERVED_ONLY = ["temperature-squared", "echo-shifted"]  # only a live server shows these


def run(case, folder, traced):
    out, model = folder / "serving" / case.name, str(checkpoint("smol", folder))
    settings = {
        "custom_architectures": str(case.write(out / "planted")),
        "devices": "cpu",
        "max_args": case.max_args or {},
        "out": str(out),
        "store": str(folder / "store"),
    }
    settings |= RUNS["traced"] if traced else {}
    # Four layers are quicker, but only the whole model writes a full stop.
    if case.name != "stop-added":
        settings |= {"model": model, "check_text": False}
    return write_reports(run_stages(settings))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--traced", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    print("| Port | Right | Verdict | Findings | Site | Shortest prompt | Cured by | Owner |")
    for case in (c for c in SERVING_CASES if not (arguments.traced and c.name in SERVED_ONLY)):
        if case.name in arguments.names or not arguments.names:
            verdict = run(case, arguments.folder.absolute(), arguments.traced)
            causes = [finding.cause for finding in verdict.findings]
            name = "parity" if arguments.traced and is_clean(verdict) else verdict.verdict
            is_found = all(map(case.is_right, verdict.findings[:1]))
            is_right = name == case.verdict and is_found and bool(causes) == bool(case.cause)
            cells = [case.name, "yes" if is_right else "NO", verdict.verdict, ", ".join(causes)]
            for f in verdict.findings[:1]:
                cells += [", ".join(f.sites), f.shortest_prompt, f.option or "", f.owner or ""]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
