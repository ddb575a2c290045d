"""Compiles Token.sol and encodes calls to it."""

import functools
import json
import subprocess
from pathlib import Path

from harness import services


def runtime_code() -> str:
    return "0x" + _compiled()["deployedBytecode"]["object"]


def transfer(to: str, units: int) -> str:
    return _call("transfer(address,uint256)", int(to, 16), units)


def transfer_and_fail(to: str, units: int) -> str:
    return _call("transferAndFail(address,uint256)", int(to, 16), units)


def transfer_many(recipients: list[str], units: int) -> str:
    array_offset = 64
    array = [len(recipients), *(int(to, 16) for to in recipients)]
    return _call("transferMany(address[],uint256)", array_offset, units, *array)


def withdraw(token: str, to: str, units: int) -> str:
    return _call("withdraw(address,address,uint256)", int(token, 16), int(to, 16), units)


def credit_silently(to: str, units: int) -> str:
    return _call("creditSilently(address,uint256)", int(to, 16), units)


def balance_of(owner: str) -> str:
    return _call("balanceOf(address)", int(owner, 16))


def _call(signature: str, *words: int) -> str:
    return "0x" + _compiled()["methodIdentifiers"][signature] + "".join(f"{word:064x}" for word in words)


@functools.cache
def _compiled() -> dict:
    job = {
        "language": "Solidity",
        "sources": {"Token.sol": {"content": Path(__file__).with_name("Token.sol").read_text()}},
        "settings": {
            "evmVersion": "cancun",
            "outputSelection": {"*": {"Token": ["evm.deployedBytecode.object", "evm.methodIdentifiers"]}},
        },
    }
    printed = subprocess.check_output([services.program("solc"), "--standard-json"], input=json.dumps(job), text=True)
    # solc prints a notice ahead of its JSON.
    answer = json.loads(printed[printed.index("{") :])
    assert "contracts" in answer, answer
    return answer["contracts"]["Token.sol"]["Token"]["evm"]
