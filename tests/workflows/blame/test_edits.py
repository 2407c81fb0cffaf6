import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.targets.checkout.files import GitFile
from ageval.workflows.blame.edits import EditSet


def between(old, new, name="prompt.md"):
    return EditSet({name: GitFile(old.encode())}, {name: GitFile(new.encode())})


def told(edits):
    return [(each.line, each.old, each.new) for each in edits.all]


def text_with(edits, *numbers):
    ((_, file),) = edits.mix({edits.all[n] for n in numbers})
    return file.content.decode()


PIECES = [
    "Be kind.",
    "Be brief!",
    "Check it.",
    " ",
    "  ",
    "\n",
    "\r\n",
    '"',
    "# ",
    "x = (",
    "끝。",
    "a" * 60,
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(TEXTS, TEXTS, st.sampled_from(["a.md", "a.py"]))
def test_no_edit_gives_the_old_text_and_all_of_them_the_new(old, new, name):
    edits = between(old, new, name)
    assert dict(edits.mix(edits.all)).get(name, GitFile(old.encode())).content.decode() == new
    assert edits._files[0].mixed(()).content.decode() == old


def test_each_sentence_of_a_rewritten_line_is_an_edit():
    old = "# Rules\nStay calm. Check the order first. Refund up to 200 dollars. Sign off.\n"
    edits = between(old, "# Rules\nStay very calm. Refund up to 500 dollars. Sign off.\n")
    assert told(edits) == [
        (2, "Stay calm.", "Stay very calm."),
        (2, "Check the order first.", ""),
        (2, "Refund up to 200 dollars.", "Refund up to 500 dollars."),
    ]
    assert text_with(edits, 1) == "# Rules\nStay calm. Refund up to 200 dollars. Sign off.\n"


def test_sentences_of_both_versions_keep_a_space_between_them():
    edits = between("Greet first. Know refund. Know shipping.", "Say hello. Know shipping.")
    assert [edit.old or edit.new for edit in edits.all] == [
        "Greet first.",
        "Know refund.",
        "Say hello.",
    ]
    assert text_with(edits, 0, 2) == "Know refund. Say hello. Know shipping."


def test_a_last_line_with_no_newline_gets_one_where_another_follows_it():
    edits = between("Be kind.\nKnow b.", "Be kind.\nKnow f.\nSign off.")
    assert text_with(edits, 1) == "Be kind.\nKnow b.\nSign off."


def test_a_sentence_leaves_a_string_in_code_whole():
    old = 'PROMPT = "Be kind. Be brief. Check the order first."\n'
    edits = between(old, 'PROMPT = "Be warm. Be brief."\n', "agent.py")
    assert told(edits) == [(1, "Be kind.", "Be warm."), (1, "Check the order first.", "")]
    assert text_with(edits, 1) == 'PROMPT = "Be kind. Be brief."\n'


@pytest.mark.parametrize("line", ["from . import tools", "const limit = isVip ? 500 : 200;"])
def test_an_operator_in_code_ends_no_sentence(line):
    assert told(between("", line + "\n", "agent")) == [(1, "", line)]


def test_wrapping_a_paragraph_anew_tears_no_sentence():
    shop = "customers of a shop for lamps and shelves."
    old = f"You answer the {shop} Check the\norder first. Be brief.\n"
    new = f"You answer all of the {shop}\nCheck the order first. Be long.\n"
    edits = between(old, new).all
    assert [(each.line, each.new[-8:]) for each in edits] == [(1, "shelves."), (2, "Be long.")]


def test_lines_are_paired_by_likeness_and_a_removal_names_the_line_after_it():
    edits = between("a = 1\ncheck()\nlimit = 200\n", "a = 1\nlimit = 500\n", "rules.py")
    assert told(edits) == [(2, "check()", ""), (2, "limit = 200", "limit = 500")]


def test_files_that_came_went_moved_or_are_binary():
    moved = "one\ntwo\nthree\n"
    old = {
        "gone": GitFile(b"x"),
        "a.txt": GitFile(moved.encode()),
        "pic": GitFile(b"\0a"),
        "run": GitFile(b"r"),
    }
    new = {"came": GitFile(b"y"), "b.txt": GitFile(moved.replace("two", "2").encode())}
    edits = EditSet(old, new | {"pic": GitFile(b"\0b"), "run": GitFile(b"r", "program")})
    assert [(each.file, each.kind) for each in edits.all] == [
        *[("b.txt", "renamed"), ("b.txt", "text"), ("came", "added"), ("gone", "deleted")],
        *[("pic", "replaced"), ("run", "replaced")],
    ]
    assert edits.mix({edits.all[0]}) == (("a.txt", None), ("b.txt", old["a.txt"]))
    assert edits.mix({edits.all[1]}) == (("a.txt", new["b.txt"]),)


@pytest.mark.parametrize("encoding", ["cp949", "utf-8-sig"])
def test_a_mix_keeps_a_files_bytes(encoding):
    old, new, mixed = (
        f"{a}\r\n같음\r\n{b}\r\n".encode(encoding) for a, b in ("가나", "다라", "다나")
    )
    edits = EditSet({"p.txt": GitFile(old)}, {"p.txt": GitFile(new)})
    assert edits.mix({edits.all[0]}) == (("p.txt", GitFile(mixed)),)


def test_a_byte_order_mark_stays_first_when_a_line_comes_before_the_first():
    edits = between("\ufeffimport a\n", "\ufeffimport b\nimport a\n", "a.py")
    assert told(edits) == [(1, "", "import b")]
    assert text_with(edits, 0) == "\ufeffimport b\nimport a\n"


@pytest.mark.parametrize(
    ("start", "old", "new"),
    [
        ("if a: b()", "if c: d()", "elif c: d()"),
        ("if a: b()", "d()", "else: d()"),
        ("try: a()\n    except E: b()", "else: d()", "finally: d()"),
    ],
)
def test_another_clause_is_no_mere_reformatting(start, old, new):
    edits = between(*(f"def f():\n    {start}\n    {line}\n" for line in (old, new)), "a.py")
    assert [(edit.old, edit.new) for edit in edits.significant] == [(old, new)]


def test_half_of_a_statement_is_not_worth_running():
    edits = between("x = 1\n", "x = (\n    2\n)\n", "a.py")
    assert (edits.is_well_formed(edits.all[:1]), edits.is_well_formed(edits.all)) == (False, True)
