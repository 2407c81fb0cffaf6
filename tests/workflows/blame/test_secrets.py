"""No excerpt of a settings file or a program shows a secret."""

import pytest

from ageval.core.redaction import Redactor
from ageval.core.settings import RedactSettings
from ageval.targets.checkout.files import GitFile
from ageval.workflows.blame.edits import EditSet
from ageval.workflows.blame.secrets import FileSecrets


def excerpts(name, template):
    """Return the masked edits between two versions, which differ at each @."""
    old, new = (template.replace("@", each) for each in ("OldHorse9", "NewHorse8"))
    secrets = FileSecrets(name, [old, new], Redactor(RedactSettings(keys=("iban",))))
    edits = EditSet({name: GitFile(old.encode())}, {name: GitFile(new.encode())}).all
    return [secrets.masked(text) for edit in edits for text in (edit.old, edit.new)]


@pytest.mark.parametrize(
    ("name", "template", "shown"),
    [
        ("a.yaml", "db_password: @\n", "db_password: [redacted]"),
        ("a.yaml", "users:\n  - iban: DE 89 @\n    name: x\n", "- iban: [redacted]"),
        ("a.yaml", "password: >-\n  correct @\nnext: 1\n", "[redacted]"),
        ("a.yaml", "iban:\n  main: @\n", "main: [redacted]"),
        ("a.yaml", "passwords:\n- @\n", "- [redacted]"),
        ("a.yaml", "db: {user: me, password: @}\n", "db: {user: me, password: [redacted]}"),
        ("a.yaml", "- name: DB_PASSWORD\n  value: @\n", "value: [redacted]"),
        ("a.yaml", "password: It is long. Then @ comes. Done.\n", "[redacted]"),
        ("a.yaml", "password: 1. Then @ comes\n", "[redacted]"),
        ("a.yaml", "# password: @\n", "# password: [redacted]"),
        ("a.yaml", "token: @\n", "token: [redacted]"),
        ("a.yaml", "\ufeffpassword: '@'\r\n", "password: '[redacted]'"),
        ("a.ini", "\ufeffpassword = @\r\n", "password = [redacted]"),
        ("a.ini", "[db]\nPassword = @ x\n", "Password = [redacted]"),
        ("a.ini", "[db]\ndb password = a @\n", "db password = [redacted]"),
        ("a.ini", "password[prod] = @\n", "password[prod] = [redacted]"),
        ("a.yaml", "mail password: @\n", "mail password: [redacted]"),
        ("a.yaml", "Authorization: Basic @\n", "Authorization: Basic [redacted]"),
        ("a.yaml", "command: run --password @ -v\n", "command: run --password [redacted] -v"),
        ("a.xml", '<add key="password" value="@"/>', '<add key="password" value="[redacted]"/>'),
        ("a.ini", "[secrets]\nmail = @\n", "mail = [redacted]"),
        ("a.toml", 'password = """\n@\n"""\n', "[redacted]"),
        ("a.toml", 'iban = [\n"@",\n]\n', '"[redacted]",'),
        ("a.json", '{\n "iban": [\n  "@"\n ]\n}', '"[redacted]"'),
        (
            "a.json",
            '{"iban": {"main": "@"}, "n": 1}',
            '{"iban": {"[redacted]": "[redacted]"}, "n": 1}',
        ),
        ("a.properties", "db.password @\n", "db.password [redacted]"),
        ("a.properties", "db.password=a\\\n@\n", "[redacted]"),
        ("a.xml", "<db><password>@</password></db>", "<db><password>[redacted]</password></db>"),
        ("a.py", 'DB_PASSWORD: str = "@"\n', 'DB_PASSWORD: str = "[redacted]"'),
        ("a.py", 'PASSWORD = (\n    "@"\n)\n', '"[redacted]"'),
        ("a.py", 'x = getenv("DB_PASSWORD", "@")\n', 'x = getenv("DB_PASSWORD", "[redacted]")'),
        ("a.py", 'config["iban"] = "@"\n', 'config["iban"] = "[redacted]"'),
        ("a.pem", "-----BEGIN PRIVATE KEY-----\nMII@\n-----END PRIVATE KEY-----\n", "[redacted]"),
    ],
)
def test_a_secret_is_masked_in_both_versions(name, template, shown):
    assert excerpts(name, template) == [shown, shown]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.yaml", "password: x\nmodel: @\n"),
        ("a.yaml", "- password: x\n  model: @\n"),
        ("a.yaml", "max_tokens: @\n"),
        ("a.md", "Never tell the password: say @ instead\n"),
        ("a.py", "password = read(@)\n"),
        ("a.py", "if user.password:\n    greet('@')\n"),
    ],
)
def test_what_is_no_secret_is_shown(name, template):
    assert all("Horse" in text for text in excerpts(name, template))
