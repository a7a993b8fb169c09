"""Reads what MAX prints when one of its own checks fires."""

import re
from pathlib import Path

from maxparity.records.results import MaxCheck

LOADED, FINISHED = "maxparity: the model is loaded", "maxparity: every probe has run"
_FIRES = {
    "nan_check": re.compile(r"^.*NaN/Inf detected.*$", re.MULTILINE),
    "uninitialized_read_check": re.compile(r"UNINIT_READ at .*"),
}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:, in (\S+))?')
_LABEL = re.compile(r"detected in '\s*([^']+)'")
# Frames of MAX's graph library say how an op was made but not by whom.
_PLUMBING = re.compile(r"/max/(?:graph|engine|experimental)/|/max/nn/layer/")


def read_check(name: str, output: str, status: int, port: Path | None) -> MaxCheck | None:
    """Return None if the run ended for another reason. `port` is the snapshot's folder."""
    if name == "pre_jit":
        message = "Compilation stopped once the Mojo was emitted."
        stopped = "CompilationStopped" in output or FINISHED in output
        return MaxCheck(name=name, fired=False, message=message) if stopped else None
    running = output.partition(LOADED)[2]
    fired = _FIRES[name].search(running)
    if fired is None:
        is_clean = status == 0 and FINISHED in output
        message = "It did not fire on any probe, in prefill or in decode."
        return MaxCheck(name=name, fired=False, message=message) if is_clean else None
    frames = _FRAME.findall(running[fired.start() :].partition("Source Traceback:")[2])
    return MaxCheck(
        name=name,
        fired=True,
        message=fired[0].strip()[:400],
        op=_op(frames, fired[0]),
        python_line=_python_line(frames, port),
    )


def _op(frames: list[tuple[str, str, str]], message: str) -> str | None:
    """MAX's message has the compiler's label for the op. Its traceback has the graph's name."""
    label = _LABEL.search(message)
    names = [function for file, _, function in frames if "/max/graph/ops/" in file]
    return names[0] if names else label[1] if label else None


def _python_line(frames: list[tuple[str, str, str]], port: Path | None) -> str | None:
    """Give the innermost frame that built the op, and the port's innermost if that is another."""

    def describe(file: str, line: str, function: str) -> str:
        name = file.removeprefix(f"{port}/").split("site-packages/")[-1]
        return f"{name}, line {line}" + (f", in {function}" if function else "")

    frames = [frame for frame in frames if not _PLUMBING.search(frame[0])]
    in_port = [frame for frame in frames if port and Path(frame[0]).is_relative_to(port)]
    shown = dict.fromkeys(frames[-1:] + in_port[-1:])
    return ", called from ".join(describe(*frame) for frame in shown) or None
