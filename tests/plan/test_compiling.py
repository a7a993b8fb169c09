"""When a run compiles, and for which GPUs it traces."""

from types import SimpleNamespace

import pytest

from maxparity.candidate.options import one_device
from maxparity.errors import InputError
from maxparity.pipeline.workflow import resources
from maxparity.plan.host import environment, hardware
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.results import Preflight
from support.pipeline import route_of


@pytest.fixture
def plan(settings, monkeypatch):
    def make(*targets, gpus=0, on_cluster=False, **changes):
        found = ["nvidia: NVIDIA A100, 1, sm_80"] * gpus if isinstance(gpus, int) else gpus
        monkeypatch.setattr(hardware.gpus, "visible_gpus", lambda: found)
        config = parse_config(settings | {"candidate_backend": "max"} | changes)
        return resolve(config, targets, on_cluster)

    return make


@pytest.mark.parametrize(
    ("devices", "gpus", "is_pretend"),
    [
        ("cpu", 0, False),
        ("gpu", 0, True),
        ("gpu", 1, False),
        ("gpu:0,1", 1, True),
        ("gpu:1", 2, False),
    ],
)
def test_gpus_that_the_host_lacks_are_pretended(plan, devices, gpus, is_pretend):
    found = plan(devices=devices, gpus=gpus)
    assert (found.candidate.is_pretend, found.can_compile) == (is_pretend, not is_pretend)
    assert found.reference.devices == ("cpu" if is_pretend else devices)


def test_an_encoding_that_needs_a_gpu_gets_one_unless_the_cpu_was_named(plan):
    candidate = plan(devices=None, encoding="bf16").candidate
    assert (candidate.devices, candidate.is_pretend) == ("gpu", True)
    with pytest.raises(InputError, match="GPU only"):
        plan(devices="cpu", encoding="bf16")


@pytest.mark.parametrize(
    ("gpu_type", "gpus", "name", "is_guess"),
    [
        (None, 0, "H100", True),
        ("z9000", 0, "H100", True),
        ("MI300X", 0, "MI300X", False),
        ("nvidia_b200", 1, "B200", False),
        (None, 1, "A100", False),
    ],
)
def test_the_target_is_the_named_gpu_or_the_hosts(plan, gpu_type, gpus, name, is_guess):
    target = plan(devices="gpu", gpu_type=gpu_type, gpus=gpus).candidate.target
    assert (target.name, target.is_guess) == (name, is_guess)


def test_the_target_is_that_of_the_chosen_gpu(plan):
    gpus = ["nvidia: NVIDIA A100, 1, sm_80", "nvidia: NVIDIA B200, 1, sm_100a"]
    found = plan(devices="gpu:1", gpus=gpus)
    assert (found.candidate.target.name, found.hardware["gpu"]) == ("B200", gpus[1])


def test_the_trial_on_one_device_keeps_to_the_chosen_gpus(plan):
    assert one_device(plan(devices="gpu:2,3", gpus=4).candidate)["devices"] == "gpu:2"


@pytest.mark.parametrize(
    ("names", "target", "gres", "extra"),
    [
        ({"gpu_type": "b200"}, "B200", "gpu:b200:2", None),
        ({"gpu_type": "b200", "slurm_gpu_type": "Any"}, "B200", "gpu:2", None),
        ({"gpu_type": "a100", "slurm_gpu_type": "ampere"}, "A100", "gpu:ampere:2", None),
        ({"slurm_gpu_type": "a100-80gb"}, "A100", None, "--gpus-per-node=a100-80gb:2"),
    ],
)
def test_slurm_has_its_own_name_and_partition_for_a_gpu(plan, names, target, gres, extra):
    found = plan(devices="gpu:0,1", on_cluster=True, gpu_partition="big", **names)
    stage, asks = route_of(found).protocol["dump_max"], (resources.gres, resources.extra)
    assert found.candidate.target.name == target
    assert [ask(found, stage, "compiled") for ask in (*asks, resources.partition)] == [
        gres,
        extra,
        "big",
    ]
    assert {ask(found, stage, "traced") for ask in (*asks, resources.partition)} == {None}


@pytest.mark.parametrize(
    ("targets", "changes"),
    [((), {"debug": "nan_check"}), (("nan_check",), {}), ((), {"reference_backend": "max"})],
)
def test_what_examines_compiled_code_implies_a_compile_or_is_refused(plan, targets, changes):
    assert plan(*targets, **changes).compile == "always"
    for more, bar, words in [
        ((), {"compile": "never"}, "compile=never"),
        (("check_graph",), {}, "check_graph"),
        ((), {"devices": "gpu"}, "lacks the GPUs"),
    ]:
        with pytest.raises(InputError, match=words):
            plan(*targets, *more, **changes, **bar)


