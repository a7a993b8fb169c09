import hypothesis
import pytest
from hypothesis import strategies as st
from snakemake.cli import parse_config as snakemake_reads

from maxparity.cli.arguments import gather_settings
from maxparity.cli.run import workflow_command
from maxparity.plan.settings.as_typed import as_typed
from maxparity.plan.settings.config import parse_config

KEYS = st.sampled_from(["out", "store", "model", "revision", "candidate_patch", "prompts"])
TEXTS = st.text(min_size=1) | st.sampled_from(["007", "1e5", "a #2", "no", "~", "[a]", "12:30"])


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(key=KEYS, text=TEXTS)
def test_any_text_passes_through_snakemake_unchanged(key, text):
    command = workflow_command(gather_settings(None, [], {key: text})[0], "report")
    words = command[command.index("--config") + 1 :]
    assert as_typed(snakemake_reads(words), [], words) == {key: text}


@pytest.mark.parametrize("text", ["0123456", "1e5", "1.10", "fix.py #2.py", "2025-01-31", "no"])
def test_a_word_on_snakemakes_own_command_line_does_too(text):
    words = [f"revision={text}"]
    assert parse_config(as_typed(snakemake_reads(words), [], words)).revision == text


def test_digits_in_a_file_are_not_read_as_octal(tmp_path):
    (file := tmp_path / "c.yaml").write_text("revision: 0123456\nnew_tokens: 8")
    config = parse_config(*gather_settings(file, [], {}))
    assert (config.revision, config.new_tokens) == ("0123456", 8)
