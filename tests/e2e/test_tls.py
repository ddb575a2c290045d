"""Kafka over SASL_SSL, and CQL over TLS with a password."""

import ssl
from pathlib import Path

import pytest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable

from harness import ports, services, wait

pytestmark = pytest.mark.kafka


def kafka_config(port: int, ca_file: Path) -> dict:
    return {
        "brokers": f"127.0.0.1:{port}",
        "properties": {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "stablepipe",
            "sasl.password": "kafka-test-password",
            "ssl.ca.location": str(ca_file),
        },
    }


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory):
    if services.ca_file("kafka").exists() and ports.answers(services.KAFKA_SECURE_PORT):
        yield kafka_config(services.KAFKA_SECURE_PORT, services.ca_file("kafka"))
        return
    # The running broker was started some other way, and has no such listener.
    state, port = tmp_path_factory.mktemp("kafka"), ports.free()
    with services.private(
        "kafka", state, KAFKA_PORT=ports.free(), KAFKA_CONTROLLER_PORT=ports.free(), KAFKA_SECURE_PORT=port
    ):
        yield kafka_config(port, services.ca_file("kafka", state))


@pytest.fixture(scope="module")
def secure_cql(tmp_path_factory):
    """A second Cassandra, as one that asks for passwords would shut out every other test."""
    state, port = tmp_path_factory.mktemp("cassandra"), ports.free()
    ca_file = str(services.ca_file("cassandra", state))

    def login_works() -> bool:
        credentials = PlainTextAuthProvider("cassandra", "cassandra")
        tls = ssl.create_default_context(cafile=ca_file)
        try:
            with Cluster(["127.0.0.1"], port, auth_provider=credentials, ssl_context=tls) as cluster:
                return bool(cluster.connect())
        except NoHostAvailable:
            return False

    with services.private(
        "cassandra", state, CASSANDRA_PORT=port, CASSANDRA_STORAGE_PORT=ports.free(), CASSANDRA_SECURE=1
    ):
        wait.until(login_works, "Cassandra to create its first user")
        yield {
            "nodes": [f"127.0.0.1:{port}"],
            "username": "cassandra",
            "password": "cassandra",
            "tls": {"ca_file": ca_file},
        }


@pytest.fixture
def server(own_deployment, secure_kafka, secure_cql):
    own_deployment.config["kafka"] |= secure_kafka
    own_deployment.config["scylla"] |= secure_cql
    return own_deployment.new_server()


def test_a_payment_goes_through_secured_servers(own_deployment, own_chain, server):
    server.start()

    own_deployment.open_shop(own_chain).sell()

    assert "kafka-test-password" not in server.log


def test_a_wrong_kafka_password_is_reported(server):
    server.config["kafka"]["properties"]["sasl.password"] = "mistyped-password"

    message = server.launch().refusal()

    assert "authentication" in message.lower()
    assert "mistyped-password" not in message


def test_a_wrong_cql_password_is_reported(server):
    server.config["scylla"]["password"] = "mistyped-password"

    message = server.launch().refusal()

    assert "scylla" in message
    assert "password" in message
    assert "mistyped-password" not in message


def test_a_broker_signed_by_another_authority_is_refused(server, secure_cql):
    server.config["kafka"]["properties"]["ssl.ca.location"] = secure_cql["tls"]["ca_file"]

    assert "certificate" in server.launch().refusal()


def test_a_store_signed_by_another_authority_is_refused(server, secure_kafka):
    server.config["scylla"]["tls"]["ca_file"] = secure_kafka["properties"]["ssl.ca.location"]

    assert "certificate" in server.launch().refusal()
