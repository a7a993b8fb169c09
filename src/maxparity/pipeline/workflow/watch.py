"""Runs again at every save, with the imports already done."""

import shlex
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from maxparity.errors import InputError, MaxparityError, Stopped
from maxparity.pipeline.log import say
from maxparity.pipeline.report import write_reports
from maxparity.pipeline.workers.pool import ProcessPool, is_reusable
from maxparity.pipeline.workers.remote import Call
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.guessing import GUESS, taking_guesses
from maxparity.pipeline.workflow.launch import start_stages
from maxparity.pipeline.workflow.outdated import withdrawn_if_outdated
from maxparity.pipeline.workflow.saves import Saves
from maxparity.plan.host.environment import forget_sources
from maxparity.plan.port import find_port, port_files
from maxparity.plan.reads import paths_read
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config
from maxparity.records.plan import Plan
from maxparity.report.command import reproduce_command
from maxparity.report.terminal import printable, render_briefly
from maxparity.store import layout, outputs
from maxparity.store.files import user_path
from maxparity.store.usage import in_use

WAITING = "Waiting for a save. Ctrl-C ends the watch."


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
            self._pool = stack.enter_context(closing(ProcessPool(self._is_outdated)))
            stack.enter_context(taking_guesses(self._folder, self._pool))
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
        except Stopped:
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
            route = start_stages(plan, self._pool).result()
            verdict, text = write_reports(route, render_briefly)
        plan = route.plan
        if verdict.has_right_graph and plan.compile == "never":
            where = " where those GPUs are" if plan.candidate.is_pretend else ""
            text += f"\nTo certify it with one compile, end the watch and run this{where}:\n"
            again = plan.model_copy(update={"config": plan.config | {"compile": "auto"}})
            places = shlex.join([f"out={plan.out}", f"store={plan.store}"])
            text += printable(f"  {reproduce_command(again)} {places}")
        return text

    def _is_outdated(self, call: Call) -> bool:
        """A call of the reference is short, and its process is worth keeping."""
        return self._saves.seen.is_set() and not is_reusable(call) and call.job.stage != GUESS
