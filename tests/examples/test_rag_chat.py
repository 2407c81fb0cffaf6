from tests.support import cli_json


def test_searching_the_withdrawn_guide_brings_past_bugs_back(example):
    diff = cli_json("diff", "v1", "v2", cwd=example("rag_chat"), status=1)

    assert diff["old_accuracy"] == 1
    assert diff["broken"] == [
        "cancelling",
        "deposit-follow-up",
        "old-deposit",
        "tandem-no-longer-offered",
    ]


def test_a_real_model_answers_from_the_retrieved_passage(example, real_model):
    run = cli_json("run", "v1", "--case", "price", cwd=example("rag_chat"), status=0, **real_model)

    output = run["cases"][0]["output"]
    assert output["answer"].strip()
    assert [source["name"] for source in output["sources"]] == ["guide-2025.md"]
