"""`stablepipe endpoints` and `stablepipe deliveries`."""

import json

import pytest

from harness import wait
from harness.receiver import BOTH_VERIFIERS, accept
from harness.shop import Shop, in_seconds
from harness.webhooks import Endpoint, answers, canceled_order, delivery
from test_cli import Cli


@pytest.fixture
def shop(deployment, chain):
    """Has no endpoint yet."""
    return Shop(deployment.server, chain)


@pytest.fixture
def cli(shop):
    return Cli(STABLEPIPE_URL=shop.server.url, STABLEPIPE_KEY=shop.key)


def test_an_endpoint_from_creation_to_deletion(deployment, cli):
    receiver = deployment.new_receiver()
    events = "--event", "payment.finalized", "--event", "exception.opened"

    created = cli.json("endpoints", "create", receiver.url, "--description", "till", *events, "--redact-metadata")
    id, first_secret = created["id"], created.pop("secret")
    assert (created["enabled_events"], created["extra_events"]) == (["payment.finalized"], ["exception.opened"])
    assert (created["description"], created["redact_metadata"]) == ("till", True)
    assert cli.items("endpoints", "list") == [created]
    assert receiver.url in cli.row("endpoints list", id)

    assert cli.json("endpoints", "set", id, "--description", "office") == created | {"description": "office"}
    changed = cli.json("endpoints", "set", id, "--event", "payment.expired", "--redact-metadata", "false")
    assert (changed["enabled_events"], changed["extra_events"]) == (["payment.expired"], [])
    assert (changed["description"], changed["redact_metadata"]) == ("office", False)
    assert cli.json("endpoints", "disable", id)["disabled_reason"] == "manual"
    assert cli.json("endpoints", "enable", id) == changed

    [second_secret] = [word for word in cli.text("endpoints", "rotate", id).split() if word.startswith("whsec_")]
    assert cli.json("endpoints", "ping", id)["status"] == "succeeded"
    [ping] = receiver.attempts()
    assert ping.verified_by(first_secret) == ping.verified_by(second_secret) == BOTH_VERIFIERS

    cli.text("endpoints", "delete", id)
    assert cli.items("endpoints", "list") == []
    assert "endpoint" in cli.refusal("endpoints", "ping", id)


def test_a_failed_ping_is_shown_and_exits_with_1(deployment, shop, cli):
    endpoint = Endpoint(deployment, shop, lambda _: 418)

    run = cli.run("endpoints", "ping", endpoint.id, "--json")

    assert (run.returncode, json.loads(run.stdout)["response_status"]) == (1, 418)
    assert cli.items("deliveries", "list") == []
    cli.expect_ids("deliveries list --extra-events", [json.loads(run.stdout)["id"]])


def test_deliveries_are_listed_shown_and_replayed(deployment, shop, cli):
    start = in_seconds(-1)
    good, gone = Endpoint(deployment, shop), Endpoint(deployment, shop, lambda _: 410)
    order = canceled_order(shop)
    dead = [each["id"] for each in gone.expect("dead_letter", "dead_letter")]
    first, second = good.expect("succeeded", "succeeded")

    cli.expect_ids("deliveries list --status dead_letter", dead[::-1])
    cli.expect_ids(f"deliveries list --endpoint {good.id} --order {order.id} --limit 1 --offset 1", [first["id"]])
    assert "payment_order.canceled" in cli.row("deliveries list", second["id"])
    assert answers(cli.json("deliveries", "show", dead[0])) == [410]
    assert "410" in cli.text("deliveries", "show", dead[0])

    gone.receiver.policy = accept
    cli.text("endpoints", "enable", gone.id)
    for options, id in (("--endpoint", gone.id, "--limit", 1), dead[0]), ((), dead[1]):
        assert [item["original_id"] for item in cli.items("deliveries", "replay-dead-letters", *options)] == [id]
    wait.until_equal(lambda: gone.receiver.history(order), ["created", "canceled"])

    for command in (
        ("deliveries", "replay", first["id"]),
        ("endpoints", "replay", good.id, "--event", first["event_id"]),
    ):
        assert delivery(shop, cli.json(*command)["deliveryId"], "succeeded")["event_id"] == first["event_id"]
    assert cli.json("endpoints", "replay", good.id, "--from", start)["replayed"] == 2
    assert cli.json("endpoints", "replay", good.id, "--from", in_seconds(-600), "--to", start)["replayed"] == 0
    good.expect(*["succeeded"] * 6)


def test_a_replay_needs_an_event_or_a_range_but_not_both(deployment, shop, cli):
    endpoint = Endpoint(deployment, shop)

    for options in (), ("--event", "evt_1", "--from", in_seconds(0)), ("--to", in_seconds(0)):
        run = cli.run("endpoints", "replay", endpoint.id, *options)
        assert run.returncode > 0
        assert "--event" in run.stderr or "--from" in run.stderr
