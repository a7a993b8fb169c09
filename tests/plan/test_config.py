import json
from importlib import metadata

import pytest

from maxparity.errors import InputError
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config, parse_config
from support.checkout import ROOT


def test_a_misspelt_key_is_named_with_its_file():
    with pytest.raises(InputError) as error:
        parse_config({"custom_architecture": "x"}, {"custom_architecture": "my.yaml"})
    assert str(error.value) == (
        "my.yaml: unknown key 'custom_architecture'. Did you mean 'custom_architectures'?"
    )


def test_values_are_read_as_people_type_them():
    config = parse_config(
        {
            "devices": " CPU",
            "encoding": "BF16",
            "revision": 1234567,
            "prompts": "",
            "max_args": {"--prefer-module-v3": "true", "max-length": "512", "no-force": None},
        }
    )
    assert (config.devices, config.encoding, config.revision) == ("cpu", "bfloat16", "1234567")
    assert config.prompts is None
    assert config.max_args == {"prefer_module_v3": True, "max_length": 512, "force": False}


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"devices": "cuda"}, "expected cpu, gpu"),
        ({"max_args": "--max-length 5"}, "expected a mapping"),
        ({"max_args": {"host": "0.0.0.0"}}, "always binds loopback"),
        ({"max_args": {"max_length": "many"}}, "whole number"),
        ({"model": "./absent"}, "not a folder"),
        ({"encoding": "q4_k"}, "torch has no 'q4_k'"),
        ({"encoding": "bfloat16", "candidate_backend": "max"}, "encoding=float32 or devices=gpu"),
        ({"custom_architectures": "examples"}, "needs candidate_backend=max"),
        ({"custom_architectures": "absent", "candidate_backend": "max"}, "no folder"),
        ({"custom_architectures": "examples", "candidate_backend": "max", "out": "a:b"}, "colon"),
        ({"reference_encoding": "float32"}, "needs reference_backend=max"),
        ({"quantisation": {"wieghts": "row"}}, "is none of weights"),
        ({"serve_url": "localhost"}, "expected an address"),
        ({"debug": "nan_check"}, "needs candidate_backend=max"),
        ({"reference_python": "no-such-python"}, "not a program"),
        ({"prompts": "absent.txt"}, "Cannot read"),
    ],
)
def test_what_cannot_work_is_refused_with_a_remedy(settings, change, remedy):
    with pytest.raises(InputError, match=remedy):
        resolve(parse_config(settings | change))


def test_the_schema_and_the_manual_cover_every_key():
    schema = json.loads((ROOT / "config/config.schema.json").read_text())
    assert schema == Config.model_json_schema(), "run `pixi run schema`"
    manual = (ROOT / "config/README.md").read_text()
    assert [key for key in Config.model_fields if f"`{key}`" not in manual] == []


def test_an_untested_version_of_max_gets_a_warning_that_names_the_tested(settings, monkeypatch):
    config = parse_config(settings | {"candidate_backend": "max"})
    assert resolve(config).warnings == []
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: "99.1" if n == "max" else version(n))
    assert resolve(config).warnings == [
        "MAX 99.1 is untested. The tested versions are 26.6.0 and 26.7.0."
    ]


@pytest.mark.parametrize("text", ["1.000", "1,000"])
def test_a_number_that_may_be_in_thousands_is_not_guessed(text):
    with pytest.raises(InputError, match="digits alone"):
        parse_config({"new_tokens": text})