def test_always_is_met_by_pretend_gpus_and_inherited_options_do_not_ask_for_it(plan, monkeypatch):
    assert plan(compile="always", devices="gpu").compile == "always"
    monkeypatch.setenv("MODULAR_DEBUG", "nan-check")
    assert plan(devices="gpu").compile == "auto"


@pytest.mark.parametrize(
    ("targets", "changes", "words"),
    [(("report",), {}, "Run report apart"), ((), {"candidate_backend": "torch"}, "MAX's kernels")],
)
def test_check_kernels_runs_alone_and_on_max(plan, targets, changes, words):
    assert plan("check_kernels", compile="always").goal == "check_kernels"
    with pytest.raises(InputError, match=words):
        plan("check_kernels", *targets, **changes)


def test_inherited_debug_options_are_set_aside_when_nothing_compiles(plan, monkeypatch):
    monkeypatch.setenv("MODULAR_DEBUG", "nan-check")
    assert (plan().compile, plan().checks) == ("always", ["nan_check"])
    for found in (plan("check_graph"), plan(devices="gpu")):
        assert (found.unused_debug, found.checks) == ({"nan-check": ""}, [])
        assert found.candidate.debug == {}


def test_all_gpus_of_a_host_with_none_is_refused(plan):
    with pytest.raises(InputError, match="how many to pretend"):
        plan(devices="gpu:all")
    assert plan(devices="gpu:all", gpus=2).candidate.devices == "gpu:0,1"


def test_a_torch_candidate_has_no_graph_to_check(plan):
    with pytest.raises(InputError, match="no traced graph"):
        plan("check_graph", candidate_backend="torch")


def test_a_control_whose_heads_do_not_suit_the_devices_gives_way(plan):
    assert plan(devices="gpu:0,1", gpus=4).control is not None
    found = plan(devices="gpu:0,1,2,3", gpus=4)
    assert found.control is None
    assert "2 KV heads" in found.warnings[0]


def test_without_pytorch_the_model_is_compiled_and_the_remedy_is_named(plan, monkeypatch):
    ask = environment._ask

    def without_torch(key, python, packages):
        kept = [name for name in packages if name != "torch" or key != "candidate_python"]
        return ask(key, python, kept)

    monkeypatch.setattr(environment, "_ask", without_torch)
    assert plan().runner == "compiled"
    assert "pip install torch" in plan().untraced
    with pytest.raises(InputError, match="pip install torch"):
        plan("check_graph")


def test_on_a_cluster_only_compiled_stages_ask_for_gpus(plan):
    found = plan(devices="gpu:0,1", on_cluster=True)
    assert found.can_compile
    traced = ["preflight", "validate_comparator", "dump_max", "compare", "check_decoding"]

    none = {"unknown_ops": [], "doubted": [], "faults": []}

    def gres(stage, decoding="parity"):
        results = {
            "preflight": Preflight(module_api="max.nn", architecture="any"),
            "check_reference": SimpleNamespace(loads=True, problems=[]),
            "validate_comparator": SimpleNamespace(passed=True),
            "compare": SimpleNamespace(agrees=True, is_at_fault=False, **none),
            "kernels": SimpleNamespace(has_fault=False),
            "check_decoding": SimpleNamespace(verdict=decoding),
        }
        route = route_of(found)
        route.result = lambda stage, kind: results[stage]
        return resources.gres(found, route.protocol[stage], route.runner(stage))

    assert set(map(gres, traced)) == {None}
    assert set(map(gres, ["kernels", "serve_check", "dump_compiled"])) == {"gpu:2"}
    assert {gres(stage, "decode_state") for stage in ("kernels", "serve_check")} == {None}


def test_a_clusters_job_numbers_its_gpus_from_zero(plan):
    assert plan(devices="gpu:2,3", on_cluster=True).candidate.devices == "gpu:0,1"
    assert plan(devices="gpu:2,3", gpus=4).candidate.devices == "gpu:2,3"


def test_a_reference_on_the_cpu_keeps_its_key_when_the_candidate_moves(plan):
    places = [{"devices": "cpu"}, {"devices": "gpu", "gpu_type": "a100"}, {"devices": "gpu:0,1"}]
    plans = [plan(on_cluster=True, **place) for place in places]
    assert len({route_of(found).key("check_reference") for found in plans}) == 1
