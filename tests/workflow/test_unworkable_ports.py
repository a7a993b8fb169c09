"""Ports and options that real MAX cannot run."""

import pytest

from support.checkout import assert_refused, snakemake
from support.ports import write_port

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
    assert outcome.started == set()
