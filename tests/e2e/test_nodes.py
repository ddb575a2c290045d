"""RPC nodes that are absent or on another network."""

from harness import ports, wait
from harness.mock_node import MockNode


def test_an_unreachable_node_is_reported_and_stops_no_other_chain(own_deployment, own_chain):
    with ports.closed() as port:
        own_deployment.config["chains"]["polygon-amoy"] = {"rpc": [f"http://127.0.0.1:{port}/v2/key-in-the-path"]}
        server = own_deployment.new_server().start()

        wait.until(lambda: "polygon-amoy" in server.problems(), "/readyz to name the chain")
        own_deployment.open_shop(own_chain).sell()

        assert server.get("/readyz").status_code == 200
        assert "polygon-amoy" in server.log
        assert "key-in-the-path" not in server.log + server.problems()
        server.stop()


def test_a_dead_node_is_passed_over_for_the_next(own_deployment, own_chain):
    with ports.closed() as port:
        own_deployment.config["chains"] = own_chain.config(rpc=[f"http://127.0.0.1:{port}", own_chain.url])
        server = own_deployment.new_server().start()

        own_deployment.open_shop(own_chain).sell()
        server.stop()


def test_nothing_is_read_from_a_node_of_another_network(own_deployment):
    with MockNode(chain_id=11155111) as node:
        own_deployment.config["chains"] = {"base-sepolia": {"rpc": [node.url], "start_block": node.start_block}}
        server = own_deployment.new_server().start()

        wait.until(lambda: "11155111" in server.problems() and "84532" in server.problems(), "both ids to be named")
        wait.until(lambda: len(node.methods_called) > 1, "the node to be tried again")

        assert set(node.methods_called) == {"eth_chainId"}
        assert "11155111" in server.log
        server.stop()
