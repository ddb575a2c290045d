"""Solana instructions, each with its bytes and with its effect on token accounts."""

import functools
import hashlib
import secrets
import struct
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from typing import NamedTuple

from harness import base58
from harness.nodes.chain import Transfer

TOKEN = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA"
TOKEN_2022 = "TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb"
ASSOCIATED_TOKEN = "ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL"
SYSTEM = "11111111111111111111111111111111"
COMPUTE_BUDGET = "ComputeBudget111111111111111111111111111111"
ACCOUNT_BYTES = 165
ACCOUNT_RENT = 2_039_280


class Account(NamedTuple):
    mint: str
    owner: str
    units: int

    def data(self) -> bytes:
        """No delegate, initialized, not native, no close authority."""
        start = base58.decode(self.mint) + base58.decode(self.owner) + struct.pack("<Q", self.units)
        return (start + bytes(36) + b"\1").ljust(ACCOUNT_BYTES, b"\0")


# A closed account is None.
Accounts = MutableMapping[str, Account | None]


class ProgramError(Exception):
    pass


@dataclass
class Instruction:
    program: str
    accounts: list[str]
    data: bytes
    effect: Callable[[Accounts], list[Transfer] | None] = lambda _: None
    # The instructions that it invokes.
    inner: Callable[[Accounts], list["Instruction"]] = lambda _: []
    signers: list[str] = field(default_factory=list)


def new_key() -> str:
    return base58.encode(secrets.token_bytes(32))


@functools.cache
def associated_account(owner: str, mint: str) -> str:
    seeds = b"".join(map(base58.decode, (owner, TOKEN, mint)))
    suffix = base58.decode(ASSOCIATED_TOKEN) + b"ProgramDerivedAddress"
    candidates = (hashlib.sha256(seeds + bytes([bump]) + suffix).digest() for bump in range(255, 0, -1))
    return base58.encode(next(key for key in candidates if not _is_on_curve(key)))


def _is_on_curve(key: bytes) -> bool:
    """Whether Ed25519 has an x for this y, by Euler's criterion."""
    prime = 2**255 - 19
    y = int.from_bytes(key, "little") % 2**255
    d = -121665 * pow(121666, -1, prime)
    x_squared = (y * y - 1) * pow(d * y * y + 1, -1, prime) % prime
    return pow(x_squared, (prime - 1) // 2, prime) <= 1


def compute_limit() -> Instruction:
    return Instruction(COMPUTE_BUDGET, [], struct.pack("<BI", 2, 200_000))


def transfer(source: str, destination: str, owner: str, units: int, mint: str | None = None) -> Instruction:
    """`TransferChecked` if a mint is given."""

    def effect(accounts: Accounts) -> list[Transfer]:
        debited, credited = _add(accounts, source, -units), _add(accounts, destination, units)
        if debited.owner != owner or debited.mint != credited.mint:
            raise ProgramError
        return [Transfer(debited.mint, debited.owner, credited.owner, units)]

    if mint:
        keys, data = [source, mint, destination, owner], struct.pack("<BQB", 12, units, 6)
    else:
        keys, data = [source, destination, owner], struct.pack("<BQ", 3, units)
    return Instruction(TOKEN, keys, data, effect, signers=[owner])


def mint_to(mint: str, destination: str, authority: str, units: int) -> Instruction:
    def effect(accounts: Accounts) -> list[Transfer]:
        return [Transfer(mint, mint, _add(accounts, destination, units).owner, units)]

    return Instruction(TOKEN, [mint, destination, authority], struct.pack("<BQ", 7, units), effect, signers=[authority])


def burn(source: str, mint: str, owner: str, units: int) -> Instruction:
    def effect(accounts: Accounts) -> list[Transfer]:
        return [Transfer(mint, _add(accounts, source, -units).owner, mint, units)]

    return Instruction(TOKEN, [source, mint, owner], struct.pack("<BQ", 8, units), effect, signers=[owner])


def open_account(payer: str, account: str, mint: str, owner: str) -> list[Instruction]:
    """`CreateAccount` and `InitializeAccount3`."""

    def effect(accounts: Accounts) -> None:
        if accounts.get(account):
            raise ProgramError
        accounts[account] = Account(mint, owner, 0)

    create = struct.pack("<IQQ", 0, ACCOUNT_RENT, ACCOUNT_BYTES) + base58.decode(TOKEN)
    return [
        Instruction(SYSTEM, [payer, account], create),
        Instruction(TOKEN, [account, mint], b"\x12" + base58.decode(owner), effect),
    ]


def open_associated(payer: str, owner: str, mint: str) -> Instruction:
    """`CreateIdempotent`."""
    account = associated_account(owner, mint)

    def inner(accounts: Accounts) -> list[Instruction]:
        create, initialize = open_account(payer, account, mint, owner)
        size, immutable_owner = Instruction(TOKEN, [mint], b"\x15\x07\0"), Instruction(TOKEN, [account], b"\x16")
        return [] if accounts.get(account) else [size, create, immutable_owner, initialize]

    return Instruction(ASSOCIATED_TOKEN, [payer, account, owner, mint, SYSTEM, TOKEN], b"\1", inner=inner)


def close_account(account: str, owner: str) -> Instruction:
    def effect(accounts: Accounts) -> None:
        if _add(accounts, account, 0).units:
            raise ProgramError
        accounts[account] = None

    return Instruction(TOKEN, [account, owner, owner], b"\x09", effect, signers=[owner])


def hand_over(account: str, owner: str, new_owner: str) -> Instruction:
    """`SetAuthority`, of the type `AccountOwner`."""

    def effect(accounts: Accounts) -> None:
        accounts[account] = accounts[account]._replace(owner=new_owner)

    return Instruction(TOKEN, [account, owner], b"\x06\x02\x01" + base58.decode(new_owner), effect, signers=[owner])


def batch(*parts: Instruction) -> Instruction:
    def effect(accounts: Accounts) -> list[Transfer]:
        return [each for part in parts for each in part.effect(accounts) or []]

    data = b"\xff" + b"".join(bytes([len(part.accounts), len(part.data)]) + part.data for part in parts)
    keys = [key for part in parts for key in part.accounts]
    return Instruction(TOKEN, keys, data, effect, signers=[key for part in parts for key in part.signers])


def through_a_program(*inner: Instruction) -> Instruction:
    """A router's own bytes are those of a token transfer here, which a reader must not fall for."""
    keys = [key for each in inner for key in each.accounts] + [each.program for each in inner]
    signers = [key for each in inner for key in each.signers]
    return Instruction(new_key(), keys, inner[-1].data, inner=lambda _: list(inner), signers=signers)


def _add(accounts: Accounts, address: str, units: int) -> Account:
    account = accounts.get(address)
    if not account or account.units + units < 0:
        raise ProgramError
    accounts[address] = account._replace(units=account.units + units)
    return account
