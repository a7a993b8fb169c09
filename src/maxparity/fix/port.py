"""Runs the loop on the user's port: the copy that is patched, the checks, and `--write`.

The reports in `out` are always those of the user's own files. A copy is judged, and gets none.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from maxparity.errors import InputError, MaxparityError
from maxparity.fix.loop import Checked, Fix, patch_until_passed
from maxparity.pipeline.log import say
from maxparity.pipeline.report import gather
from maxparity.pipeline.workers.calling import Pool
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.launch import start_stages
from maxparity.pipeline.workflow.planning import Planner
from maxparity.plan.compiling import GRAPH_ONLY
from maxparity.plan.port import checked_files, find_port, port_folder
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config
from maxparity.records.plan import Plan, Port
from maxparity.report.patches import scrub_verdict, write_patch
from maxparity.report.write import judge, scrubber_of, write_reports
from maxparity.store import layout
from maxparity.store.diffs import Files, diff_as_bytes
from maxparity.store.files import user_path
from maxparity.verdict.run_results import RunResults


def fix_port(config: Config, rounds: int, write: bool) -> Fix:
    """With `write`, the user's files are changed if the copy passes, and are then checked too."""
    port_to_fix(config)
    with ExitStack() as held:
        checker = _Checker(config, held.enter_context(closing(ProcessPool())))
        port, first = checker.check_own(held)
        with _copy_of(port, checker.out / layout.PATCHED) as copy:
            fix = patch_until_passed(first, partial(checker.check_copy, port, copy), rounds)
        try:
            if write and fix.applied and fix.passes:
                replace_files(port_folder(port.source), first.files, fix.files)
                say("fix", f"Wrote the patches to {config.custom_architectures}.")
                fix = replace(fix, verdict=checker.check_own(None)[1].verdict, is_written=True)
        finally:
            write_patch(checker.out, diff_as_bytes(first.files, fix.files))
    return fix


def port_to_fix(config: Config) -> Path:
    """Refuse settings that name no single MAX port, before anything in `out` is touched."""
    if config.cases:
        raise InputError("cases: fix patches one port. Remove it, and give that case's settings.")
    if config.candidate_backend != "max":
        raise InputError(
            "fix patches a MAX port, and the candidate is PyTorch. Use `maxparity run`, or remove "
            "candidate_backend."
        )
    if not config.custom_architectures:
        raise InputError("fix needs a port to patch. Name it with custom_architectures=FOLDER.")
    return find_port("custom_architectures", config.custom_architectures)


@dataclass
class _Checker:
    """Checks graphs, with workers that stay warm."""

    config: Config
    pool: Pool
    rounds: int = 0

    @property
    def out(self) -> Path:
        return user_path(self.config.out)

    def check_own(self, held: ExitStack | None) -> tuple[Port, Checked]:
        """Run check_graph on the user's files. `held` keeps the locks, unless they are taken."""
        folder = RunFolder(self.out)
        Planner(folder, [GRAPH_ONLY], False, held).plan(self.config.model_dump(), {})
        say("fix", f"Checking {self.config.custom_architectures}.")
        found = self._run(folder.read_plan())
        write_reports(found)
        return _port_of(found), _checked(found)

    def check_copy(self, port: Port, copy: Path, files: Files) -> Checked:
        self.rounds += 1
        say("fix", f"Round {self.rounds}: checking a patched copy.")
        for name, data in files.items():
            (port_folder(copy) / name).write_bytes(data)
        config = self.config.model_copy(update={"custom_architectures": str(copy)})
        try:
            return _checked(self._run(resolve(config, [GRAPH_ONLY])))
        except MaxparityError as error:  # the copy will be gone when the user reads this
            message = str(error).replace(str(copy.parent), str(port.source.parent))
            raise MaxparityError(message) from error

    def _run(self, plan: Plan) -> RunResults:
        return gather(start_stages(plan, self.pool).result())


def _port_of(found: RunResults) -> Port:
    assert found.plan.candidate.port is not None
    return found.plan.candidate.port


def _checked(found: RunResults) -> Checked:
    verdict = judge(found)
    patches = [finding.patch for finding in verdict.findings]
    shown = scrub_verdict(verdict, scrubber_of(found))
    return Checked(checked_files(_port_of(found)), shown, patches)


@contextmanager
def _copy_of(port: Port, home: Path) -> Iterator[Path]:
    """Copy the port as it was checked, with the neighbours that it imports."""
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(port.snapshot.parent, home)
    try:
        yield home / port.source.name
    finally:
        shutil.rmtree(home, ignore_errors=True)


def replace_files(folder: Path, before: Files, after: Files) -> None:
    """Write every changed file beside its place, and only then move them all there."""
    with ExitStack() as drafts:
        moves = {}
        for name in (name for name in after if after[name] != before[name]):
            path = (folder / name).resolve()  # a link stays a link
            if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
                raise _not_written(f"{path} cannot be written")
            home = drafts.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=path.parent))
            moves[path] = draft = Path(home, path.name)
            draft.write_bytes(after[name])
            shutil.copymode(path, draft)
        for name, data in before.items():
            if not (path := folder / name).is_file() or path.read_bytes() != data:
                raise _not_written(f"{path} has changed since it was checked")
        for path, draft in moves.items():
            draft.replace(path)


def _not_written(reason: str) -> InputError:
    return InputError(
        f"{reason}, so no file was changed. Run this again, or apply {layout.FIX_PATCH} yourself."
    )
