"""Looks inside a faulty sublayer, with the finer taps."""

from torch import Tensor, nn

from maxparity.compare.judge.inner import inner_points
from maxparity.compare.judge.local import judge
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.diagnose.catalogue.error_patterns import by_head
from maxparity.diagnose.catalogue.mistake import Guess, Mistake
from maxparity.diagnose.catalogue.module_replay import ModuleReplay
from maxparity.records.results import Local
from maxparity.records.taps import input_of
from maxparity.reference.replay.isolated import Replay


def narrow(faults: list[Local], sides: Sides, replay: Replay) -> list[Local]:
    """Move a fault to a child of its sublayer, if that child alone fails a finer replay.

    When several points inside fail, some may only be another layout, so the sublayer stands.
    """
    widths: dict[str, int] = {}

    def note_width(tap: str, rows: Tensor) -> None:
        widths[tap] = rows.shape[1]

    runner = replay.runner
    runner.run(replay.probes[0].ids, replay.arithmetic, runner.structure.modules, note_width)
    inside = {f.tap: inner_points(f.site, sides, widths) for f in faults if _is_sublayer(f, sides)}
    finer = [point for points in inside.values() for point in points]
    if not finer:
        return faults
    points = [*sides.alignment.points, *finer]
    whole = [probe for probe in replay.probes if not probe.is_brief]  # others lack the finer taps
    measured = [measurement for probe in whole for measurement in replay.of_probe(probe, points)]
    judged = judge(points, measured, LOCAL_RULES[replay.arithmetic])
    failing = {j.local.tap: j.local for j in judged if j.local.state in ("fault", "non_finite")}
    narrowed = []
    for fault in faults:
        taps = [fault.tap, *(point.tap for point in inside.get(fault.tap, []))]
        sites = {failing[tap].site for tap in taps if tap in failing}
        narrowed.append(
            fault.model_copy(update={"site": sites.pop()}) if len(sites) == 1 else fault
        )
    return narrowed


def _is_sublayer(fault: Local, sides: Sides) -> bool:
    return (
        not (fault.glue or fault.role == "ids")
        and sides.reference.sites[fault.site].level != "block"
    )


def head_errors(replay: ModuleReplay, sides: Sides) -> list[str]:
    """Give an attention's error head by head, from the input of its output projection."""
    style, sample = replay.subject.attention, max(replay.samples, key=lambda s: len(s.target))
    children = dict(replay.subject.module.named_children())
    last = next(
        (name for name in ("o_proj", "out_proj", "c_proj", "dense") if name in children), ""
    )
    source = sides.alignment.names.get(input_of(f"{replay.subject.site}.{last}"))
    if style is None or source is None or not sides.candidate.dump.has(sample.probe, source):
        return []
    bypass = Mistake("", "", "", "", lambda trial, _: setattr(trial.module, last, nn.Identity()))
    actual, expected = (
        sides.candidate.dump.read(sample.probe, source),
        replay.run([Guess(bypass)], sample),
    )
    if actual.shape[1] != expected.shape[1] or len(actual) > len(expected):
        return []
    size = getattr(replay.subject.module, "v_head_dim", style.head_dim)
    return [by_head(actual, expected[-len(actual) :], size)]
