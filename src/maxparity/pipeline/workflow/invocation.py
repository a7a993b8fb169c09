"""How the `snakemake` command was called. It reads the Snakefile before it applies its options."""

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import psutil
from snakemake.cli import parse_args
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from maxparity.plan.settings.as_typed import as_typed
from maxparity.store import layout


class Invocation:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow = workflow
        self.is_module = not workflow.modifier.is_main_snakefile()
        self.is_whole_workflow = len(workflow.included_stack) == 1  # no other includes it
        self.on_cluster = workflow.remote_exec or (workflow.is_main_process and _has_cluster())
        self.reports_after_run = _has_option("--report-after-run")
        self.only_reports = _has_option("--report", "--reporter") and not self.reports_after_run
        self.settings = dict(config)
        if not self.is_module:
            given = workflow.config_settings
            files = map(Path, [*workflow.configfiles, *given.configfiles])
            self.settings = as_typed(config, files, given.config_args or [])
        self._launchers = _launchers() if workflow.subprocess_exec else []

    @property
    def is_real(self) -> bool:
        workflow = self.workflow
        return workflow.executor_plugin is not None and not (workflow.dryrun or workflow.touch)

    @property
    def targets(self) -> list[str]:
        return list(map(str, self.workflow.dag_settings.targets))

    def output_names(self) -> tuple[str, ...]:
        return layout.SUMMARIES if self.settings.get("cases") else layout.OUTPUTS

    def origins(self) -> dict[str, str]:
        """Say where each key was last set."""
        if self.is_module:
            return dict.fromkeys(self.settings, "the module's config")
        given = self.workflow.config_settings
        return (
            dict.fromkeys(self.settings, "config/config.yaml")
            | dict.fromkeys(given.overwrite_config, " or ".join(map(str, given.configfiles)))
            | dict.fromkeys(given.config or {}, "--config")
        )

    def is_abandoned(self) -> bool:
        """Say whether this is a job whose run is gone."""
        return not all(map(_is_alive, self._launchers))


def _has_cluster() -> bool:
    may_have = _has_option("--profile", "--workflow-profile", "--executor", "-e")
    if not may_have and "SNAKEMAKE_PROFILE" not in os.environ:
        return False
    with redirect_stderr(StringIO()):
        executor = parse_args(sys.argv[1:])[1].executor or "local"
    return bool(ExecutorPluginRegistry().get_plugin(executor).common_settings.non_local_exec)


def _has_option(*names: str) -> bool:
    return any(word.partition("=")[0] in names for word in sys.argv[1:])


def _launchers() -> list[psutil.Process]:
    """Return the process that started this job, and Snakemake behind it if that is a shell."""
    parents = psutil.Process().parents()
    is_shell = bool(parents) and parents[0].name().endswith("sh") and "-c" in parents[0].cmdline()
    return parents[: 2 if is_shell else 1]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
