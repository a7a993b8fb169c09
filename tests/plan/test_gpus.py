"""Which GPUs a host has, from stand-ins for nvidia-smi and for the files of AMD's driver."""

import os

import pytest

from maxparity.plan.host import gpus

LISTING = """GPU-aa11, NVIDIA RTX A1000, 580.1, 8.6
GPU-bb22, NVIDIA GB300, 580.1, 10.3
GPU-cc33, NVIDIA GeForce RTX 5090, 580.1, 12.0
GPU-dd44, NVIDIA H100 80GB HBM3, 580.1, 9.0"""


@pytest.fixture
def seen(tmp_path, monkeypatch):
    def architectures(**variables):
        for name in ("CUDA", "HIP", "ROCR"):
            monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
        return [gpus.find_target(gpu).architecture for gpu in gpus.visible_gpus()]

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(gpus, "_AMD_NODES", tmp_path)
    (tmp_path / "nvidia-smi").touch(0o755)
    return architectures


def test_an_nvidia_gpu_is_traced_for_the_architecture_that_it_states(seen, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{LISTING}'")
    assert seen() == ["sm_86", "sm_103a", "sm_120a", "sm_90a"]
    assert seen(CUDA="3, 1") == ["sm_90a", "sm_103a"]
    assert seen(CUDA="GPU-cc,7,0") == ["sm_120a"]
    assert seen(CUDA="") == seen(CUDA="-1") == []


def test_an_amd_gpu_is_too(seen, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    for node, version in {0: 0, 2: 90402, 10: 90010, 11: 110000}.items():
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(f"gfx_target_version {version}\nunique_id 0")
    assert seen() == ["gfx942", "gfx90a", "gfx1100"]
    assert seen(ROCR="1,2", HIP="1", CUDA="0") == ["gfx1100"]


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("GB300", "sm_103a"),
        ("rtx_pro_6000", "sm_120a"),
        ("rtx-5090", "sm_120a"),
        ("a100-80gb", "sm_80"),
        ("sm_121a", "sm_121a"),
        ("gfx1201", "gfx1201"),
        ("rtx_a1000", None),
    ],
)
def test_a_gpu_type_is_a_name_or_an_architecture(name, architecture):
    assert getattr(gpus.find_target(name), "architecture", None) == architecture
