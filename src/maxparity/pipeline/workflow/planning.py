"""Takes a run's folder, and writes the plan of each case into it."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from maxparity.errors import MaxparityError
from maxparity.pipeline.log import say
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.cases import read_cases
from maxparity.plan.settings.config import parse_config
from maxparity.plan.settings.goals import goal_of
from maxparity.store import layout, outputs
from maxparity.store.files import user_path, write_atomically
from maxparity.store.usage import in_use


@dataclass
class Planner:
    folder: RunFolder
    targets: Collection[str]
    on_cluster: bool
    held: ExitStack | None  # keeps the locks of a real run. A dry one takes none
    refused: dict[str, str] = field(default_factory=dict)  # case of a sheet -> why

    def plan(self, config: Mapping[str, Any], origins: dict[str, str]) -> None:
        """`origins` says where each key was set."""
        self._take_folder()
        settings = parse_config(config, origins)
        goal_of(settings, self.targets)  # it refuses a sheet for some
        if sheet := settings.cases:
            self._plan_sheet(config, origins, sheet)
        else:
            self.folder.cases.unlink(missing_ok=True)
            self._plan_case(self.folder, config, origins)

    def _take_folder(self) -> None:
        self.folder.work.mkdir(parents=True, exist_ok=True)
        if self.held is not None:
            self.held.enter_context(self.folder.locked())
        if "profile" in self.targets:
            outputs.remove(self.folder.out, layout.PROFILE, layout.PROFILE_HTML)
        if "config_sweep" in self.targets:
            outputs.remove(self.folder.out, layout.CONFIG_SWEEP)
        elif "check_kernels" in self.targets:
            outputs.remove(self.folder.out, layout.KERNELS)
            outputs.withdraw_scripts(self.folder.out / layout.KERNEL_SCRIPTS)
        else:
            self.folder.withdraw_verdict()

    def _plan_sheet(self, config: Mapping[str, Any], origins: dict[str, str], sheet: str) -> None:
        cases = read_cases(user_path(sheet))
        outputs.require_free(self.folder.out, outputs.OF_A_SHEET)
        self.folder.cases.write_text("\n".join(cases), encoding="utf-8")
        self.folder.withdraw_verdict()
        for name, folder in self.folder.case_folders().items():
            settings = cases[name].settings
            own = {**config, **settings, "cases": None}
            folder.work.mkdir(parents=True, exist_ok=True)
            folder.expected.write_text(cases[name].expected or "", encoding="utf-8")
            try:
                self._plan_case(folder, own, origins | dict.fromkeys(settings, sheet))
            except MaxparityError as error:
                self.refused[name] = str(error)

    def _plan_case(
        self, folder: RunFolder, config: Mapping[str, Any], origins: dict[str, str]
    ) -> None:
        folder.work.mkdir(parents=True, exist_ok=True)
        for stale in (folder.plan, folder.last_words, folder.report_error):
            stale.unlink(missing_ok=True)
        outputs.require_free(folder.out, outputs.OF_A_CASE)
        shutil.rmtree(folder.work / "ports", ignore_errors=True)
        settings = parse_config({**config, "out": str(folder.out)}, origins)
        plan = resolve(settings, self.targets, self.on_cluster)
        if self.held is not None:
            self.held.enter_context(in_use(plan.store))
        write_atomically(folder.plan, plan.model_dump_json().encode())
        for warning in plan.warnings:
            say("warning", warning)
