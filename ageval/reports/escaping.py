"""Users' text stays text: in a terminal, in Markdown, in a Mermaid label and in XML."""

import re

from ageval.core.ci_commands import BRACKET_MARKER

# Controls, line breaks, lone surrogates, non-characters and marks that reverse the text's order.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)
_LONE_UNDERSCORE = r"(?<![^\W_])_|_(?![^\W_])"  # one inside a word starts no emphasis
_MARKDOWN = re.compile(rf"[\\`*\[\]~$]|{_LONE_UNDERSCORE}|^[-+=#]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub finds mentions, issue numbers, addresses and emoji after it has undone the escapes.
_LINKED = re.compile(r"@|#(?=\d)|\bgh-(?=\d)|:(?=//)|\bwww(?=\.)|:(?=[\w+\\-]+:)", re.IGNORECASE)
_MERMAID = re.compile(rf"[^\w ,→▲▼◆]|{_LONE_UNDERSCORE}")


def terminal_line(text: str) -> str:
    """One line, in which every control character is spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def markdown(text: str) -> str:
    """One line for a paragraph or a table's cell. It formats, links and mentions nothing."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", terminal_line(text).strip()).translate(_ENTITIES)
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped)
    return _LINKED.sub(r"\g<0>&#8203;", escaped).replace("|", "&#124;")


def markdown_block(text: str, language: str = "") -> str:
    """A fenced block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def mermaid(text: str) -> str:
    """For a label in double quotes."""
    return _MERMAID.sub(lambda match: f"#{ord(match[0])};", terminal_line(text))


def xml(text: str) -> str:
    """For an element or a double-quoted attribute. Line breaks are kept."""
    lines = (terminal_line(line).translate(_ENTITIES) for line in text.split("\n"))
    escaped = "&#10;".join(lines).replace('"', "&quot;")
    # Standard output would spell the bracket out, which changes the value. An entity does not.
    return BRACKET_MARKER.sub(r"\1&#91;", escaped)
