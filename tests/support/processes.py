import psutil


def ends(process, seconds=3):
    """A killed process takes a moment to go, and stays a zombie if nothing reaps it."""
    return all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs([process], seconds)[1])
