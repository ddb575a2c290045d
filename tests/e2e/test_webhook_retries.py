"""Failures, on a schedule short enough to run out; and secrets, with an overlap short enough to end."""

import time
from email.utils import formatdate

from harness import ports, wait
from harness.deployment import SHOP_EVENTS
from harness.receiver import BOTH_VERIFIERS, Answer, accept, at_first
from harness.tuned_fixtures import *  # noqa: F403
from harness.webhooks import Endpoint, Gate, answers, canceled_order, delivery, seconds

OVERLAP_SECONDS = 3
SETTINGS = {"retry_schedule": ["100ms"] * 2, "timeout": "1s", "rotation_overlap": f"{OVERLAP_SECONDS}s"}
# Times on record are cut to milliseconds.
ROUNDING = 0.01


def test_every_attempt_is_on_record_with_a_bounded_response(deployment, shop):
    def slowly(_):
        endpoint.receiver.policy = at_first(None, Answer(201, body=b"thanks"))
        time.sleep(0.05)
        return Answer(500, body=b"x" * 100_000)

    endpoint = Endpoint(deployment, shop, slowly)
    shop.order()

    [listed] = endpoint.expect("succeeded")

    sent = delivery(shop, listed["id"], "succeeded")
    refusal, hang_up, success = log = sent.pop("attempt_log")
    assert sent == listed
    assert (sent["attempts"], sent["response_status"], sent["last_attempt_at"]) == (3, 201, success["at"])
    assert (refusal["response_status"], refusal["detail"]) == (500, "x" * 1024)
    assert refusal["duration_ms"] >= 50
    assert hang_up["response_status"] is None
    assert hang_up["detail"]
    assert (success["response_status"], success["detail"]) == (201, "thanks")
    assert not any(attempt["is_extra"] for attempt in log)
    assert seconds(success["at"]) - seconds(hang_up["at"]) >= 0.1 - ROUNDING


def test_the_status_decides_even_if_the_body_never_ends(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: Answer(200, {"content-length": "100"}, b"only this"))

    shop.order()

    assert [each["attempts"] for each in endpoint.expect("succeeded")] == [1]


def test_a_dead_letter_lets_the_next_event_of_its_order_go(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda webhook: 403 if webhook.status == "created" else 200)

    canceled_order(shop)

    dead, _ = endpoint.expect("dead_letter", "succeeded")
    assert (dead["attempts"], dead["response_status"]) == (3, 403)
    assert (dead["next_retry_at"], dead["succeeded_at"]) == (None, None)
    assert dead["dead_lettered_at"]
    assert [webhook.status for webhook in endpoint.got(4)] == ["created"] * 3 + ["canceled"]
    assert endpoint.view()["disabled_at"] is None


def test_every_transport_error_is_retried(deployment, shop):
    with ports.closed() as port, Gate() as never:
        endpoints = {
            "refused": Endpoint(deployment, shop, url=f"http://127.0.0.1:{port}"),
            "no TLS": Endpoint(deployment, shop, url=deployment.new_receiver().url.replace("http", "https")),
            "hang-up": Endpoint(deployment, shop, lambda _: None),
            "timeout": Endpoint(deployment, shop, never),
        }

        shop.order()

        for error, endpoint in endpoints.items():
            [dead] = endpoint.expect("dead_letter")
            assert answers(delivery(shop, dead["id"], "dead_letter")) == [None] * 3, error
            assert dead["error_message"], error


