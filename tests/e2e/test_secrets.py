"""No key, secret or RPC URL is written down in plain text."""

from harness import wait
from harness.relay import Relay

PROVIDER_KEYS = ["key-in-the-password", "key-in-the-path", "key-in-the-query"]


def test_secrets_stay_out_of_topics_tables_files_and_logs(own_deployment, own_chain):
    with Relay(own_chain.url) as relay:
        url = "http://user:{}@127.0.0.1:{port}/v2/{}?key={}".format(*PROVIDER_KEYS, port=relay.server_port)
        own_deployment.config["chains"] = own_chain.config(rpc=[url])
        server = own_deployment.new_server().start()
        shop = own_deployment.open_shop(own_chain)
        order = shop.sell()
        # Error paths are where URLs leak.
        relay.down = True
        wait.until(lambda: own_chain.name in server.problems(), "the node's failure to be reported")
        places = {path: server.get(path).content for path in ("/readyz", "/metrics")}
        server.stop()

    places["log"] = server.log.encode()
    places |= {str(file): file.read_bytes() for file in server.data_dir.rglob("*") if file.is_file()}
    if topics := own_deployment.topics:
        places["tables"] = own_deployment.keyspace.dump()
        for name in topics.names():
            places[name] = b"".join((each.key() or b"") + (each.value() or b"") for each in topics.messages(name))

    def holding(text: str) -> list[str]:
        return [place for place, content in places.items() if text.encode() in content]

    assert holding(order.merchant_order_id), "the search cannot find even what is no secret"
    secrets = [shop.key.removeprefix("sk_sandbox_"), shop.receiver.secret.removeprefix("whsec_"), *server.env.values()]
    assert {secret: found for secret in secrets + PROVIDER_KEYS if (found := holding(secret))} == {}
