import os

import pytest

from rlharness_core.records.secrets import find_secrets, masked, revealed, without_credentials


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--hf-token", "abc"], ["--hf-token", "<secret:HF_TOKEN>"]),
        (["--password=a b'(c)"], ["--password=<secret:PASSWORD>"]),
        (["--apiKey", "k", "--kl", "k1"], ["--apiKey", "<secret:API_KEY>", "--kl", "k1"]),
        (["env", "WANDB_API_KEY=x1", "a"], ["env", "WANDB_API_KEY=<secret:WANDB_API_KEY>", "a"]),
        (["+logger.api_key=x1"], ["+logger.api_key=<secret:LOGGER_API_KEY>"]),
        (["sh", "-c", "a --token 'x y' | b"], ["sh", "-c", "a --token '<secret:TOKEN>' | b"]),
        (["--db", "mysql://me:p@s/s@host/a"], ["--db", "mysql://me:<secret:URL_PASSWORD>@host/a"]),
        (["https://host/a?token=x1&b=2"], ["https://host/a?token=<secret:TOKEN>&b=2"]),
        (['--hub={"token": "x1"}'], ['--hub={"token": "<secret:TOKEN>"}']),
        (["hf_" + "aB3" * 12], ["<secret:TOKEN>"]),
        (["--key", "0a1b2c3d4e5f6a7b8c9d0e"], ["--key", "<secret:KEY>"]),
        ({"hub": {"hub_token": "x1"}}, {"hub": {"hub_token": "<secret:HUB_TOKEN>"}}),
    ],
)
def test_a_secret_is_masked_and_can_be_put_back(words, shown):
    secrets = find_secrets(words)
    assert masked(words, secrets) == shown
    assert revealed(shown, secrets) == words


def test_settings_that_only_sound_like_secrets_stay():
    words = "--max-tokens 512 --eos-token </s> --obs-key state --tokenizer gpt2 --token-file a.txt"
    others = "--use-auth-token true --token --seed 1 --hf-token {token} https://host:80/a@1 git@h:a"
    assert find_secrets([*words.split(), *others.split()], {"stop_token": "eos", "token": 3}) == {}


def test_the_secrets_of_variables_and_files_are_masked_where_they_are_printed():
    os.environ.update(HF_TOKEN="from-variable", MY_SECRET="short", KEY_FILE="/etc/some/file")
    texts = ["aws_secret_access_key = from/a+file\n", 'export DB_PASSWORD="from quotes"']
    printed = b"from-variable, from/a+file, from quotes, short \xff"
    assert masked(printed, find_secrets(texts=texts)) == (
        b"<secret:HF_TOKEN>, <secret:AWS_SECRET_ACCESS_KEY>, <secret:DB_PASSWORD>, short \xff"
    )


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://me:p@ss/w@127.0.0.1:5000/a", "http://127.0.0.1:5000/a"),
        ("https://token@example.invalid/a.git", "https://example.invalid/a.git"),
        ("ssh://git@example.invalid/a.git", "ssh://git@example.invalid/a.git"),
        ("http://example.invalid:80/a@b", "http://example.invalid:80/a@b"),
    ],
)
def test_a_url_loses_its_credentials(url, shown):
    assert without_credentials(url) == shown
