import pytest

from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.plan.settings.debug import debug_environment, effective_options


@pytest.mark.parametrize(
    "value",
    [
        "NAN_check, assert-level=all",
        ["nan-check", {"assert_level": "all"}],
        {"nan_check": True, "assert-level": "all"},
    ],
)
def test_every_spelling_reads_alike(value):
    assert parse_config({"debug": value}).debug == {"nan-check": "", "assert-level": "all"}


def test_checks_that_abort_get_a_stage_and_the_rest_apply_everywhere(settings, monkeypatch):
    monkeypatch.setenv("MODULAR_DEBUG", "sensible")
    plan = resolve(
        parse_config(settings | {"candidate_backend": "max", "debug": "assert_level=warn"})
    )
    ordinary = debug_environment(plan.candidate.debug)["MODULAR_DEBUG"].split(",")
    assert plan.checks == ["nan_check"]
    assert {"assert-level=warn", "device-sync-mode"} <= set(ordinary)
    assert "nan-check" not in ordinary
    assert debug_environment({}, "nan_check")["MODULAR_DEBUG"] == "nan-check,source-tracebacks"


def test_the_config_can_turn_an_inherited_option_off(monkeypatch):
    monkeypatch.setenv("MODULAR_DEBUG", "nan-check,pre-jit")
    assert effective_options(parse_config({"debug": {"nan_check": False}}).debug) == {"pre-jit": ""}
