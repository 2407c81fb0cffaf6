"""With no settings, only what a quick search suspects is scrubbed. It must suspect every key."""

import pytest

import ageval

STARTS = ["sk-", "xoxb-", "tvly-", "gsk_", "hf_", "ghp_", "gho_", "lsv2_", "github_pat_", "AIza"]
KEYS = [*(start + "a1B2" * 8 for start in [*STARTS, "Bearer "]), "AKIA" + "A1B2" * 4]


def stored(folder, given, output):
    ageval.run(lambda _: output, [ageval.Case(id="a", input=given)], out=folder)
    return [(folder / name).read_text("utf-8") for name in ("cases.jsonl", "attempts.jsonl")]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("before", ["", "line\n", "열쇠 ", "\ud800 "])
def test_each_shape_of_key_is_masked_wherever_it_stands(tmp_path, key, before):
    for text in stored(tmp_path, before + key, {"said": [before + key]}):
        assert "[redacted]" in text
        assert key[-16:] not in text


@pytest.mark.parametrize("name", ["api_key", "X-Api-Key", "APIKEY", "Auth_Token", "client_secret"])
def test_a_value_under_a_secret_name_is_masked(tmp_path, name):
    for text in stored(tmp_path, {name: "hunter22"}, {name: "hunter22"}):
        assert f'"{name}":"[redacted]"' in text


@pytest.mark.parametrize("secret", ["plain-password", 'with "quotes" and \\', "비밀번호\t비밀번호"])
def test_the_value_of_a_secret_variable_is_masked(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("SHOP_PASSWORD", secret)
    for text in stored(tmp_path, f"use {secret}.", f"use {secret}."):
        assert "use [redacted]." in text


def test_words_that_only_start_like_a_key_are_kept(tmp_path):
    said = "The task-force-of-the-north-region keeps a monkey and a Bearer bond."
    assert all(said in text for text in stored(tmp_path, said, said))
