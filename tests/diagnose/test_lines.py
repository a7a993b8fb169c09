"""Which of a port's weights a finding about one of the reference's concerns."""

from types import SimpleNamespace

import pytest

from maxparity.diagnose.lines import Lines

WEIGHT = "layers.0.self_attn.q_proj.weight"


@pytest.mark.parametrize(
    ("held", "identified", "expected"),
    [
        (["lm.layers.0.self_attn.k_proj.weight", f"lm.{WEIGHT}"], [], f"lm.{WEIGHT}"),
        (["layers.0.self_attn.o_proj.weight", "layers.0.self_attn.qkv_proj.weight"], [], "qkv"),
        (
            ["layers.0.self_attn.k_proj.weight", "b.0.a.w"],
            ["layers.0.self_attn.k_proj.weight"],
            "b.",
        ),
        (["layers.0.self_attn.k_proj.weight", "b.0.a.w"], [], None),
        (["layers.0.self_attn.k_proj.weight"], ["layers.0.self_attn.k_proj.weight"], None),
    ],
    ids=["prefixed", "fused", "the only unknown", "two unknown", "only another"],
)
def test_a_name_that_is_merely_alike_is_not_taken(held, identified, expected):
    lines = object.__new__(Lines)
    known = {name: [name] for name in identified}
    lines.sides = SimpleNamespace(sketches=({}, {}), identified=known)
    found = lines._weight_of(WEIGHT, [SimpleNamespace(weight=name) for name in held])
    assert expected in found.weight if expected else found is None
