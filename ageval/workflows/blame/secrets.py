"""Masking the secrets of a settings file or a program in an excerpt of it.

An excerpt is one line or sentence, and the key that makes it a secret may stand lines above it.
So the secrets are found in the whole file, and then masked wherever the excerpt shows them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

from ageval.core.redaction import MASK, Redactor
from ageval.workflows.blame.lines import split_sentences

_CODE = (".py", ".pyi", ".js", ".mjs", ".jsx", ".ts", ".tsx")
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NAME = r"""(?<![\w.-])(?P<name>[\w.-]+)(?:["']\]?)?"""
# `key: `, `key = `, `"key": `, `key: str = ` and `<key>`. In code, also `getenv("KEY", `.
_KEY = re.compile(rf"{_NAME}\s*(?::\s*[\w.\[\]| ]+?\s=|:=|[:=]=?|(?<=\w)>)\s*")
_KEY_IN_CODE = re.compile(rf"""{_KEY.pattern}|(?:env|get|default)\(["'](?P<variable>\w+)["'],""")
_BEFORE_KEY = re.compile(r"""[\ufeff\s#;/"'<-]*(?:(?:export|set|ENV|ARG)\s+)?""")
_SPACED_KEY = re.compile(r"\ufeff?\s*(?:(?:ENV|ARG)\s+)?(?P<name>[\w.-]+)\s+(?=[^\s=:])")
_SECTION = re.compile(r"\ufeff?\s*\[+(?P<name>[^\]]+)\]+\s*$")
_NAMED_VALUE = re.compile(r"""[\s-]*["']?(?:name|key)["']?:\s*["']?(?P<name>[\w.-]+)["']?,?\s*$""")
# A key in the middle of a line: `--key value`, `a key: value`, `key[a] = value`, `"key" value="`.
_LOOSE_KEY = re.compile(
    r"""(?<![\w.-])(?=(?:--(?P<option>[\w-]+) +|(?P<name>[\w.-]+)"""
    r"""(?:(?:\[\w*\])?["']?\s*[:=]\s*|["']\s+value=))"""
    r"""["']?(?:(?:Basic|Bearer|Token) )?(?P<value>[^\s"',}\]]{8,512}))"""
)
_INLINE_VALUE = re.compile(rf"{_STRING}|\[[^\]]*\]|\{{[^}}]*\}}|[^,}}\]]*")
_LITERAL = re.compile(rf"{_STRING}|(?<![\w.])\d+(?:\.\d+)?\b")
_OPENING = re.compile(r"[{\[]")
_TRIPLE_QUOTE = re.compile("\"\"\"|'''")
# Under these names, only a value that looks generated is a secret: `sort_key: date` is none.
_MAYBE_SECRET = re.compile(r"(token|key|pass|pw|auth|authorization|credentials?)$", re.IGNORECASE)
_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}")
_NO_VALUE = re.compile(r"[\W_]*|[|>][+-]?\d?|true|false|null|none", re.IGNORECASE)
_SHORTEST_ECHO = 6  # a shorter value is masked only on its own line


@dataclass(frozen=True)
class _Secret:
    """A value, or one line of a value, with the line of the file that holds it."""

    value: str
    line: str


class FileSecrets:
    """The values that versions of one file keep under secret keys."""

    def __init__(self, name: str, versions: Sequence[str], redactor: Redactor) -> None:
        self._redactor, self._is_code = redactor, name.endswith(_CODE)
        self._has_spaced_keys = name.endswith((".properties", ".conf", "Dockerfile"))
        self._is_ini = name.endswith((".ini", ".cfg"))
        self._is_secret_key = cache(self._names_secret)
        self._secrets = {each for text in versions for each in self._find(text.splitlines())}
        self._keys = [key for text in versions for key in _private_keys(text)]

    def masked(self, excerpt: str) -> str:
        """Return a part of the file, or a text about it, with a mask for each secret."""
        if excerpt and any(excerpt in key for key in self._keys):
            return MASK
        values = set()
        for secret in self._secrets:
            is_its_line = excerpt in secret.line or secret.line.strip() in excerpt
            if is_its_line or len(secret.value) >= _SHORTEST_ECHO:
                values.add(secret.value)
            if is_its_line:  # an edit may be one sentence of a value
                values.update(part.strip() for part in split_sentences(secret.value))
        if values:
            choices = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
            excerpt = re.sub(rf"(?<![^\W_])(?:{choices})(?![^\W_])", MASK, excerpt)
        return self._redactor.text(excerpt)

    def _find(self, lines: list[str]) -> Iterator[_Secret]:
        for number, line in enumerate(lines):
            for name, value, further_lines in self._entries(lines, number):
                is_secret = self._is_secret_key(name)
                if not (is_secret or _MAYBE_SECRET.search(name)):
                    continue
                for text, whole_line in [(value, line), *((each, each) for each in further_lines)]:
                    for part in self._values_in(text, is_first=text is value):
                        if is_secret or _GENERATED.fullmatch(part):
                            yield _Secret(part, whole_line)
            # These may be prose, so only a value that looks generated is taken for a secret.
            for key in () if self._is_code else _LOOSE_KEY.finditer(line):
                name = key["option"] or key["name"]
                is_suspect = self._is_secret_key(name) or _MAYBE_SECRET.search(name)
                if is_suspect and _GENERATED.fullmatch(key["value"]):
                    yield _Secret(key["value"], line)

    def _names_secret(self, name: str) -> bool:
        names = {name, *name.split(".")}
        return any(MASK in self._redactor.data({each: "value"}).values() for each in names)

    def _entries(self, lines: list[str], number: int) -> Iterator[tuple[str, str, Iterable[str]]]:
        """Yield each key of a line, with its value there and the further lines of that value."""
        line, later = lines[number], (lines[n] for n in range(number + 1, len(lines)))
        if not self._is_code and (section := _SECTION.match(line)):
            yield section["name"], "", takewhile(lambda each: not _SECTION.match(each), later)
            return
        if named := _NAMED_VALUE.match(line):  # as in a container's list of variables
            following = "".join(lines[number + 1 : number + 2])
            is_value = re.match(r"""\s*["']?value["']?:""", following)
            yield named["name"], "", [following] if is_value else []
        if self._has_spaced_keys and (spaced := _SPACED_KEY.match(line)):
            yield spaced["name"], line[spaced.end() :], _continuation(line, later)
            return
        for key in (_KEY_IN_CODE if self._is_code else _KEY).finditer(line):
            name = key["name"] or key["variable"]
            if not (self._is_secret_key(name) or _MAYBE_SECRET.search(name)):
                continue  # at once, since one line of JSON may hold a million keys
            rest = line[key.end() :]
            starts_line = bool(_BEFORE_KEY.fullmatch(line, 0, key.start()))
            if self._is_ini and not re.search("[:=]", line[: key.start()]):
                starts_line = True  # its keys may have spaces
            if starts_line and not line.lstrip().startswith("<"):
                yield name, rest, _continuation(line, later)
            elif key[0].rstrip().endswith(">"):
                yield name, rest.partition("</")[0], ()
            elif self._is_code or rest[:1] in "\"'" or _OPENING.search(line, 0, key.start()):
                inline = _INLINE_VALUE.match(rest)
                yield name, inline[0] if inline else "", ()

    def _values_in(self, text: str, is_first: bool) -> Iterator[str]:
        """Yield what may be secret in one line of a value: in code, only the literals."""
        text = _TRIPLE_QUOTE.sub(" ", text).strip()
        is_in_long_string = not is_first and not re.search(r"""["'()=]""", text)
        if (self._is_code and not is_in_long_string) or re.match(r"""["'\[{]""", text):
            parts = _LITERAL.findall(text) or ([] if self._is_code else [text])
        elif not is_first and (key := re.match(r"[\w.-]+(?::| =) +(?=\S)", text)):
            parts = [text[key.end() :]]
        else:
            parts = [text.removeprefix("- ")]
        values = (part.strip("\"'\\, ") for part in parts)
        return (value for value in values if not _NO_VALUE.fullmatch(value))


def _continuation(line: str, later: Iterator[str]) -> Iterator[str]:
    """Yield the later lines that belong to the value that starts on a line."""
    depth = _depth(line)
    is_quoted = len(_TRIPLE_QUOTE.findall(line)) == 1
    is_list_open = line.rstrip().endswith("[")
    previous = line
    for each in later:
        is_item = line.rstrip().endswith(":") and _depth(each) == depth + 2
        goes_on = is_quoted or is_list_open or is_item or previous.endswith("\\")
        if not (goes_on or not each.strip() or len(each) - len(each.lstrip()) > depth):
            return
        yield each
        is_quoted = is_quoted and not _TRIPLE_QUOTE.search(each)
        is_list_open = is_list_open and not each.rstrip(", ").endswith("]")
        previous = each


def _depth(line: str) -> int:
    """Return the column at which a line's text starts, after the dash of a YAML list."""
    return len(line) - len(line.lstrip().removeprefix("- "))


def _private_keys(text: str) -> list[str]:
    return re.findall(r"BEGIN [A-Z ]*PRIVATE KEY-----(.*?)-----END", text, re.DOTALL)
