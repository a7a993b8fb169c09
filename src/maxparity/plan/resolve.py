"""Resolves the settings into a plan, refusing what can be seen not to work."""

import os
import uuid
from collections.abc import Collection

from maxparity.errors import InputError
from maxparity.plan.baseline import resolve_baseline
from maxparity.plan.candidate import candidate_choices, whole_number
from maxparity.plan.code import code_digests
from maxparity.plan.compiling import ALWAYS, compile_mode, demands, why_untraced, with_candidate
from maxparity.plan.host import hardware
from maxparity.plan.host.environment import resolve_environment, version_warnings
from maxparity.plan.model import resolve_part
from maxparity.plan.precision import bound_checkpoint
from maxparity.plan.reads import with_changes
from maxparity.plan.settings.config import DEFAULT_MODEL, Config
from maxparity.plan.settings.debug import CHECKS
from maxparity.plan.settings.goals import for_kernels, for_sweep, goal_of, require_decoder
from maxparity.plan.settings.prompts import read_prompts
from maxparity.records.base import Compile
from maxparity.records.plan import (
    Baseline,
    Candidate,
    GoalName,
    ModelFiles,
    Plan,
    Reference,
)
from maxparity.records.probes import Prompt
from maxparity.records.tasks import TASKS
from maxparity.store.checkpoints.models import resolve_model
from maxparity.store.files import user_path

DEFAULT_PAGE_SIZE = 128


def resolve(config: Config, targets: Collection[str] = (), on_cluster: bool = False) -> Plan:
    goal = goal_of(config, targets)
    config = for_sweep(config) if goal == "config_sweep" else config
    config = for_kernels(config) if goal == "check_kernels" else config
    _refuse_mixed_backends(config, targets)
    _refuse_beside_a_part(config)
    config = _as_allocated(config) if on_cluster else config
    prompts = _user_prompts(config)
    host = hardware.find_host(config, on_cluster)

    candidate, *fallbacks = candidate_choices(config, host, goal)
    require_decoder(goal, candidate.model)
    reference_devices = _reference_devices(config, host, candidate)
    baseline, stored_prompts = resolve_baseline(config, reference_devices, host)
    demanded = demands(config, targets, baseline is not None)
    mode = compile_mode(config, targets, candidate, demanded)
    untraced = why_untraced(candidate, mode)
    if set(demanded) - {ALWAYS} or untraced:  # nothing compiles for GPUs that the host lacks
        fallbacks = [other for other in fallbacks if not other.is_pretend]
    reference = _reference(config, reference_devices, candidate, baseline, goal)
    control, control_warnings = _control(config, candidate, mode)

    runs = [candidate, baseline.run] if baseline and baseline.run else [candidate]
    uses_gpu = reference_devices != "cpu" or (
        candidate.devices != "cpu" and not candidate.is_pretend
    )
    page_size = whole_number(config, "kv_cache_page_size", DEFAULT_PAGE_SIZE)
    plan = Plan(
        config=config.model_dump(),
        reference=reference,
        candidate=candidate,
        baseline=baseline,
        control=control,
        has_named_control=config.control_model != DEFAULT_MODEL,
        prompts=TASKS[reference.model.task].prompts + prompts + stored_prompts,
        filler_probes=_filler_probes(page_size, reference.model, candidate.max_length),
        check_text=config.check_text and not candidate.model.part,
        hardware=host.describe(uses_gpu),
        settings=hardware.result_settings() if any(r.backend == "max" for r in runs) else {},
        threads={k: v for k, v in os.environ.items() if k.endswith("_NUM_THREADS")},
        code=code_digests(),
        out=user_path(config.out),
        store=user_path(config.store),
        fresh=config.fresh,
        all_rows=config.all_rows,
        run_id=uuid.uuid4().hex,
        checks=[
            name for name, option in CHECKS.items() if name in targets or option in candidate.debug
        ],
        serve_url=config.serve_url,
        serve_timeout=config.serve_timeout,
        search_seconds=config.search_seconds,
        alignment=config.alignment,
        on_cluster=on_cluster,
        warnings=version_warnings([run.environment for run in runs]) + control_warnings,
        compile=mode,
        choices=[candidate, *fallbacks],
        untraced=untraced,
        page_size=page_size,
        goal=goal,
        waived=config.waive,
    )
    return with_candidate(plan, candidate)


