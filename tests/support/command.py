"""Runs the `maxparity` command."""

import subprocess
import sys

from typer.testing import CliRunner

from maxparity.cli import app

COMMAND = [sys.executable, "-c", "from maxparity.cli import main; main()"]


def maxparity(*words, **options):
    command = [*COMMAND, *map(str, words)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    return done.returncode, done.stdout


def in_process(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, result.output
