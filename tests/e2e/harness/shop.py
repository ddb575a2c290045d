"""A merchant, who uses the official SDK wherever it has the call, and that merchant's payers."""

import secrets
import time
from datetime import datetime, timedelta, timezone

import httpx
from stableops import StableOps
from stableops.types import PaymentOrder

from harness import http, wait
from harness.anvil import Anvil, Transaction, new_address
from harness.receiver import Receiver, Webhook
from harness.server import Server

GRACE_SECONDS = 1
PAID = ["created", "detected", "confirmed", "finalized"]
PAID_AFTER_A_REORG = ["created", "detected", "reverted", "detected", "confirmed", "finalized"]


def in_seconds(seconds: float) -> str:
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).isoformat()


def address_of(order: PaymentOrder) -> str:
    return order.payment_instructions[0].address


def unix_time(text: str) -> int:
    return int(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())


def outlast(order: PaymentOrder) -> None:
    """Lets real time pass until a new block would be too late for the order."""
    time.sleep(max(0, unix_time(order.expires_at) + GRACE_SECONDS + 1 - time.time()))


class Shop:
    receiver: Receiver

    def __init__(
        self, server: Server, chain: Anvil | None, env: str = "sandbox", org: str | None = None, **key_options
    ) -> None:
        self.chain = chain
        self.org = org or "shop-" + secrets.token_hex(4)
        self.key = server.new_key(self.org, env, **key_options)
        self.talk_to(server)

    def talk_to(self, server: Server) -> None:
        self.server = server
        self.sdk = StableOps(api_key=self.key, base_url=server.url, checkout_base_url=server.url)

    def request(self, method: str, path: str, idempotency_key: str | None = None, **options) -> httpx.Response:
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        if idempotency_key:
            headers["idempotency-key"] = idempotency_key
        return http.client.request(method, self.server.url + path, headers=headers, **options)

    def get(self, path: str, **query) -> dict:
        answer = self.request("GET", path, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def post(self, path: str, idempotency_key: str | None = None, **fields) -> dict:
        answer = self.request("POST", path, idempotency_key, json=fields)
        assert answer.is_success, answer.text
        return answer.json()

    def subscribe(self, receiver: Receiver, **options) -> Receiver:
        receiver.secret = self.sdk.webhooks.create_endpoint(f"{receiver.url}/webhooks", **options).secret
        return receiver

    def import_address(self, address: str | None = None, mode: str = "single") -> str:
        address = address or new_address()
        assert self.sdk.addresses.import_addresses(self.chain.name, [address], mode)["imported"] == 1
        return address

    def reserve_address(self) -> str:
        """One that is watched, but that no order is given."""
        [entry] = self.sdk.addresses.import_addresses(self.chain.name, [new_address()])["addresses"]
        return self.sdk.addresses.update(entry["id"], status="reserved")["address"]

    def order_fields(self, amount: str = "25.00", seconds: float = 900, **overrides) -> dict:
        fields = {"merchant_order_id": "order-" + secrets.token_hex(6), "amount": amount}
        if self.chain:
            fields["accepted_assets"] = [{"chain": self.chain.name, "asset": "USDC"}]
        return fields | {"expires_at": in_seconds(seconds)} | overrides

    def order_from_pool(self, amount: str = "25.00", seconds: float = 900, **overrides) -> PaymentOrder:
        return self.sdk.payment_orders.create(**self.order_fields(amount, seconds, **overrides))

    def order(self, amount: str = "25.00", seconds: float = 900, **overrides) -> PaymentOrder:
        """Imports one more address first, so that the pool is never empty."""
        self.import_address()
        return self.order_from_pool(amount, seconds, **overrides)

    def post_order(self, fields: dict, key: str | None = None) -> httpx.Response:
        """For what the SDK cannot send: a key of one's own, extra fields, bad input."""
        return self.request("POST", "/v1/payment-orders", key or secrets.token_hex(8), json=fields)

    def pay(self, order: PaymentOrder, amount: str | None = None, token: str = "USDC") -> Transaction:
        """Mines one block, with a transfer to the order's address."""
        transaction = self.chain.send(address_of(order), amount or order.amount, token)
        self.chain.mine()
        assert self.chain.receipt(transaction)["status"] == "0x1"
        return transaction

    def pay_in_time(self, order: PaymentOrder) -> Transaction:
        """Dates the block by the order, so that a slow test cannot miss a short deadline."""
        transaction = self.chain.send(address_of(order), order.amount)
        self.chain.mine(timestamp=max(unix_time(order.created_at), self.chain.head().timestamp))
        return transaction

    def sell(self, amount: str = "7.77") -> PaymentOrder:
        """Takes one order all the way to its `finalized` webhook."""
        order = self.order(amount)
        self.pay(order)
        self.chain.mine_to_final()
        self.expect(order, PAID)
        return order

    def timeline(self, order: PaymentOrder) -> list[str]:
        return [entry.to for entry in self.sdk.payment_orders.retrieve(order.id).timeline]

    def expect(self, order: PaymentOrder, history: list[str]) -> Webhook:
        """Waits until the webhooks and the API both tell exactly this story. Returns the last webhook."""
        __tracebackhide__ = True
        wait.until_equal(lambda: self.receiver.history(order), history)
        wait.until_equal(lambda: self.timeline(order), history)
        self.receiver.check_every_attempt()
        return self.receiver.inbox(order)[-1]

    def exceptions(self) -> list[dict]:
        answer = self.request("GET", "/v1/exceptions?limit=200")
        assert answer.status_code == 200, answer.text
        page = answer.json()
        assert (page["has_more"], page["total"]) == (False, len(page["items"]))
        return page["items"]

    def expect_exception(self, transaction: Transaction, **fields) -> dict:
        """Waits until the transaction has one exception, and that one has these fields."""
        __tracebackhide__ = True

        def listed() -> list[dict]:
            return [entry for entry in self.exceptions() if entry["tx_hash"] == transaction.hash]

        wait.until_equal(lambda: [{name: entry.get(name) for name in fields} for entry in listed()], [fields])
        return listed()[0]

    def resolve(self, exception: dict, resolution: str, **fields) -> httpx.Response:
        body = {"resolution": resolution, "by": "dana"} | fields
        return self.request("POST", f"/v1/exceptions/{exception['id']}/resolve", json=body)

    def final_exceptions(self) -> list[dict]:
        """Makes all that is mined final, and returns the exceptions once nothing more can come of it.

        An absence cannot be waited for. So this sends a stray transfer behind everything else, and waits for that.
        """
        address = self.import_address()
        marker = self.chain.send(address, "0.42")
        self.chain.mine()
        self.chain.mine_to_final()
        self.expect_exception(marker, transfer_status="finalized")
        return [entry for entry in self.exceptions() if entry["address"] != address]
