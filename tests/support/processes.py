import psutil


def end_within(seconds, *processes):
    """A killed process takes a moment to go, and stays a zombie if nothing reaps it."""
    return all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(processes, seconds)[1])
