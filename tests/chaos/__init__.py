"""Chaos on a real cluster. Start it with tests/chaos/run.

`brokers` and `fleet` run Kafka and stablepipe. `load` makes orders, `miner` pays them and `inbox` takes the webhooks.
`faults` breaks things meanwhile, and `verdict` counts what came of it.
"""
