"""Solana, served as Agave serves it. Every fifth slot is skipped."""

import base64
import secrets
from collections import ChainMap
from dataclasses import dataclass
from decimal import Decimal

from harness import base58
from harness.nodes import spl
from harness.nodes.chain import Block, Chain, Mined, Transaction, Transfer, View
from harness.nodes.wire import Call, RpcError

PAYER_UNITS = 10**12
FAILURE = {"InstructionError": [0, {"Custom": 1}]}


@dataclass(frozen=True, eq=False)
class Versioned(Transaction):
    """Version 0 has its token accounts and mints in a lookup table."""

    version: int | str = "legacy"


class SolanaChain(Chain):
    """`Mined.wire` is the entry of a full block, and a block's state maps addresses to token accounts."""

    def __init__(self, *args, **options) -> None:
        # The accounts that are older than the first block. One ancient transaction opened and filled each.
        self.opening: dict[str, spl.Account | None] = {}
        self._origins: dict[str, tuple[Block, Mined]] = {}
        # Whether the nodes have forgotten those transactions.
        self.is_pruned = False
        # A fork normally takes later slots. It reuses them if a leader signed two blocks for one.
        self.reuses_slots = False
        self.token_program = spl.TOKEN
        super().__init__(*args, **options)

    def new_address(self) -> str:
        return spl.new_key()

    def new_tx_hash(self) -> str:
        return base58.encode(secrets.token_bytes(64))

    def block_hash(self, number: int, entropy: bytes) -> str:
        return base58.encode(entropy)

    def is_skipped(self, number: int) -> bool:
        return number % 5 == 3

    def next_number(self, parent: int) -> int:
        number = (parent if self.reuses_slots else self._highest) + 1
        return number + self.is_skipped(number)

    def accounts(self, block: Block) -> ChainMap:
        return ChainMap(block.state, self.opening)

    def funded(self, owner: str, token: str | None = None) -> str:
        """The owner's associated account, which has always held plenty unless it exists already."""
        mint = self.tokens[token or self.asset]
        return self._fund(owner, mint)

    def _fund(self, owner: str, mint: str) -> str:
        address = spl.associated_account(owner, mint)
        if address not in self.accounts(self.head()):
            self.opening = self.opening | {address: spl.Account(mint, owner, PAYER_UNITS)}
        return address

    def old_account(self, owner: str, units: int = 0, token: str | None = None) -> str:
        """One that is not the owner's associated account."""
        address = spl.new_key()
        self.opening = self.opening | {address: spl.Account(self.tokens[token or self.asset], owner, units)}
        return address

    def _origin(self, address: str) -> list[tuple[Block, Mined]]:
        if self.is_pruned or not (account := self.opening.get(address)):
            return []
        with self.lock:
            if address not in self._origins:
                block, (mint, owner, units) = self.ancient(self.start_block // 10 * 5), account
                block.state = {address: None}
                steps = [*spl.open_account(owner, address, mint, owner), spl.mint_to(mint, address, owner, units)]
                self._origins[address] = block, self.execute(Transaction(self.new_tx_hash(), owner, steps), block)
            return [self._origins[address]]

    def credit_silently(self, address: str, units: int) -> None:
        self.old_account(address, units)

    def steps(self, transfers: list[Transfer]) -> list[spl.Instruction]:
        steps = [spl.compute_limit()]
        for mint, sender, to, units, _ in transfers:
            source, destination = self._fund(sender, mint), spl.associated_account(to, mint)
            steps += [spl.open_associated(sender, to, mint), spl.transfer(source, destination, sender, units, mint)]
        return steps

    def run(self, payer: str, *steps: spl.Instruction, version: int | str = "legacy", fails: bool = False):
        return self.submit(Versioned(self.new_tx_hash(), payer, list(steps), fails, version))

    def execute(self, transaction: Transaction, block: Block) -> Mined:
        before = self.accounts(block)
        after = before.new_child()
        transfers, invoked, position, failed = [], [], 0, transaction.fails
        try:
            for step in transaction.steps:
                invoked.append(step.inner(after))
                for instruction in step, *invoked[-1]:
                    transfers += [each._replace(log_index=position) for each in instruction.effect(after) or []]
                    position += 1
        except spl.ProgramError:
            failed = True
        if failed:
            transfers, after = [], before
        wire = self._encode(transaction, block, invoked, before, after, FAILURE if failed else None)
        block.state.update(after.maps[0])
        return Mined(transaction.hash, transfers, wire)

    def _encode(self, transaction: Transaction, block: Block, invoked: list, before, after, error) -> dict:
        version, steps = getattr(transaction, "version", "legacy"), transaction.steps
        signers = list(dict.fromkeys([transaction.sender, *(key for step in steps for key in step.signers)]))
        named = [key for step in steps for key in (*step.accounts, step.program)]
        others = [key for key in dict.fromkeys(named) if key not in signers]
        writable = [key for key in others if key in after or key in before]
        readonly = [key for key in others if key not in writable]
        loaded = {"writable": [], "readonly": []}
        if version == 0:
            loaded = {"writable": writable, "readonly": [key for key in readonly if key in self.tokens.values()]}
            writable, readonly = [], [key for key in readonly if key not in loaded["readonly"]]
        static = signers + writable + readonly
        keys = static + loaded["writable"] + loaded["readonly"]

        def compiled(instruction: spl.Instruction, height: int) -> dict:
            return {
                "programIdIndex": keys.index(instruction.program),
                "accounts": [keys.index(key) for key in instruction.accounts],
                "data": base58.encode(instruction.data),
                "stackHeight": height,
            }

        def balances(accounts) -> list[dict]:
            return [token_balance(index, accounts[key]) for index, key in enumerate(keys) if accounts.get(key)]

        message = {
            "accountKeys": static,
            "header": {
                "numRequiredSignatures": len(signers),
                "numReadonlySignedAccounts": 0,
                "numReadonlyUnsignedAccounts": len(readonly),
            },
            "recentBlockhash": block.parent_hash,
            "instructions": [compiled(step, 1) for step in steps],
        }
        if version == 0:
            split, end = len(loaded["writable"]), len(keys) - len(static)
            indexes = {"writableIndexes": list(range(split)), "readonlyIndexes": list(range(split, end))}
            message["addressTableLookups"] = [{"accountKey": spl.new_key()} | indexes]
        if version == 1:
            limits = {"computeUnitLimit": 200_000, "heapSize": None, "loadedAccountsDataSizeLimit": 1 << 20}
            message["transactionConfig"] = limits | {"priorityFee": None}
        meta = {
            "err": error,
            "status": {"Err": error} if error else {"Ok": None},
            "fee": 5000,
            "preBalances": [spl.ACCOUNT_RENT] * len(keys),
            "postBalances": [spl.ACCOUNT_RENT] * len(keys),
            "preTokenBalances": balances(before),
            "postTokenBalances": balances(after),
            "innerInstructions": [
                {"index": index, "instructions": [compiled(each, 2) for each in inner]}
                for index, inner in enumerate(invoked)
                if inner
            ],
            "loadedAddresses": loaded,
            "logMessages": [],
            "rewards": [],
        }
        signatures = [transaction.hash, *(self.new_tx_hash() for _ in signers[1:])]
        return {"transaction": {"signatures": signatures, "message": message}, "meta": meta, "version": version}

    def result(self, view: View, call: Call):
        params = call.params
        options = params[-1] if params and isinstance(params[-1], dict) else {}
        top = view.final if options.get("commitment", "finalized") == "finalized" else view.head
        if top.number < (options.get("minContextSlot") or 0):
            raise RpcError(-32016, "Minimum context slot has not been reached", {"contextSlot": top.number})

        def in_context(value) -> dict:
            return {"context": {"apiVersion": "4.2.0", "slot": top.number}, "value": value}

        match call.method:
            case "getGenesisHash":
                return self.network.id
            case "getSlot":
                return top.number
            case "getBlocks":
                last = min(params[1], top.number) if isinstance((*params, None)[1], int) else top.number
                if last - params[0] > 500_000:
                    raise RpcError(-32602, "Slot range too large; max 500000")
                return [slot for slot in range(params[0], last + 1) if view.block(slot)]
            case "getBlock":
                return block_json(self._filled(view, top, params[0]), options)
            case "getTransaction":
                origins = (each for each in list(self._origins.values()) if each[1].hash == params[0])
                block, mined = view.find(params[0]) or next(origins, (None, None))
                if not block or block.number > top.number:
                    return None
                return versioned(mined, options) | {"slot": block.number, "blockTime": block_time(block)}
            case "getSignaturesForAddress":
                history = [(block, each) for block in view.blocks if block.number <= top.number for each in block.mined]
                return signatures_for(params[0], self._origin(params[0]) + history, view.final, options)
            case "getAccountInfo":
                return in_context(self._account_json(top, params[0], options))
            case "getMultipleAccounts":
                if len(params[0]) > 100:
                    raise RpcError(-32602, "Too many inputs provided; max 100")
                return in_context([self._account_json(top, address, options) for address in params[0]])
            case "getTokenAccountsByOwner":
                owned = self._owned(top, params[0], params[1])
                return in_context([{"pubkey": key, "account": self._account_json(top, key, options)} for key in owned])
        raise RpcError(-32601, "Method not found")

    @staticmethod
    def _filled(view: View, top: Block, slot: int) -> Block:
        if slot <= top.number and (block := view.block(slot)):
            return block
        # Above the root, a node cannot yet tell a skipped slot from a late one.
        if slot > view.final.number:
            raise RpcError(-32004, f"Block not available for slot {slot}")
        raise RpcError(-32007, f"Slot {slot} was skipped, or missing due to ledger jump to recent snapshot")

    def _owned(self, block: Block, owner: str, only: dict) -> list[str]:
        if "mint" in only and only["mint"] not in self.tokens.values():
            raise RpcError(-32602, "Invalid param: could not find mint")
        if only.get("programId", spl.TOKEN) != spl.TOKEN:
            return []
        return [
            address
            for address, account in (self.opening | block.state).items()
            if account and account.owner == owner and only.get("mint", account.mint) == account.mint
        ]

    def _account_json(self, block: Block, address: str, options: dict) -> dict | None:
        if options.get("encoding") != "base64":
            raise RpcError(-32602, "this mock speaks only base64")
        if address in self.tokens.values():
            data, program = bytes(44) + bytes([self.decimals, 1]) + bytes(36), self.token_program
        elif account := self.accounts(block).get(address):
            data, program = account.data(), spl.TOKEN
        else:
            return None
        part = options.get("dataSlice") or {"offset": 0, "length": len(data)}
        text = base64.b64encode(data[part["offset"] :][: part["length"]]).decode()
        fixed = {"executable": False, "lamports": spl.ACCOUNT_RENT, "rentEpoch": 2**64 - 1}
        return fixed | {"data": [text, "base64"], "owner": program, "space": len(data)}

    @staticmethod
    def subscription(request: dict, block: Block) -> tuple[object, dict]:
        """The answer to a request to subscribe, and its notice of a block."""
        assert request["method"] == "slotSubscribe"
        result = {"slot": block.number, "parent": block.parent_number, "root": max(0, block.number - 32)}
        return 7, {"method": "slotNotification", "params": {"subscription": 7, "result": result}}


def token_balance(index: int, account: spl.Account) -> dict:
    whole = Decimal(account.units).scaleb(-6).normalize()
    amount = {"amount": str(account.units), "decimals": 6, "uiAmount": float(whole) or None}
    holder = {"mint": account.mint, "owner": account.owner, "programId": spl.TOKEN}
    return {"accountIndex": index, **holder, "uiTokenAmount": amount | {"uiAmountString": f"{whole:f}"}}


def account_keys(wire: dict) -> list[str]:
    """In the order that indexes count them, for `json` and `jsonParsed` alike."""
    static = wire["transaction"]["message"]["accountKeys"]
    if isinstance(static[0], dict):
        return [key["pubkey"] for key in static]
    loaded = wire["meta"].get("loadedAddresses") or {"writable": [], "readonly": []}
    return static + loaded["writable"] + loaded["readonly"]


def block_time(block: Block) -> int | None:
    return block.overrides.get("blockTime", block.timestamp)


def versioned(mined: Mined, options: dict) -> dict:
    version, most = mined.wire.get("version", "legacy"), options.get("maxSupportedTransactionVersion")
    if version != "legacy" and (most is None or version > most):
        raise RpcError(-32015, f"Transaction version ({version}) is not supported by the requesting client.")
    return mined.wire


def block_json(block: Block, options: dict) -> dict:
    answer = {
        "blockhash": block.hash,
        "previousBlockhash": block.parent_hash,
        "parentSlot": block.parent_number,
        "blockHeight": block.number * 4 // 5,
        "blockTime": block_time(block),
    }
    match options.get("transactionDetails", "full"):
        case "full":
            answer["transactions"] = [versioned(each, options) for each in block.mined]
        case "signatures":
            answer["signatures"] = [each.hash for each in block.mined]
    return answer | ({"rewards": []} if options.get("rewards", True) else {})


def signatures_for(address: str, history: list[tuple[Block, Mined]], final: Block, options: dict) -> list[dict]:
    """Newest first. `before` and `until` may be any transaction that the node has."""
    limit = options.get("limit") or 1000
    if limit > 1000:
        raise RpcError(-32602, "Invalid limit; max 1000")
    answer, has_begun = [], not options.get("before")
    for block, mined in reversed(history):
        if mined.hash == options.get("until") or len(answer) == limit:
            break
        if has_begun and address in account_keys(mined.wire):
            status = "finalized" if block.number <= final.number else "confirmed"
            place = {"slot": block.number, "blockTime": block_time(block), "confirmationStatus": status}
            answer.append({"signature": mined.hash, "err": mined.wire["meta"]["err"], "memo": None} | place)
        has_begun = has_begun or mined.hash == options["before"]
    if not has_begun:
        raise RpcError(-32020, f"Transaction {options['before']} not found")
    return answer
