"""Real MAX ports, from the fault to the patch."""

import re
import subprocess

import pytest

from benchmarks.copied_port import ARCHITECTURES, copy_architecture
from benchmarks.serving_cases import SERVING_CASES
from support.models import save_model
from support.ports import line_of, write_mlp_port, write_port

pytestmark = pytest.mark.slow
SEARCH = {"search_seconds": 120, "devices": "gpu", "encoding": "bfloat16", "compile": "never"}


def changed_lines(patch):
    return [line for line in patch.splitlines()[2:] if line.startswith(("-", "+"))]


def test_a_stray_clamp_is_removed_and_not_widened(verdict_of_port, tmp_path):
    body = "up = ops.min(up, 2.0)\nreturn self.down_proj(ops.silu(gate) * up)"
    port = write_mlp_port(tmp_path / "stray_clamp", body)
    line, written = line_of(port, "ops.min"), (port / "__init__.py").read_text()
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert (finding.status, finding.source.line) == ("confirmed", line)
    assert changed_lines(finding.patch) == ["-        up = ops.min(up, 2.0)"]
    assert (port / "__init__.py").read_text() == written
    subprocess.run(["patch", "-p1", "-i", tmp_path / "out/fix.patch"], cwd=port, check=True)
    assert "ops.min" not in (port / "__init__.py").read_text()


def test_the_ports_own_layer_is_mended_and_not_left_out(verdict_of_port, tmp_path):
    port = write_mlp_port(tmp_path / "own_mlp", "return self.down_proj(ops.gelu(gate) * up)")
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert changed_lines(finding.patch)[1].endswith("self.down_proj(ops.silu(gate) * up)")


def test_a_fault_in_a_branch_is_mended_and_not_skipped(verdict_of_port, tmp_path):
    body = """
        if not self.quantization_encoding:
            return self.down_proj(ops.silu(gate) + up)
        return self.down_proj(ops.silu(gate) * up)
    """
    port = write_mlp_port(tmp_path / "two_paths", body)
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert finding.source.line == line_of(port, "+ up")
    assert changed_lines(finding.patch)[1].endswith("self.down_proj(ops.silu(gate) * up)")


def test_a_number_in_a_config_class_is_shown_there_and_gets_its_key(verdict_of_port, tmp_path):
    model = save_model(tmp_path / "model", rope_parameters={"rope_theta": 5e5})
    text = (ARCHITECTURES / "llama3/model_config.py").read_text()
    edited = text.replace("rms_norm_eps = huggingface_config.rms_norm_eps", "rms_norm_eps = 0.01")
    assert edited != text
    port = copy_architecture("llama3", tmp_path / "fixed_epsilon", {"model_config.py": edited})
    (finding,) = verdict_of_port(port, model=model, **SEARCH).findings
    assert (finding.cause, finding.status) == ("norm_epsilon", "confirmed")
    assert (finding.source.text, finding.fix) == ("rms_norm_eps = 0.01", "Apply this patch.")
    assert finding.used_at.file != finding.source.file
    assert changed_lines(finding.patch)[1].endswith("= huggingface_config.rms_norm_eps")
    assert any("another value for rms_norm_eps" in line for line in finding.evidence)


def test_a_constant_that_cannot_read_its_key_gets_a_line_and_no_patch(verdict_of_port, tmp_path):
    source = """
        from max.pipelines.architectures.llama3 import llama3

        THETA = 20000.0
        plain = vars(llama3).setdefault("plain", llama3.create_rope_embedding)
        llama3.create_rope_embedding = lambda **given: plain(**given | {"rope_theta": THETA})
        ARCHITECTURES = [replace(llama_arch)]
    """
    port = write_port(tmp_path / "fixed_theta", source)
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert (finding.cause, finding.status) == ("rope_theta", "confirmed")
    assert finding.source.file == "fixed_theta/__init__.py"
    assert finding.source.line == line_of(port, "THETA = ")
    assert finding.patch is None
    assert "Hand the value down from the config" in finding.fix


def edited_llama(folder, name, old, new):
    text = (ARCHITECTURES / "llama3" / name).read_text()
    edited = re.sub(old, new, text, count=1, flags=re.DOTALL)
    assert edited != text
    return copy_architecture("llama3", folder, {name: edited})


def test_a_model_that_is_never_given_its_weights_gets_that_call(verdict_of_port, tmp_path):
    port = edited_llama(tmp_path / "unloaded", "model.py", r"single_model\.load_state.*?\n +\)", "")
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert finding.source.file == "unloaded/model.py"
    (added,) = changed_lines(finding.patch)
    assert "single_model.load_state_dict(self.state_dict, " in added


def test_logits_that_are_handed_on_wrongly_get_their_line(verdict_of_port, tmp_path):
    source = """
        from max.driver import Buffer

        class Model(llama_arch.pipeline_model):
            def execute(self, model_inputs):
                outputs = super().execute(model_inputs)
                last = np.from_dlpack(outputs.next_token_logits)
                last = last * 0.5
                outputs.next_token_logits = Buffer.from_numpy(last)
                return outputs

        ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
    """
    port = write_port(tmp_path / "halved_logits", source)
    (finding,) = verdict_of_port(port, search_seconds=120, compile="never").findings
    assert (finding.status, finding.source.line) == ("confirmed", line_of(port, "* 0.5"))
    assert changed_lines(finding.patch) == ["-        last = last * 0.5"]


def test_a_staged_input_that_is_never_filled_gets_its_line(verdict_of_port, tmp_path):
    unfilled = r"out=host_tokens\.to_numpy\(\),"
    port = edited_llama(tmp_path / "unfilled", "batch_processor.py", unfilled, "")
    (finding,) = verdict_of_port(port, **SEARCH).findings
    assert finding.source.file == "unfilled/batch_processor.py"
    assert changed_lines(finding.patch)[-1].endswith("out=host_tokens.to_numpy(),")


@pytest.mark.parametrize("name", ["cache-length-short", "left-by-last-request"])
def test_a_wrong_write_to_an_input_is_mended_and_not_gone_round(verdict_of_port, tmp_path, name):
    case = next(case for case in SERVING_CASES if case.name == name)
    port = case.write(tmp_path / name.replace("-", "_"))
    (finding,) = verdict_of_port(port, **SEARCH, waive="long_context,batches").findings
    assert case.is_right(finding), finding.source
    added = [line for line in changed_lines(finding.patch) if line.startswith("+")]
    assert [line.split()[1] for line in added] == ["pass"], finding.patch
