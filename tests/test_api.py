"""From a finding to its numbers, through `maxparity.api`."""

import numpy as np
import pytest

from maxparity.api import open_bundle, open_run
from maxparity.errors import InputError

# The first fault spoils the input of the second, which a replay must not hold against it.
FAULTS = "net.layers[0].input_layernorm.weight *= 2\nnet.layers[1].mlp.act_fn = torch.nn.ReLU()"
TAP = "layers.1.mlp:out"


def error(actual, expected):
    return np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


@pytest.mark.slow
def test_the_replayed_reference_gives_the_stored_errors(verdict_of, tmp_path):
    verdict_of(FAULTS)
    run = open_run(tmp_path / "out")
    tokens = run.metrics("local_tokens").to_pylist()
    stored = [row["error"] for row in tokens if (row["tap"], row["probe"]) == (TAP, "code")]
    candidate = run.tensor("candidate", TAP, "code")
    np.testing.assert_allclose(error(candidate, run.replayed(TAP, "code")), stored, rtol=1e-6)
    assert not np.allclose(error(candidate, run.tensor("reference", TAP, "code")), stored, 0.1)
    with pytest.raises(InputError, match="Did you mean"):
        run.replayed("layers.1.mpl:out")
    with pytest.raises(InputError, match="There are: local, "):
        run.metrics("errors")


def test_a_bundle_opens_with_its_metrics_and_vectors(verdict_of, tmp_path):
    verdict = verdict_of(FAULTS)
    bundle = open_bundle(tmp_path / "out/audit.zip")
    assert bundle.verdict.findings == verdict.findings
    assert bundle.metrics().equals(open_run(tmp_path / "out").metrics())
    figure = verdict.findings[-1].figures[0]
    assert error(*bundle.vectors(figure)) == pytest.approx(figure.value)
    with pytest.raises(InputError, match="It has: local, "):
        bundle.metrics("errors")
