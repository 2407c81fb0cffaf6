import pytest

from ageval.checks import Scorer
from ageval.core.cases import Case
from ageval.core.records import Attempt


@pytest.fixture
def scored(tmp_path):
    """Score an output against a case, and give back the attempt."""

    def score(
        output, *checks, judge=None, markers=(), earlier=(), case=None, masked=False, **attempt
    ):
        fields = {"checks": checks, **(case or {})}
        made = Case(**fields if "turns" in fields else {"input": "question", **fields})
        result = Attempt(made.id, "unscored", output=output, **attempt)
        Scorer(tmp_path, judge, markers).score(made, result, earlier, masked)
        return result

    return score
