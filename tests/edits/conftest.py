import pytest

from tests.support.desk import desk_in


@pytest.fixture(params=["", ".harness/"])
def either(tmp_path, request):
    return desk_in(tmp_path / "top", request.param)
