import httpx

from tests.support import cli, cli_json
from tests.targets.services import serving


def test_a_refund_that_no_longer_waits_for_approval_is_a_regression(example):
    diff = cli_json("diff", "v1", "v2", cwd=example("agent"), status=1)

    assert diff["old_accuracy"] == 1
    assert diff["broken"] == ["small-refund-declined"]
    assert [(cause["node"], cause["new"]) for cause in diff["causes"]] == [
        ("refund/approve", ["refund/pay"])
    ]


def test_a_version_that_waited_is_not_said_to_have_ended(example):
    assert "pause → refund/pay" in cli("diff", "v1", "v2", cwd=example("agent"), status=1).stdout


def test_calls_and_tokens_are_what_a_real_server_reported(example, real_model):
    replies = []

    def forward(request):
        url = real_model["MODEL_URL"] + request.path
        replies.append(httpx.post(url, json=request.body, timeout=280).raise_for_status().json())
        return replies[-1]

    with serving(forward) as proxy:
        run = cli_json(
            *("run", "v1", "--case", "order-status", "--case", "large-refund-approved"),
            cwd=example("agent"),
            status=0,
            **real_model | {"MODEL_URL": proxy.url},
        )

    asked_for = [reply["choices"][0]["message"].get("tool_calls") or [] for reply in replies]
    assert run["model_calls"] == len(replies) > 2
    assert run["tool_calls"] == sum(map(len, asked_for)) > 0
    assert run["tokens"] == sum(reply["usage"]["total_tokens"] for reply in replies)
    assert run["ledger"]["agent"]["tokens"] == run["tokens"]
