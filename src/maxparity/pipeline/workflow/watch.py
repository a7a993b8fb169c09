"""Runs again at every save, with the imports already done."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.direct import run_plan
from maxparity.pipeline.workers.pool import Tick
from maxparity.pipeline.workers.processes import ChildProcesses, say
from maxparity.pipeline.workers.relay import ADDRESS
from maxparity.pipeline.workers.sharing import shared_workers
from maxparity.pipeline.workers.worker import Order
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.outdated import withdrawn_if_outdated
from maxparity.pipeline.workflow.saves import Saves
from maxparity.plan.host.environment import forget_sources
from maxparity.plan.port import find_port, port_files
from maxparity.plan.reads import paths_read
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config, user_path
from maxparity.records.plan import Plan
from maxparity.report.command import reproduce_command
from maxparity.report.terminal import printable, render_briefly
from maxparity.report.wording import has_right_graph
from maxparity.report.write import write_reports
from maxparity.store import layout, outputs
from maxparity.store.usage import in_use

TRACED_STEPS = 2  # of an edit that leaves the graph right: preflight and check_decoding
WAITING = "Waiting for a save. Ctrl-C ends the watch."


class _SavedAgain(Exception):
    """The run in progress is out of date."""


class Watch:
    def __init__(self, read_config: Callable[[], Config], files: list[Path]) -> None:
        """`files` hold the settings, which are read again for every run."""
        self._read_config, self._files = read_config, files
        config = read_config()
        self._places = user_path(config.out), user_path(config.store)
        self._folder = RunFolder(self._places[0])

    def forever(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._folder.locked())
            self._folder.withdraw_verdict()
            self._folder.cases.unlink(missing_ok=True)
            self._saves = stack.enter_context(closing(Saves(self._places)))
            self._workers = stack.enter_context(shared_workers())
            self._folder.watch.unlink(missing_ok=True)
            if address := os.environ.get(ADDRESS):  # for `maxparity try`
                self._folder.watch.symlink_to(address)
                stack.callback(self._folder.watch.unlink, missing_ok=True)
            self._saves.follow(self._files)
            self._plan()  # what is wrong from the start ends the command
            self._set_outdated = stack.enter_context(withdrawn_if_outdated(self._folder.out))
            while True:
                self._run_and_tell()
                self._saves.seen.wait()
                self._set_outdated(True)
                self._saves.wait()

    def _run_and_tell(self) -> None:
        started, plan = time.monotonic(), None
        try:
            plan = self._plan()
            text = self._run(plan)
        except _SavedAgain:
            return say("watch", "A file was saved, so the run starts again.")
        except (MaxparityError, OSError) as error:
            self._folder.withdraw_verdict()
            text = printable(f"maxparity: {error}")
        self._set_outdated(self._saves.seen.is_set())
        if plan:
            for model in (plan.candidate, plan.reference):
                self._saves.follow(paths_read(model, plan.store))
        sys.stderr.flush()
        print(f"\n{text}\nThat took {time.monotonic() - started:.1f} s. {WAITING}\n", flush=True)
        if plan:
            self._workers.prepare(plan, "reference")
            self._workers.prepare(plan, "candidate", TRACED_STEPS)
        return None

    def _plan(self) -> Plan:
        config = self._read_config()
        if config.cases:
            raise InputError("cases: a watch follows one port. Remove it, or use `maxparity run`.")
        if (user_path(config.out), user_path(config.store)) != self._places:
            raise InputError("A watch keeps its 'out' and 'store'. Start it again to change them.")
        if code := config.custom_architectures or config.candidate_patch:
            port = find_port("custom_architectures or candidate_patch", code)
            self._saves.follow([port])
            files = port_files(port, list(self._places))
            self._saves.follow(file for file in files if not file.is_relative_to(port))
        self._saves.follow([user_path(config.prompts)] if config.prompts else [])
        outputs.require_free(self._folder.out, layout.OUTPUTS)
        shutil.rmtree(self._folder.work / "ports", ignore_errors=True)
        forget_sources()
        return resolve(config)

    def _run(self, plan: Plan) -> str:
        for warning in plan.warnings:
            say("warning", warning)
        with in_use(plan.store):
            plan = run_plan(plan, steps=partial(ChildProcesses, launch=self._launch))
            verdict, text = write_reports(plan, render_briefly)
        if has_right_graph(verdict) and plan.compile == "never":
            where = " where those GPUs are" * plan.candidate.is_pretend
            text += f"\nTo certify it with one compile, end the watch and run this{where}:\n"
            again = plan.model_copy(update={"config": plan.config | {"compile": "auto"}})
            places = shlex.join([f"out={plan.out}", f"store={plan.store}"])
            text += printable(f"  {reproduce_command(again)} {places}")
        return text

    def _launch(self, order: Order, tick: Tick) -> int:
        def until_saved() -> None:
            """A step of the reference is short, and its process is worth keeping."""
            tick()
            if self._saves.seen.is_set() and not order.is_shareable:
                raise _SavedAgain

        if self._saves.seen.is_set():
            raise _SavedAgain
        return self._workers.run(order, until_saved)
