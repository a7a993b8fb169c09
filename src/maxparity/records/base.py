"""The base of every record."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

# Of entries, plans and bundles. store/migrations.py opens earlier ones.
FORMAT = 2

Backend = Literal["torch", "max"]
Compile = Literal["auto", "never", "always"]
RunnerName = Literal["torch", "traced", "compiled"]
ModuleApi = Literal["max.nn", "ModuleV3", "torch"]
Arithmetic = Literal["float32", "tf32", "bfloat16", "float16"]


class Record(BaseModel):
    """Immutable. Unknown fields are ignored, so a record may gain fields."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
