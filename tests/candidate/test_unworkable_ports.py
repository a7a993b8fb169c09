"""Ports and options that real MAX cannot run."""

import pytest

from support.checkout import assert_refused, snakemake
from support.command import in_process
from support.ports import line_of, write_adapter_port, write_mlp_port, write_port

pytestmark = pytest.mark.slow
ALLREDUCE = """
from max.pipelines.lib import AlwaysSignalBuffersMixin

class Model(AlwaysSignalBuffersMixin, llama_arch.pipeline_model): ...

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""


@pytest.mark.parametrize(
    ("source", "config", "words"),
    [
        ("import absent", {}, ["does not import", "No module named 'absent'", "line 7"]),
        ("", {}, ["no ARCHITECTURES", "ARCHITECTURES = ["]),
        ("ARCHITECTURES = [replace(llama_arch, name='Typo')]", {}, ["would not use", "Typo"]),
        (ALLREDUCE, {}, ["on a GPU only", "devices=gpu"]),
        (None, {"debug": "nan_chek"}, ["no option 'nan-chek'", "Did you mean 'nan-check'?"]),
        (None, {"debug": "assert_level=most"}, ["takes one of none, warn, safe, all"]),
        (None, {"encoding": "bfloat16"}, ["GPU only", "encoding=float32"]),
        (None, {"max_args": "{max_lenght: 512}"}, ["Did you mean 'max_length'?"]),
        (None, {"max_args": "{kv_cache_page_size: 100}"}, ["page", "128"]),
    ],
)
def test_what_cannot_work_is_refused_before_any_compile(checkout, tmp_path, source, config, words):
    if source is not None:
        config = {"custom_architectures": write_port(tmp_path / "my_port", source)}
    outcome = snakemake(checkout, devices="cpu", out=tmp_path / "out", **config)
    assert_refused(outcome, *words)
    assert "] done in" not in outcome.output


MISNAMED = 'w["layers.3.mlp.w_up.weight"] = w.pop("layers.3.mlp.up_proj.weight")'
NO_KEY = """
class Model(llama_arch.pipeline_model):
    def _single_device_spec(self, config):
        return self.huggingface_config.number_of_heads

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""


@pytest.mark.parametrize(
    ("write", "source", "line", "words"),
    [
        (write_mlp_port, "return gate @ up", "gate @ up", ["matmul"]),
        (write_port, NO_KEY, "number_of_heads", ["AttributeError", "number_of_heads"]),
        (write_adapter_port, MISNAMED, None, ["mlp.w_up.weight -> layers.3.mlp.up_proj.weight"]),
        (write_adapter_port, 'w["norm.weight"] = w["norm.weight"][:9]', None, ["norm.weight", "9"]),
    ],
    ids=["shape", "config key", "weight's name", "weight's shape"],
)
def test_the_doctor_refuses_a_port_that_cannot_be_built(tmp_path, write, source, line, words):
    port = write(tmp_path / "my_port", source)
    status, output = in_process("doctor", "devices=cpu", f"custom_architectures={port}")
    failure = output[output.index("FAILED port") :]
    assert (status, "Traceback" in output, ".work" in failure) == (1, False, False)
    for word in words + ([f"{port}/__init__.py, line {line_of(port, line)}"] if line else []):
        assert word in failure


def test_an_exception_in_the_first_pass_is_refused_with_its_line(checkout, tiny, tmp_path):
    source = """
        class Batching(llama_arch.batching):
            def prepare_initial_token_inputs(self, *arguments, **options):
                return options["absent"]

        ARCHITECTURES = [replace(llama_arch, batching=Batching)]
    """
    port = write_port(tmp_path / "my_port", source)
    outcome = snakemake(checkout, model=tiny, custom_architectures=port, out=tmp_path / "out")
    assert_refused(outcome, "KeyError", f"{port}/__init__.py, line {line_of(port, 'absent')}")
