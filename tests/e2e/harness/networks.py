"""Public facts about the networks, written down apart from the registry under test."""

from typing import NamedTuple


class Network(NamedTuple):
    # On Solana, the genesis hash.
    id: int | str
    decimals: int
    tokens: dict[str, str]
    family: str = "evm"
    env: str = "live"


NETWORKS = {
    "base-sepolia": Network(84532, 6, {"USDC": "0x036CbD53842c5426634e7929541eC2318f3dCF7e"}, env="sandbox"),
    "bsc-testnet": Network(
        97,
        18,
        {"USDC": "0x64544969ed7EBf5f083679233325356EbE738930", "USDT": "0x66E972502A34A625828C544a1914E8D8cc2A9dE5"},
        env="sandbox",
    ),
    "base": Network(
        8453,
        6,
        {
            "USDC": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913",
            "USDT": "0xfde4C96c8593536E31F229EA8f37b2ADa2699bb2",
            "USDbC": "0xd9aAEc86B65D86f6A7B5B1b0c42FFA531710b6CA",
        },
    ),
    "ethereum": Network(1, 6, {"USDC": "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"}),
    "arbitrum": Network(42161, 6, {"USDC": "0xaf88d065e77c8cC2239327C5EDb3A432268e5831"}),
    "polygon": Network(137, 6, {"USDC": "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"}),
    "optimism": Network(10, 6, {"USDC": "0x0b2C639c533813f4Aa9D7837CAf62653d097Ff85"}),
    "bsc": Network(56, 18, {"USDC": "0x8AC76a51cc950d9822D68b83fE1Ad97B32Cd580d"}),
    "tron": Network(
        0x2B6653DC,
        6,
        {"USDT": "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t", "old USDC": "TEkxiTehnzSmSe2XqrBj4w32RUN966rdz8"},
        "tron",
    ),
    "tron-nile": Network(0xCD8690DC, 6, {"USDT": "TXYZopYRdj2D9XRtbG411XZZ3kM5VkAeBf"}, "tron", "sandbox"),
    "solana": Network(
        "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d",
        6,
        {
            "USDC": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v",
            "USDT": "Es9vMFrzaCERmJfrF4H2FYD4KCoNkY11McCe8BenwNYB",
        },
        "solana",
    ),
    "solana-devnet": Network(
        "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG",
        6,
        {"USDC": "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"},
        "solana",
        "sandbox",
    ),
}