def _as_allocated(config: Config) -> Config:
    """A job's GPUs are numbered from 0, whichever of the node's they are."""
    if config.devices in (None, "gpu:all"):
        raise InputError(
            "On a cluster, devices are never guessed. Set devices=gpu, gpu:0,1 or cpu."
        )
    lists = {key: getattr(config, key) or "" for key in ("devices", "reference_devices")}
    return config.model_copy(
        update={
            key: "gpu:" + ",".join(map(str, range(listed.count(",") + 1)))
            for key, listed in lists.items()
            if listed.startswith("gpu:") and listed != "gpu:all"
        }
    )


def _reference_devices(config: Config, host: hardware.Host, candidate: Candidate) -> str:
    """On a cluster, a PyTorch reference holds a GPU only if it is asked to."""
    if config.reference_devices:
        return config.reference_devices
    if config.reference_backend == "torch" and (host.on_cluster or candidate.is_pretend):
        return "cpu"
    return config.devices or host.default_devices


def _reference(
    config: Config, devices: str, candidate: Candidate, baseline: Baseline | None, goal: GoalName
) -> Reference:
    model = candidate.model
    if config.reference not in (None, config.model) and not (baseline and baseline.path):
        model = resolve_part("reference", str(config.reference), "main", config, goal)
    python = None if baseline and baseline.run else config.reference_python  # else it is MAX's
    reference = Reference(
        model=model,
        environment=resolve_environment("reference_python", python, "torch"),
        attention=config.reference_attention,
        devices=devices,
        quantisation=candidate.quantisation,
        bound=bound_checkpoint(candidate, model),
    )
    return with_changes(reference, user_path(config.store))


def _control(
    config: Config, candidate: Candidate, mode: Compile
) -> tuple[ModelFiles | None, list[str]]:
    """Return None where the seeded control takes its place, and any warning about that."""
    is_named = config.control_model != DEFAULT_MODEL
    is_traced_only = candidate.backend == "max" and (mode == "never" or candidate.is_pretend)
    if is_traced_only and not is_named:
        return None, []
    control = candidate.model
    if (config.control_model, "main") != (config.model, config.revision) or control.part:
        control = resolve_model("control_model", config.control_model)
    devices, heads = candidate.device_count, control.sizes.kv_heads
    if candidate.backend != "max" or heads % devices == 0:
        return control, []
    unsuited = (
        f"The {heads} KV heads of the control model {control.name} cannot be shared among "
        f"{devices} devices, so a seeded Llama takes its place."
    )
    return None, [unsuited] if is_named else []


def _refuse_mixed_backends(config: Config, targets: Collection[str]) -> None:
    other, keys = "torch", ["candidate_attention", "candidate_patch"]
    if config.candidate_backend == "torch":
        other, keys = "max", ["custom_architectures", "debug", "serve_url", "profile", *CHECKS]
    for key in keys:
        if getattr(config, key, None) or key in targets:
            raise InputError(f"'{key}' needs candidate_backend={other}. Set that, or remove it.")
    if config.candidate_backend == "torch" and config.max_args.keys() - {"max_length"}:
        raise InputError("max_args: a torch candidate takes max_length only. Remove the rest.")


def _refuse_beside_a_part(config: Config) -> None:
    others = ["layers", "reference", "serve_url"] if config.miniature else ["serve_url"]
    for key in others if config.miniature or config.layers else ():
        if getattr(config, key):
            own = "miniature" if config.miniature else "layers"
            raise InputError(f"'{key}' needs weights that '{own}' leaves out. Remove either.")


def _user_prompts(config: Config) -> list[Prompt]:
    prompts = read_prompts(user_path(config.prompts)) if config.prompts else []
    return [prompt.model_copy(update={"new_tokens": config.new_tokens}) for prompt in prompts]


def _filler_probes(page: int, model: ModelFiles, max_length: int) -> dict[str, int]:
    """End prompts just short of a boundary, so that their continuations cross it."""
    lengths = {"long": -(-256 // page) * page - 4}
    room = max_length - 24
    if (window := model.sliding_window or room) < room:
        pages = -(-2 * window // page) * page
        lengths = {"window": window - 4, "long": max(lengths["long"], pages - 4)}
    return {name: min(tokens, room) for name, tokens in lengths.items() if min(tokens, room) > 0}
