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
