import pytest

from harness.trajectory.redaction import Redactor, secrets_among

BODY = "a1B2" * 10
KEY = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n{BODY}\n"


@pytest.mark.parametrize(
    "text",
    [
        f"sk-ant-{BODY}",
        f"ghp_{BODY}",
        f"json\\nglpat-{BODY}",
        f"Authorization: Bearer {BODY}",
        f'api_key = "{BODY}"',
        f"postgres://app:{BODY}@db/shop",
        KEY,
        KEY.replace("\n", "\\n"),
    ],
)
def test_a_secrets_shape_is_found_and_removed(text):
    assert "a1B2" not in Redactor().text(text)
    assert Redactor().holds_secret(f"one\n{text}")


@pytest.mark.parametrize(
    "text",
    ["task-runner-for-the-whole-project-2", "token = read_token_from_file_v2(path)", "https://u:${PW}@h"],
)
def test_ordinary_text_is_left_alone(text):
    redactor = Redactor(secrets_among([("TOKENIZERS_PARALLELISM", "task-runner")]))
    assert redactor.text(text) == text and not redactor.holds_secret(text)


def test_values_of_secret_and_named_variables_and_the_home_path_go():
    redactor = Redactor(
        secrets_among([("DB_PASSWORD", 'long"enough'), ("MINE", "t1ny0ne")], ["MINE"]), "/home/al"
    )
    value = {"/home/al/x": ['long\\"enough', "t1ny0ne", 3, "/home/alice"], "password": "anything else"}
    assert redactor.json(value) == {
        "~/x": ["[redacted DB_PASSWORD]", "[redacted MINE]", 3, "/home/alice"],
        "password": "[redacted]",
    }
