import pytest

from ageval.environment.instructions import list_instructions, remove_instruction


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("One. Two!\nThree?", ["One.", "Two!", "Three?"]),
        ("## Style\nBe brief", ["Be brief"]),
        ("Rules:\n- Ask first\n2. then pay\n", ["Ask first", "then pay"]),
        (
            "Name a desk, e.g. Bills. Pay 1.50 at most.",
            ["Name a desk, e.g. Bills.", "Pay 1.50 at most."],
        ),
        ("A sentence that\nis wrapped. Next.", ["A sentence that is wrapped.", "Next."]),
        ("<rules>\nNever lie.\n</rules>", ["Never lie."]),
        ("先查订单。再退款。", ["先查订单。", "再退款。"]),
    ],
)
def test_each_sentence_is_found_and_can_be_left_out_alone(text, found):
    assert list_instructions(text) == found
    for each in found:
        assert list_instructions(remove_instruction(text, each)) == [
            other for other in found if other != each
        ]
