"""How Snakemake was called. It reads the Snakefile before it applies these settings."""

import os
import sys
from contextlib import redirect_stderr
from io import StringIO

from snakemake.cli import parse_args
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry


def makes_own_report() -> bool:
    return _has_option("--report", "--reporter")


def is_on_cluster() -> bool:
    may_be = _has_option("--profile", "--workflow-profile", "--executor", "-e")
    if not may_be and "SNAKEMAKE_PROFILE" not in os.environ:
        return False
    with redirect_stderr(StringIO()):
        executor = parse_args(sys.argv[1:])[1].executor or "local"
    return bool(ExecutorPluginRegistry().get_plugin(executor).common_settings.non_local_exec)


def _has_option(*names: str) -> bool:
    return any(word.partition("=")[0] in names for word in sys.argv[1:])
