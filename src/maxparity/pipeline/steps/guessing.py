"""`maxparity try` as a step, for the workers of a watch, which have their imports done."""

import os

from maxparity.pipeline.job import Job

REQUEST, STATUS = "guess.json", "status"


def try_guess(job: Job) -> None:
    from maxparity.diagnose.guess.replay_guess import main

    request, before = (job.scratch / REQUEST).read_text(encoding="utf-8"), os.getcwd()
    os.chdir(job.folder)
    try:
        (job.scratch / STATUS).write_bytes(b"%d" % main(request))
    finally:
        os.chdir(before)
