import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from harness.base.redaction import Redactor, secrets_among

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
    assert redactor.text(text) == text
    assert not redactor.holds_secret(text)


def test_values_of_secret_and_named_variables_and_the_home_path_go():
    redactor = Redactor(
        secrets_among([("DB_PASSWORD", 'long"enough'), ("MINE", "t1ny0ne")], ["MINE"]), "/home/al"
    )
    value = {"/home/al/x": ['long\\"enough', "t1ny0ne", 3, "/home/alice"], "password": "anything else"}
    assert redactor.json(value) == {
        "~/x": ["[redacted DB_PASSWORD]", "[redacted MINE]", 3, "/home/alice"],
        "password": "[redacted]",
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("DB_PASSWORD={}", "Tr0ub4dor&3xyz"),
        ("DB_PASSWORD={}\nPORT=8080", "two plain words"),
        ("export SMTP_PASS={} # mail", "horse"),
        ("SECRET_KEY='{}'", "django-insecure-k#9x!2m"),
        ("STRIPE_KEY={}", "abc"),
        *(
            (name + "={}", "x9k2Lq7w")
            for name in ("ROOTPASS", "ADMIN_PASSCODE", "WIFI_PSK", "PWD_DB", "SIGNINGKEY", "OPENAIAPIKEY")
        ),
        *((name + "={}", "48213") for name in ("STRIPE_SK", "ADMIN_PIN", "MAX_PASSWORD")),
        ("DB_PASSWORD={}", "your-secret-8f3kQ9x"),
        ("postgres://app:{}@db/shop", "your-dog-has-fleas"),
        ("PUBLIC_API_SECRET={}", "x9k2Lq7w"),
        ("DB_PASSWORD={}", "/mq4zzk"),
        ("AWS_SECRET_ACCESS_KEY={}", "/k7MdeNGbPxRfiCY/wJalr3UtnFEMIk2LqQ7vBn0"),
        ("DB_PASSWORD={}", "(x9!a"),
        ("DB_PASSWORD={}", "$ECRET!x9"),
        ("API_TOKEN={}\n", "t0" * 300),
        ('"PORT=1\\nDB_PASSWORD={}\\nHOST=db"', "hunter"),
        ("db:\n  password: {}\n  host: db", "swordfish"),
        ("[db]\npassword = {}\n", "s3cret!pw"),
        ("{{'clientSecret': '{}', 'id': 4}}", "a b c"),
        ('{{\\"api_key\\": \\"{}\\"}}', "q"),
        ("os.environ['API_TOKEN'] = \"{}\"", "qq"),
        ("mysql --password={} shop", "swordfish"),
        ("Server=db;Password={}", "swordfish"),
        ('connect(user="al", password="{}")', "swordfish"),
    ],
)
def test_a_value_under_a_secrets_name_is_not_shared_whatever_its_shape(text, value):
    assert Redactor().text(text.format(value)) == text.format("[redacted]")
    assert Redactor().holds_secret(text.format(value))
    assert not Redactor().holds_secret(text.format("[redacted]"))


@pytest.mark.parametrize(
    "text",
    [
        "PORT=8080\nMAX_TOKENS=4096\nPASSWORD_MIN_LENGTH=8\nAUTH_URL=https://id.example.com",
        "DB_PASSWORD=$DB_PASSWORD\nAPI_KEY=${KEY}\nSMTP_PASS=<yours>\nAPI_TOKEN=",
        "SSH_KEY=/home/al/.ssh/id_ed25519\nDB_PASSWORD=/run/secrets/db\nBYPASS=cache\nPUBLIC_KEY=x9k2Lq7w",
        "LED_PIN=13\nNODE_PIN=20.11.1\nMIN_PASSWORD=8\nUSE_PASSWORD=true\npin=abc1234",
        "API_KEY=your-api-key-here\nGH_TOKEN=YOUR_GITHUB_TOKEN\npostgres://app:your_password@db",
        'API_KEY = os.environ["API_KEY"]',
        "def connect(password: str, token: str | None = None):",
        "connect(password=password, api_key=settings.key)",
        'password = input("Password: ")',
        'sorted(rows, key=len); cache_key = "users"; token = "("',
        '{"password":null,"user":"al","token":false}',
        "The password: ask the team for it.",
        "permissions:\n  id-token: write\nenv:\n  GH_TOKEN: ${{ github.token }}",
        "\x89PNG\x00\x1a\x02 PW=a8Xq\x01\x02",
    ],
)
def test_settings_code_and_prose_that_only_name_a_secret_are_shared_as_they_are(text):
    assert Redactor().text(text) == text


def test_what_a_program_left_of_a_known_value_is_masked_too():
    redactor = Redactor(secrets_among([("API_TOKEN", "k8Jq2LmZ0x7Vb4Nc9Rt5Yw1Ep")]))
    assert redactor.mask("assert 'k8Jq2LmZ0x...Rt5Yw1Ep' == ''") == (
        "assert '[redacted API_TOKEN]...[redacted API_TOKEN]' == ''"
    )


@pytest.mark.parametrize("text", ["API_TOKEN={}", "API_TOKEN='{}\nPORT=80", "'A=1\\nAPI_TOKEN={}'"])
def test_a_value_that_ends_with_a_slice_of_its_file_is_masked(text):
    redactor = Redactor(secrets_among([("API_TOKEN", "k8Jq2LmZ0x7Vb4Nc9Rt5Yw1Ep")]))
    assert redactor.mask(text.format("k8Jq2LmZ0x7V")) == text.format("[redacted API_TOKEN]")


PIECES = ["password", "DB_PASS", "token", "API_KEY", "=", ": ", " = ", "'", '"', "\\", "\n", " ", ",", ")"]


@seed(1)
@given(
    st.lists(st.sampled_from([*PIECES, "x9!k2Lq7", "word", "Tr0ub4dor&3", "`", "#"]), max_size=12).map(
        "".join
    )
)
def test_the_gate_finds_nothing_in_what_was_redacted(text):
    redactor = Redactor(secrets_among([("DB_PASS", "Tr0ub4dor&3"), ("API_KEY", "word")]))
    assert redactor.holds_secret(redactor.text(text)) is None
