import pytest

from harness.base.errors import UsageError
from harness.cli.chat.attachments import named_in
from tests.support.shell import write


def test_a_message_with_too_many_files_is_refused_and_not_cut(tmp_path):
    write(tmp_path, files := {f"{number}.txt": "a" for number in range(21)})
    with pytest.raises(UsageError, match="at most 20 files"):
        named_in(" ".join(f"@{name}" for name in files), tmp_path)
