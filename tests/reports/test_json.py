import json

from ageval.analysis.diff import Diff


def test_the_streamed_json_is_the_document(helpdesk, hostile, report):
    unchanged = Diff(*[helpdesk.old.only(["hello"])] * 2)
    for subject in (helpdesk, helpdesk.new, hostile, unchanged):
        assert json.loads(report(subject, "json")) == subject.to_dict()


def test_korean_is_not_escaped(helpdesk, report):
    assert "배송비 환불되나요" in report(helpdesk, "json")
