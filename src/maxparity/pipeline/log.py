"""What a stage tells the terminal: that it is alive, or how it crashed."""

import re
import signal
import sys
import time
from pathlib import Path

from maxparity.errors import OutOfMemory, StageError

HEARTBEAT_SECONDS = 20
SHOWN_LINES = 14
_NATIVE_STACK = ("Current thread 0x", "Thread 0x")
_NO_MEMORY = re.compile(r"\bMemoryError|bad_alloc|can('t|not) allocate memory", re.IGNORECASE)


def say(stage: str, text: str) -> None:
    sys.stderr.write(f"[{stage}] {text}\n")  # in one piece, as stages may run at once
    sys.stderr.flush()


class StageLog:
    """The file to which a stage's workers write."""

    def __init__(self, stage: str, path: Path) -> None:
        self.stage, self.path = stage, path
        self._started = self._last_beat = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def clock(self) -> str:
        minutes, seconds = divmod(int(self.seconds), 60)
        return f"{minutes}:{seconds:02}"

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)

    def read(self) -> str:
        return self.path.read_bytes().decode(errors="replace")

    def show_life(self) -> None:
        """Call it often. Now and then it shows the time and the log's last line."""
        now = time.monotonic()
        if now - self._last_beat >= HEARTBEAT_SECONDS:
            self._last_beat = now
            doing = re.sub(r"^[\d:. ]+(INFO:)?", "", "".join(self._tail(1))).strip()[:60]
            parts = [f"running for {self.clock}", doing, f"log: {self.path}"]
            say(self.stage, " | ".join(filter(None, parts)))

    def crash(self, status: int) -> StageError:
        """Explain the end of a worker. A negative status is a signal."""
        how = (status < 0 and signal.strsignal(-status)) or f"exit status {status}"
        was_killed = status == -signal.SIGKILL
        if was_killed:
            how += ", which usually means that memory ran out"
        lines, part = self._tail(200), "Its log ends"
        lacked_memory = was_killed or _NO_MEMORY.search("".join(lines[-3:]))
        # The stack of a native crash has its innermost call first. The main thread comes last.
        starts = [at for at, line in enumerate(lines) if line.startswith(_NATIVE_STACK)]
        if starts and status < 0:
            lines, part = lines[starts[-1] :][:SHOWN_LINES], "It was in"
        shown = "\n".join(f"    {line[:300]}" for line in lines[-SHOWN_LINES:])
        return (OutOfMemory if lacked_memory else StageError)(
            f"{self.stage} crashed ({how}). {part}:\n{shown}\n"
            f"The whole log is {self.path}. Finished stages are kept for the next run."
        )

    def _tail(self, lines: int) -> list[str]:
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 16384, 0))
            text = file.read().decode(errors="replace")
        return [line for line in text.splitlines() if line.strip()][-lines:]
