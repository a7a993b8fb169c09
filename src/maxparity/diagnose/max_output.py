"""Reads what MAX prints when one of its own checks fires."""

import re
from pathlib import Path

from maxparity.records.results import MaxCheck

LOADED, FINISHED = "maxparity: the model is loaded", "maxparity: every probe has run"
_FIRES = {
    "nan_check": re.compile(r"^.*\b(?:NaN|Inf)\b.*$", re.MULTILINE),
    "uninitialized_read_check": re.compile(r"^.*(?:UNINIT|[Uu]ninitialized|[Pp]oison).*$", re.M),
}
_FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:, in (\S+))?')
_OP = re.compile(r"""(?:kernel|op|operation) ["'`]([^"'`]+)["'`]""")
# Frames of MAX's graph library, and ours, say how an op was made but not by whom.
_PLUMBING = re.compile(r"/max/(?:graph|engine|experimental)/|/max/nn/layer/|/maxparity/")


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
    op = _OP.search(running, fired.start())
    return MaxCheck(
        name=name,
        fired=True,
        message=fired[0].strip()[:400],
        op=op[1] if op else None,
        python_line=_python_line(running[fired.start() :], port),
    )


def _python_line(text: str, port: Path | None) -> str | None:
    """Give the innermost frame that built the op: the port's own, if it has one."""
    frames = [frame for frame in _FRAME.findall(text) if not _PLUMBING.search(frame[0])]
    ours = [frame for frame in frames if port and Path(frame[0]).is_relative_to(port)]
    if not frames:
        return None
    file, line, function = (ours or frames)[-1]
    file = str(Path(file).relative_to(port)) if port and ours else file.split("site-packages/")[-1]
    return f"{file}, line {line}" + (f", in {function}" if function else "")
