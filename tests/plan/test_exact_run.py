import pytest

from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import Config


@pytest.mark.parametrize(("memory", "is_exact"), [(10**5, False), (10**9, True)])
def test_the_exact_run_of_a_pytorch_candidate_follows_from_the_hosts_memory(
    tiny, tmp_path, monkeypatch, memory, is_exact
):
    monkeypatch.setattr("maxparity.plan.candidate.memory_bytes", lambda: memory)
    places = {"out": str(tmp_path / "out"), "store": str(tmp_path / "store")}
    config = Config(model=str(tiny), candidate_backend="torch", encoding="bfloat16", **places)
    assert resolve(config).candidate.needs_exact == is_exact
