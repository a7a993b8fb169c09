"""A kernel that raises, crashes or hangs takes only its own process."""

import os
import signal
import time

import pytest

from maxparity.candidate.compiled.kernel_host import KernelError, KernelHost


def test_an_error_a_crash_and_a_hang_are_told_and_the_next_call_works():
    with KernelHost() as host:
        first = host.call(os.getpid)
        with pytest.raises(KernelError, match="invalid literal"):
            host.call(int, "a")
        with pytest.raises(KernelError, match=r"crashed \(Segmentation fault"):
            host.call(os.kill, first, signal.SIGSEGV)
        with pytest.raises(KernelError, match="has not returned"):
            host.call(time.sleep, 60, seconds=0.2)
        last = host.call(os.getpid)
    assert last != first
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)


def test_a_killed_process_is_the_hosts_lack_of_memory_and_no_result():
    with KernelHost() as host, pytest.raises(MemoryError):
        host.call(os.kill, host.call(os.getpid), signal.SIGKILL)
