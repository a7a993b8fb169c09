"""What profile.html shows: the costs, and the commands that measure a port on a GPU."""

from collections import defaultdict
from dataclasses import dataclass

from maxparity.candidate.options import serve_options
from maxparity.plan.host.gpus import DEFAULT_TARGET, find_target
from maxparity.profile.max_tools import ONE_RUN, load_options
from maxparity.profile.records import PHASES, Phase, Profile, SiteCost, duration
from maxparity.records.plan import Plan
from maxparity.records.sites import family, name_sites
from maxparity.records.verdict import Verdict
from maxparity.report.command import Command, join
from maxparity.report.pages.render import render_html
from maxparity.report.privacy import Scrubber
from maxparity.report.words.headlines import headline
from maxparity.store.files import user_path

MOST_LINES = 10


@dataclass(frozen=True)
class Bar:
    """The sites of one kind, in all layers."""

    name: str
    least: float
    measured: float | None


def render_profile(profile: Profile, verdict: Verdict, steps: list[Command]) -> str:
    phases = {phase: [row for row in profile.sites if row.phase == phase] for phase in PHASES}
    context = {
        "profile": profile,
        "verdict": verdict,
        "headline": headline(verdict),
        "is_right": verdict.verdict == "parity" or verdict.has_right_graph,
        "phases": {phase: rows for phase, rows in phases.items() if rows},
        "bars": {phase: _bars(rows) for phase, rows in phases.items()},
        "kernels": {phase: _kernels(profile, phase) for phase in PHASES},
        "most_lines": MOST_LINES,
        "steps": steps,
        "duration": duration,
        "amount": _amount,
        "name_sites": name_sites,
    }
    return render_html("profile", context)


def _bars(rows: list[SiteCost]) -> list[Bar]:
    groups: dict[str, list[SiteCost]] = defaultdict(list)
    for row in rows:
        groups[family(row.site)].append(row)
    bars = [
        Bar(
            name=name_sites(row.site for row in own),
            least=sum(row.least_seconds for row in own),
            measured=sum(row.seconds or 0 for row in own) or None,
        )
        for own in groups.values()
    ]
    return sorted(bars, key=lambda bar: -bar.least)


def _kernels(profile: Profile, phase: Phase) -> list[tuple[str, int, float]]:
    """Give each name of a compiled op, how often it ran and its time, the longest first."""
    times: dict[str, list[float]] = defaultdict(list)
    for kernel in profile.measured.kernels if profile.measured else ():
        if kernel.phase == phase:
            times[kernel.name].append(kernel.seconds)
    return sorted(((n, len(own), sum(own)) for n, own in times.items()), key=lambda row: -row[2])


def _amount(number: int, unit: str) -> str:
    power = min((len(str(number)) - 1) // 3, 5)
    return f"{number / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}"


def gpu_steps(plan: Plan, scrub: Scrubber) -> list[Command]:
    """The cheapest comes first."""
    candidate, name = plan.candidate, plan.config["model"]
    model = name if candidate.model.commit else str(user_path(name))
    port = candidate.port and candidate.port.model_copy(update={"snapshot": candidate.port.source})
    changes = {"model": model} | ({"devices": "gpu"} if candidate.devices == "cpu" else {})
    words = serve_options(candidate.model_copy(update={"port": port}), changes)
    options = join(words, scrub)
    generate = f"max generate {options} {ONE_RUN}"
    load = load_options(candidate, "http://127.0.0.1:8000", "latency.json")
    steps = {
        "Start a server.": f"MAX_SERVE_HOST=127.0.0.1 max serve {options}",
        "Beside it, measure the GPU's utilisation, the time to the first token and the time "
        "between tokens. If the GPU is mostly idle, the host is the limit: look no further.": (
            f"max benchmark {join(['--model', model, *load], scrub)} --collect-gpu-stats"
        ),
    }
    target = candidate.target or find_target(plan.config.get("gpu_type")) or DEFAULT_TARGET
    if target.api == "hip":
        steps["If the GPU is busy, stop the server, and list the kernels by their time."] = (
            f"rocprofv3 --kernel-trace --stats -d kernels -- {generate}"
        )
    else:
        steps |= {
            "If the GPU is busy, stop the server, and list the kernels by their time. This needs "
            "nsys on PATH.": f"{generate} --profile",
            "For the gaps between kernels, record a timeline.": (
                f"MODULAR_ENABLE_PROFILING=detailed nsys profile --trace=cuda,nvtx {generate}"
            ),
            "If one kernel takes most of the time, put its name for NAME, and ask why.": (
                f"ncu --target-processes all -k regex:NAME -c 3 --set full -o kernel {generate}"
            ),
        }
    return [Command(purpose, text) for purpose, text in steps.items()]
