import pytest

from tests.support.checkout import checkout_in


@pytest.fixture(params=["", ".harness/"])
def either(tmp_path, request):
    return checkout_in(tmp_path / "top", request.param)
