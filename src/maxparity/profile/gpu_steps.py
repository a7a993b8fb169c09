"""The commands that measure a port on a GPU, the cheapest first."""

from maxparity.candidate.options import serve_options
from maxparity.plan.host.hardware import DEFAULT_TARGET, find_target
from maxparity.profile.measuring import ONE_RUN, load_options
from maxparity.records.plan import Plan
from maxparity.report.command import Command, join
from maxparity.report.privacy import Scrubber
from maxparity.store.layout import user_path


def gpu_steps(plan: Plan, scrub: Scrubber) -> list[Command]:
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