def test_retry_after_is_heeded_as_seconds_or_a_date_and_the_retry_is_signed_afresh(deployment, shop):
    date = int(time.time()) + 2
    in_seconds = Endpoint(deployment, shop, at_first(Answer(500, {"retry-after": "1"})))
    by_date = Endpoint(deployment, shop, at_first(Answer(500, {"retry-after": formatdate(date, usegmt=True)})))
    nonsense = Endpoint(
        deployment, shop, at_first(Answer(500, {"retry-after": "-1"}), Answer(429, {"retry-after": "?"}))
    )

    shop.order()

    first, second = in_seconds.got(2)
    assert second.received_at - first.received_at >= 1 - ROUNDING
    assert int(second.headers["webhook-timestamp"]) > int(first.headers["webhook-timestamp"])
    assert (second.body, second.verified_by(in_seconds.receiver.secret)) == (first.body, BOTH_VERIFIERS)
    assert by_date.got(2)[-1].received_at >= date - ROUNDING
    nonsense.expect("succeeded")


def test_retry_after_is_cut_to_an_hour_and_with_a_500_delays_no_other_order(deployment, shop):
    endpoint = Endpoint(deployment, shop, at_first(Answer(500, {"retry-after": "9" * 12})))
    shop.order()
    endpoint.expect("failed")

    shop.order()

    parked, _ = endpoint.expect("failed", "succeeded")
    assert 3600 <= seconds(parked["next_retry_at"]) - seconds(parked["last_attempt_at"]) <= 3600 * 1.1 + 1


def test_retry_after_with_429_or_503_pauses_the_whole_endpoint(deployment, shop):
    endpoints = [Endpoint(deployment, shop, at_first(Answer(each, {"retry-after": "2"}))) for each in (429, 503)]
    shop.order()
    for endpoint in endpoints:
        wait.until(lambda endpoint=endpoint: any(each["attempts"] for each in endpoint.deliveries()), "the refusal")

    shop.order()

    for endpoint in endpoints:
        refusal, next_request, _ = endpoint.got(3)
        assert next_request.received_at - refusal.received_at >= 2 - ROUNDING


def test_410_disables_the_endpoint_at_once(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 410)

    canceled_order(shop)

    wait.until_equal(lambda: endpoint.view()["disabled_reason"], "gone")
    shop.order()
    assert [each["attempts"] for each in endpoint.expect(*["dead_letter"] * 3)] == [1, 0, 0]
    endpoint.receiver.policy = accept
    endpoint.post("enable")
    shop.order()
    endpoint.expect(*["dead_letter"] * 3, "succeeded")
    assert endpoint.view()["disabled_at"] is None


def test_other_endpoints_hear_once_of_a_dead_letter(deployment, shop):
    failed = "webhook.delivery.failed"
    broken = Endpoint(deployment, shop, lambda _: 500, enabled_events=[*SHOP_EVENTS, failed])
    watcher = Endpoint(deployment, shop, enabled_events=[failed])
    broken_watcher = Endpoint(deployment, shop, lambda _: 500, enabled_events=[failed])
    delivery(shop, broken.post("ping")["deliveryId"], "dead_letter")

    # The second round would come behind any news of the first round's dead news.
    for count in 1, 2:
        shop.order()
        dead = broken.expect(*["dead_letter"] * count)
        broken_watcher.expect(*["dead_letter"] * count)

    without_payloads = [{name: each[name] for name in each.keys() - {"payload"}} for each in dead]
    assert [(webhook.type, webhook.data) for webhook in watcher.got(2)] == [(failed, each) for each in without_payloads]
    assert failed not in {webhook.type for webhook in broken.receiver.attempts()}
    assert len(shop.sdk.webhooks.list_deliveries()) == 6


def test_an_old_secret_signs_too_until_the_overlap_ends(deployment, shop):
    endpoint = Endpoint(deployment, shop)
    old = endpoint.receiver.secret
    shop.import_address()

    new = shop.sdk.webhooks.rotate_secret(endpoint.id).secret
    ends = time.time() + OVERLAP_SECONDS
    shop.order_from_pool()

    [during] = endpoint.got(1)
    assert new != old
    assert during.verified_by(old) == during.verified_by(new) == BOTH_VERIFIERS
    time.sleep(max(0, ends - time.time()))
    shop.order()
    _, after = endpoint.got(2)
    assert (after.verified_by(old), after.verified_by(new)) == (set(), BOTH_VERIFIERS)
