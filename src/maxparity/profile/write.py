"""Writes profile.json and profile.html, after the reports that say whether the port is right."""

from collections import defaultdict

from maxparity.pipeline.report import write_reports
from maxparity.pipeline.route import Route
from maxparity.profile.page import gpu_steps, render_profile
from maxparity.profile.peaks import DEFAULT_PEAK, find_peak
from maxparity.profile.records import (
    PHASES,
    Estimate,
    Profile,
    ServerTiming,
    SiteCost,
    Timing,
    duration,
)
from maxparity.records.plan import Plan
from maxparity.records.sites import name_sites
from maxparity.report.privacy import Scrubber
from maxparity.report.terminal import printable
from maxparity.report.words.registry import counted
from maxparity.store import layout, outputs
from maxparity.store.files import write_atomically


def write_profile(route: Route) -> tuple[Profile, str]:
    verdict, words = write_reports(route)
    plan, scrub = route.plan, Scrubber(route.plan)
    estimate = route.result("profile", Estimate) if route.runs("profile") else Estimate()
    timing = route.result("time_ops", Timing) if route.runs("time_ops") else None
    is_timed = route.runs("time_server")
    served = route.result("time_server", ServerTiming) if is_timed else ServerTiming()
    profile = Profile(
        verdict=verdict.verdict,
        gpu=(find_peak(plan) or DEFAULT_PEAK).name,
        sites=_with_times(estimate.sites, timing),
        findings=estimate.findings,
        lines=estimate.lines,
        measured=timing,
        latency=served.latency,
        gpu_kernels=served.kernels,
        notes=[*estimate.notes, *_notes(plan, estimate, timing, is_timed), *served.notes],
    )
    page = render_profile(scrub.record(profile), scrub.record(verdict), gpu_steps(plan, scrub))
    outputs.require_free(plan.out, [layout.PROFILE_HTML, layout.PROFILE])
    write_atomically(plan.out / layout.PROFILE_HTML, page.encode())
    write_atomically(plan.out / layout.PROFILE, profile.model_dump_json(indent=2).encode() + b"\n")
    return profile, f"{words}\n\n{printable(_for_the_terminal(plan, profile))}"


def _with_times(sites: list[SiteCost], timing: Timing | None) -> list[SiteCost]:
    """A site that has no kernel of its own was fused into another's, and so has no time."""
    seconds: dict[tuple[str | None, str], float] = defaultdict(float)
    for kernel in timing.kernels if timing else ():
        seconds[kernel.site, kernel.phase] += kernel.seconds
    return [row.model_copy(update={"seconds": seconds.get((row.site, row.phase))}) for row in sites]


def _notes(plan: Plan, estimate: Estimate, timing: Timing | None, is_timed: bool) -> list[str]:
    if not estimate.sites:
        reason = plan.untraced or "The graph was not compared, as the report explains."
        return [f"Nothing was counted. {reason}"]
    notes = []
    if not find_peak(plan):
        notes.append("No known GPU was named, so the least times are an H100's. Set 'gpu_type'.")
    if part := plan.candidate.model.part:
        notes.append(f"These are the costs of {part}, and not of the whole.")
    if kinds := sorted({kind for row in estimate.sites for kind in row.uncounted}):
        where = name_sites(row.site for row in estimate.sites if row.uncounted)
        notes.append(
            f"The arithmetic and the weights of {', '.join(kinds)} are not counted, so the figures "
            f"of {where} are too low."
        )
    if plan.candidate.devices != "cpu":
        unmeasured = "No time was measured. The page ends with the commands that measure it."
        return notes if is_timed else [*notes, unmeasured]
    notes.append("The graph was traced for a CPU. With devices=gpu, copies to the host show too.")
    if timing is None:
        notes.append("No time was measured: only a whole model that is right is compiled for that.")
        if plan.config["compile"] == "never":
            notes[-1] += " This run was told not to compile."
    elif any(kernel.site is None for kernel in timing.kernels):
        notes.append("Some times have no site, as the compiler rearranged the graph's ops.")
    return notes


def _for_the_terminal(plan: Plan, profile: Profile) -> str:
    lines = []
    for found in profile.findings:
        lines.append(f"{name_sites(found.sites)}: {found.cause} (slow)")
        if source := found.source:
            lines += [f"  {source.file}, line {source.line}", f"    {source.text}"]
        lines += [f"  {found.detail}", f"  Next: {found.fix}", ""]
    for phase in PHASES:
        if rows := [row for row in profile.sites if row.phase == phase]:
            least = duration(sum(row.least_seconds for row in rows))
            tokens = counted(rows[0].tokens, "token")
            lines.append(f"{phase} of {tokens}: at least {least} on the {profile.gpu}")
            if profile.measured:
                seconds = getattr(profile.measured, f"{phase}_seconds")
                lines[-1] += f", and {duration(seconds)} as measured on the CPU"
    if latency := profile.latency:
        first, between = latency.first_token_seconds, latency.between_tokens_seconds
        lines.append(
            f"served: the first token in {duration(first)}, each next in {duration(between)}"
        )
    lines += [f"note: {note}" for note in profile.notes]
    return "\n".join([*lines, f"profile: {plan.out / layout.PROFILE_HTML}"])
