//! An instruction in the forms that wallets take.

use std::fmt::Write;

use qrcodegen::{QrCode, QrCodeEcc};
use schemars::JsonSchema;
use serde::Serialize;
use stablepipe_pipeline::chains::{Chain, NetworkId};
use stablepipe_schemas::{Address, Amount, Family, PaymentInstruction, json::Text};

#[derive(JsonSchema, Serialize)]
pub struct PaymentRequest {
    chain: String,
    family: Family,
    chain_id: Option<u64>,
    asset: String,
    contract: String,
    decimals: u32,
    address: String,
    amount_minor: Text<u128>,
    /// EIP-681, Solana Pay, or the plain address on TRON.
    uri: String,
    qr: Qr,
}

/// An SVG path in a square box, with no quiet zone.
#[derive(JsonSchema, Serialize)]
struct Qr {
    size: i32,
    path: String,
}

impl PaymentRequest {
    pub fn new(chain: &Chain, place: &PaymentInstruction, amount: Amount) -> Option<Self> {
        let decimals = chain.token_at(*place.contract)?.decimals;
        let ([contract, address], units) =
            ([*place.contract, place.address].map(checksummed), amount.base_units(decimals)?);
        let uri = match chain.family {
            Family::Evm => format!("ethereum:{contract}@{}/transfer?address={address}&uint256={units}", chain.id),
            Family::Tron => address.clone(),
            Family::Solana => format!("solana:{address}?amount={amount}&spl-token={contract}"),
        };
        Some(Self {
            chain: chain.name.to_string(),
            family: chain.family,
            chain_id: if let NetworkId::Number(id) = chain.id { Some(id) } else { None },
            asset: place.asset.to_string(),
            contract,
            decimals,
            address,
            amount_minor: Text(units),
            qr: Qr::of(&uri)?,
            uri,
        })
    }
}

fn checksummed(address: Address) -> String {
    match address {
        Address::Evm(bytes) => alloy::primitives::Address::from(bytes).to_checksum(None),
        _ => address.to_string(),
    }
}

impl Qr {
    fn of(text: &str) -> Option<Self> {
        let (code, mut path) = (QrCode::encode_text(text, QrCodeEcc::Medium).ok()?, String::new());
        for y in 0..code.size() {
            let dark: Vec<_> = (0..code.size()).filter(|x| code.get_module(*x, y)).collect();
            for run in dark.chunk_by(|left, right| left + 1 == *right) {
                write!(path, "M{} {y}h{length}v1h-{length}z", run[0], length = run.len()).ok()?;
            }
        }
        Some(Self { size: code.size(), path })
    }
}
