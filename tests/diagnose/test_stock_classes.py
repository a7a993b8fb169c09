"""A site that MAX's own classes build, and the port's classes that are never used."""

import pytest

from maxparity.candidate.traced.tracing.port_classes import unbuilt_classes
from maxparity.records.plan import Port
from support.ports import write_port

NEVER_IMPORTED = """\
from max import nn
from max.pipelines.architectures.llama3.llama3 import Llama3 as Donor

class Net(Donor): ...
class Base(nn.Module): ...
class Attention(Base): ...
class Settings(dict): ...
"""
# It inherits its donor's graph, and gives that a wrong theta. Layer 1 forgets a norm's weight.
INHERITS = """
from max.nn import RMSNorm

class Unweighted(RMSNorm):
    def __call__(self, x):
        return x * 2

class Model(llama_arch.pipeline_model):
    def _single_device_spec(self, config):
        config.rope_theta *= 4
        spec = super()._single_device_spec(config)
        spec.module.layers[1].input_layernorm.__class__ = Unweighted
        return spec

ARCHITECTURES = [replace(llama_arch, pipeline_model=Model)]
"""


def test_only_classes_of_modules_that_were_not_built_are_listed(tmp_path):
    (tmp_path / "net.py").write_text(NEVER_IMPORTED)
    (tmp_path / "draft.py").write_text("class Unfinished(")
    port = Port(source=tmp_path / "net.py", snapshot=tmp_path / "net", digest="")
    found = unbuilt_classes(port, [type("Base", (), {})])
    assert [(own.name, own.line) for own in found] == [("Net", 4), ("Attention", 6)]


@pytest.mark.slow
def test_a_donors_layer_is_named_and_so_is_what_the_port_never_used(verdict_of_port, tmp_path):
    port = write_port(tmp_path / "my_port", INHERITS)
    (port / "net.py").write_text(NEVER_IMPORTED)
    findings = verdict_of_port(port, devices="cpu", compile="never").findings
    (theta,), (norm,) = ([f for f in findings if part in f.sites[0]] for part in ("attn", "norm"))
    said = " ".join([theta.detail, *theta.evidence])
    assert "MAX's own max.nn.attention.attention_with_rope.AttentionWithRope computes" in said
    assert "Net (my_port/net.py, line 4)" in said
    assert "Unweighted" not in said
    for line in filter(None, (theta.source, theta.used_at)):
        assert not line.text.startswith(("return self(", "spec = super()"))
    assert "MAX's own" not in " ".join([norm.detail, *norm.evidence])
    assert "binds layers.*.input_layernorm.weight, which no op of the site reads" in norm.detail
