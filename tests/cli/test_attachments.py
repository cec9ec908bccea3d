import pytest

from harness.base.errors import UsageError
from harness.cli.chat.attachments import named_in
from tests.support.shell import write


def test_a_message_with_too_many_files_is_refused_and_not_cut(tmp_path):
    write(tmp_path, files := {f"{number}.txt": "a" for number in range(21)})
    with pytest.raises(UsageError, match="at most 20 files"):
        named_in(" ".join(f"@{name}" for name in files), tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_attached_however_unicode_was_saved(tmp_path, encoding):
    write(tmp_path, {"menu.txt": "café\r\nthé\r\n".encode(encoding)})
    assert named_in("@menu.txt", tmp_path).asides == ("The user attached the file menu.txt:\ncafé\nthé\n",)


def test_a_file_in_another_encoding_is_named_with_the_cause(tmp_path):
    write(tmp_path, {"menu.txt": "café".encode("cp1252")})
    attached = named_in("@menu.txt", tmp_path)
    assert attached.asides == ()
    assert "is not UTF-8 text" in attached.labels[0]
