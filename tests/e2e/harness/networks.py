"""Public facts about the networks, written down apart from the registry under test."""

from typing import NamedTuple


class Network(NamedTuple):
    id: int
    decimals: int
    tokens: dict[str, str]


NETWORKS = {
    "base-sepolia": Network(84532, 6, {"USDC": "0x036CbD53842c5426634e7929541eC2318f3dCF7e"}),
    "bsc-testnet": Network(
        97,
        18,
        {"USDC": "0x64544969ed7EBf5f083679233325356EbE738930", "USDT": "0x66E972502A34A625828C544a1914E8D8cc2A9dE5"},
    ),
    "base": Network(
        8453,
        6,
        {"USDC": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USDbC": "0xd9aAEc86B65D86f6A7B5B1b0c42FFA531710b6CA"},
    ),
    # Recorded blocks bring their own contracts.
    "ethereum": Network(1, 6, {}),
    "arbitrum": Network(42161, 6, {}),
    "polygon": Network(137, 6, {}),
    "optimism": Network(10, 6, {}),
}
