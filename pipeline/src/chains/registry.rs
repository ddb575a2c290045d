//! The built-in networks and tokens.

use std::time::Duration;

use stablepipe_schemas::{Amount, Env, Family};

use super::{Chain, NetworkId, Threshold, Tier, Token, parse_address};

struct Network {
    family: Family,
    poll_seconds: u64,
    main: Deployment,
    test: Deployment,
    decimals: u32,
    tiers: &'static [Tier],
}

/// Name, chain id, and each token's name and contract.
type Deployment = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const fn any_amount(threshold: Threshold) -> Tier {
    Tier { from_amount: Amount::ZERO, threshold }
}

const SAFE_IF_LARGE: Tier = Tier { from_amount: Amount::from_base_units(10_000, 0), threshold: Threshold::Safe };
const FINAL_IF_LARGE: Tier = Tier { threshold: Threshold::Finalized, ..SAFE_IF_LARGE };
const ROLLUP: &[Tier] = &[any_amount(Threshold::Age(Duration::from_secs(10))), SAFE_IF_LARGE];
const FAST_FINALITY: &[Tier] = &[any_amount(Threshold::Finalized)];

const NETWORKS: [Network; 8] = [
    Network {
        family: Family::Evm,
        poll_seconds: 3,
        main: (
            "ethereum",
            "1",
            &[
                ("USDC", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
                ("USDT", "0xdAC17F958D2ee523a2206206994597C13D831ec7"),
            ],
        ),
        test: ("ethereum-sepolia", "11155111", &[("USDC", "0x1c7D4B196Cb0C7B01d743Fbc6116a902379C7238")]),
        decimals: 6,
        tiers: &[any_amount(Threshold::Blocks(3)), SAFE_IF_LARGE],
    },
    Network {
        family: Family::Evm,
        poll_seconds: 2,
        main: (
            "base",
            "8453",
            &[
                ("USDC", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
                ("USDT", "0xfde4C96c8593536E31F229EA8f37b2ADa2699bb2"),
                ("USDbC", "0xd9aAEc86B65D86f6A7B5B1b0c42FFA531710b6CA"),
            ],
        ),
        test: ("base-sepolia", "84532", &[("USDC", "0x036CbD53842c5426634e7929541eC2318f3dCF7e")]),
        decimals: 6,
        tiers: ROLLUP,
    },
    Network {
        family: Family::Evm,
        poll_seconds: 1,
        main: (
            "arbitrum",
            "42161",
            &[
                ("USDC", "0xaf88d065e77c8cC2239327C5EDb3A432268e5831"),
                ("USDT", "0xFd086bC7CD5C481DCC9C85ebE478A1C0b69FCbb9"),
                ("USDC.e", "0xFF970A61A04b1cA14834A43f5dE4533eBDDB5CC8"),
            ],
        ),
        test: ("arbitrum-sepolia", "421614", &[("USDC", "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d")]),
        decimals: 6,
        tiers: ROLLUP,
    },
    Network {
        family: Family::Evm,
        poll_seconds: 2,
        main: (
            "polygon",
            "137",
            &[
                ("USDC", "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"),
                ("USDT", "0xc2132D05D31c914a87C6611C10748AEb04B58e8F"),
                ("USDC.e", "0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174"),
            ],
        ),
        test: ("polygon-amoy", "80002", &[("USDC", "0x41E94Eb019C0762f9Bfcf9Fb1E58725BfB0e7582")]),
        decimals: 6,
        tiers: FAST_FINALITY,
    },
    Network {
        family: Family::Evm,
        poll_seconds: 2,
        main: (
            "optimism",
            "10",
            &[
                ("USDC", "0x0b2C639c533813f4Aa9D7837CAf62653d097Ff85"),
                ("USDT", "0x94b008aA00579c1307B0EF2c499aD98a8ce58e58"),
                ("USDC.e", "0x7F5c764cBc14f9669B88837ca1490cCa17c31607"),
                ("USDT0", "0x01bFF41798a0BcF287b996046Ca68b395DbC1071"),
            ],
        ),
        test: ("optimism-sepolia", "11155420", &[("USDC", "0x5fd84259d66Cd46123540766Be93DFE6D43130D7")]),
        decimals: 6,
        tiers: ROLLUP,
    },
    Network {
        family: Family::Evm,
        poll_seconds: 1,
        main: (
            "bsc",
            "56",
            &[
                ("USDC", "0x8AC76a51cc950d9822D68b83fE1Ad97B32Cd580d"),
                ("USDT", "0x55d398326f99059fF775485246999027B3197955"),
            ],
        ),
        test: (
            "bsc-testnet",
            "97",
            &[
                ("USDC", "0x64544969ed7EBf5f083679233325356EbE738930"),
                ("USDT", "0x66E972502A34A625828C544a1914E8D8cc2A9dE5"),
                ("USDT.other", "0x337610d27c682E347C9cD60BD4b3b107C9d34dDd"),
            ],
        ),
        decimals: 18,
        tiers: FAST_FINALITY,
    },
    Network {
        family: Family::Tron,
        poll_seconds: 3,
        main: (
            "tron",
            "728126428",
            &[("USDT", "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t"), ("USDC.old", "TEkxiTehnzSmSe2XqrBj4w32RUN966rdz8")],
        ),
        test: ("tron-nile", "3448148188", &[("USDT", "TXYZopYRdj2D9XRtbG411XZZ3kM5VkAeBf")]),
        decimals: 6,
        tiers: &[any_amount(Threshold::Blocks(3)), FINAL_IF_LARGE],
    },
    Network {
        family: Family::Solana,
        poll_seconds: 3,
        main: (
            "solana",
            "5eykt4Us",
            &[
                ("USDC", "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"),
                ("USDT", "Es9vMFrzaCERmJfrF4H2FYD4KCoNkY11McCe8BenwNYB"),
            ],
        ),
        test: ("solana-devnet", "EtWTRABZ", &[("USDC", "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU")]),
        decimals: 6,
        // Blocks are read once the cluster has confirmed them.
        tiers: &[any_amount(Threshold::Blocks(1)), FINAL_IF_LARGE],
    },
];

fn deployments() -> impl Iterator<Item = (&'static Network, Deployment, Env)> {
    NETWORKS.iter().flat_map(|network| [(network, network.main, Env::Live), (network, network.test, Env::Sandbox)])
}

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    deployments().map(|(_, (name, ..), _)| name)
}

pub fn built_in(chain: &str) -> Option<Chain> {
    let (network, (name, id, tokens), env) = deployments().find(|(_, (name, ..), _)| *name == chain)?;
    let token = |&(name, contract): &(&str, &str)| Token {
        name: name.into(),
        contract: parse_address(contract).expect("built-in contracts pass their checksums"),
        decimals: network.decimals,
    };
    Some(Chain {
        name: name.into(),
        family: network.family,
        id: id.parse().map_or_else(|_| NetworkId::Genesis(id.into()), NetworkId::Number),
        poll_interval: Duration::from_secs(network.poll_seconds),
        env,
        tokens: tokens.iter().map(token).collect(),
        tiers: network.tiers.to_vec(),
    })
}

/// The environment of any chain that a client may name, configured or not.
pub fn env_of_named(chain: &str) -> Option<Env> {
    deployments().find(|(_, (name, ..), _)| *name == chain).map(|(.., env)| env)
}

/// A transaction's page in a block explorer.
pub fn explorer_url(chain: &str, tx_hash: &str) -> Option<String> {
    let site = match chain {
        "ethereum" => "etherscan.io",
        "ethereum-sepolia" => "sepolia.etherscan.io",
        "base" => "basescan.org",
        "base-sepolia" => "sepolia.basescan.org",
        "arbitrum" => "arbiscan.io",
        "arbitrum-sepolia" => "sepolia.arbiscan.io",
        "polygon" => "polygonscan.com",
        "polygon-amoy" => "amoy.polygonscan.com",
        "optimism" => "optimistic.etherscan.io",
        "optimism-sepolia" => "sepolia-optimism.etherscan.io",
        "bsc" => "bscscan.com",
        "bsc-testnet" => "testnet.bscscan.com",
        "solana" => "solscan.io",
        "solana-devnet" => return Some(format!("https://solscan.io/tx/{tx_hash}?cluster=devnet")),
        "tron" => return Some(format!("https://tronscan.org/#/transaction/{tx_hash}")),
        "tron-nile" => return Some(format!("https://nile.tronscan.org/#/transaction/{tx_hash}")),
        _ => return None,
    };
    Some(format!("https://{site}/tx/{tx_hash}"))
}
