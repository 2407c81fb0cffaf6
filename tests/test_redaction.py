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


@pytest.mark.parametrize("lead", [0, 60, 70, 190])
@pytest.mark.parametrize("tail", [100, 3000])
def test_a_secret_that_a_reason_cuts_short_is_masked(tmp_path, monkeypatch, lead, tail):
    secret = "Zq7" * 30 + "Wv9" * 30
    monkeypatch.setenv("SHOP_TOKEN", secret)
    said = "." * lead + secret + "." * tail
    cases = [{"input": "hi", "checks": [{"contains": "yes"}, {"equals": "no"}]}]
    ageval.run(lambda _: said, cases, out=tmp_path / "run")
    attempts = (tmp_path / "run/attempts.jsonl").read_text("utf-8")
    assert ("Zq7" in attempts, "Wv9" in attempts, "[redacted]" in attempts) == (False, False, True)


def test_a_secret_that_only_one_side_knows_hides_no_break(monkeypatch):
    cases = [{"id": "reset-password", "input": "hi", "checks": [{"equals": "yes"}]}]
    old = ageval.run(lambda _: "yes", cases)
    monkeypatch.setenv("DB_PASSWORD", "password")
    change = ageval.diff(old, lambda _: "no", cases)
    assert (change.verdict, change.added, change.removed) == ("regression", [], [])
    masked = change.new
    monkeypatch.delenv("DB_PASSWORD")
    assert ageval.diff(masked, lambda _: "yes", cases).fixed == ["reset-password"]


def test_a_redacted_case_is_not_run_from_its_stored_copy():
    old = ageval.run(len, [{"id": "a", "input": KEYS[0]}])
    with pytest.raises(ageval.AgevalError, match="redacted copy of the case 'a'"):
        ageval.diff(old, len)
