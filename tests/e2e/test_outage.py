"""A broker that stops answering, and gives no error."""

import os
import signal

import pytest

from harness import ports, services

pytestmark = pytest.mark.kafka


@pytest.fixture
def broker_id(own_deployment, tmp_path):
    """The process of a Kafka that only this test uses."""
    port = ports.free()
    moved = {"KAFKA_CONTROLLER_PORT": ports.free(), "KAFKA_SECURE_PORT": ports.free()}
    with services.private("kafka", tmp_path, KAFKA_PORT=port, **moved):
        own_deployment.config["kafka"] |= {"brokers": f"127.0.0.1:{port}", "partitions": 1}
        yield int((tmp_path / "kafka/pid").read_text())


def test_a_stop_is_clean_while_the_broker_is_silent(own_deployment, own_chain, broker_id):
    server = own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    shop.sell()

    os.kill(broker_id, signal.SIGSTOP)
    server.stop()

    os.kill(broker_id, signal.SIGCONT)
    server.start()
    shop.sell()
