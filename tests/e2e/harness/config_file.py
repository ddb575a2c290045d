"""Writes a configuration as TOML."""

import json


def render(config: dict) -> str:
    return _table(config, [])


def _table(table: dict, path: list[str]) -> str:
    text = f"[{'.'.join(path)}]\n" if path else ""
    text += "".join(f"{_key(key)} = {_value(value)}\n" for key, value in table.items() if not isinstance(value, dict))
    return text + "".join(_table(value, [*path, _key(key)]) for key, value in table.items() if isinstance(value, dict))


def _key(key: str) -> str:
    return json.dumps(key) if "." in key else key


def _value(value) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value)
