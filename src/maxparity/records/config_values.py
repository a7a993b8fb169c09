"""Config values as each side resolved them."""

from collections.abc import Mapping
from typing import Any

from maxparity.records.base import Record


class Setting(Record):
    name: str
    value: str


class SettingPair(Record):
    name: str
    candidate: str
    reference: str


def plain_settings(config: Mapping[str, Any]) -> list[Setting]:
    """Keep the numbers and flags, with RoPE's under their usual names."""
    values = {**config, **(config.get("rope_parameters") or {})}
    return [
        Setting(name=name, value=f"{value:.7g}" if type(value) in (int, float) else str(value))
        for name, value in values.items()
        if not name.startswith("_") and (isinstance(value, int | float) or name == "hidden_act")
    ]


def paired_settings(candidate: list[Setting], config: Mapping[str, Any]) -> list[SettingPair]:
    """`config` is the reference's."""
    reference = {setting.name: setting.value for setting in plain_settings(config)}
    return [
        SettingPair(name=s.name, candidate=s.value, reference=reference.get(s.name, ""))
        for s in candidate
    ]


def stated_numbers(config: Mapping[str, Any]) -> dict[str, float]:
    """Return a config's numbers by key, without its token ids."""
    settings = (setting for setting in plain_settings(config) if not setting.name.endswith("_id"))
    return {
        setting.name: float(setting.value) for setting in settings if setting.value[:1].isdigit()
    }
