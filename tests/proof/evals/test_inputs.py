"""What an attempt is given. The model is scripted."""

import pytest

from tests.proof.evals.rig import case, outcomes, suite

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"


@pytest.mark.parametrize("keys", [{"workspace": "data"}, {"context": "data/orders.csv"}])
def test_an_lfs_pointer_is_an_error_and_not_the_agents_failure(bench, model, keys):
    bench.configure(files={**case("c", **keys), "evals/data/orders.csv": POINTER})
    model.otherwise = "No idea."
    assert outcomes(suite(bench)) == {"c": "error"}
