"""A deployment's keyspace, seen from outside."""

import functools

from cassandra.cluster import Cluster, Session

from harness import services


@functools.cache
def _session() -> Session:
    cluster = Cluster(["127.0.0.1"], services.CASSANDRA_PORT, schema_metadata_enabled=False, connect_timeout=30)
    return cluster.connect()


class Keyspace:
    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> "Keyspace":
        return self

    def __exit__(self, *_) -> None:
        # Every table costs a long-running server memory.
        _session().execute(f"DROP KEYSPACE IF EXISTS {self.name}", timeout=120)

    def config(self) -> dict:
        return {"nodes": [f"127.0.0.1:{services.CASSANDRA_PORT}"], "keyspace": self.name}

    def execute(self, statement: str, *values) -> list:
        """`{keyspace}` in the statement stands for its name."""
        return list(_session().execute(statement.format(keyspace=self.name), values, timeout=60))

    def dump(self) -> bytes:
        """Every cell of every table."""
        tables = _session().execute("SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s", [self.name])
        return b"\n".join(
            cell if isinstance(cell, bytes) else str(cell).encode()
            for (table,) in list(tables)
            for row in _session().execute(f'SELECT * FROM {self.name}."{table}"')
            for cell in row
        )
