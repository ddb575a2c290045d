//! The books of a period: every final transfer with what became of it, and totals.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

use aide::{OperationOutput, generate::GenContext, openapi};
use alloy::primitives::U256;
use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::runtime::{Listed, Shelf};
use stablepipe_schemas::{json::Text, *};

use super::{
    Api, ApiError, State,
    auth::Merchant,
    exceptions::ExceptionFilter,
    extract::{Query, parse_time},
    reply::documented_as,
    wait_for_projector,
};

const ROWS_PER_READ: usize = 4096;
/// The answer is built in memory, so that a failure cannot leave a file that looks whole.
const MOST_TRANSFERS: usize = 2_000_000;

#[derive(Deserialize, JsonSchema)]
pub struct Period {
    /// The first block time, in RFC 3339.
    from: Option<String>,
    /// The first block time that is left out.
    to: Option<String>,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Format {
    #[default]
    Csv,
    Jsonl,
}

const CONTENT_TYPES: [&str; 2] = ["text/csv", "application/x-ndjson"];

#[derive(Default, Serialize)]
struct Line<'a> {
    record: &'static str,
    block_time: Option<Text<Timestamp>>,
    chain: &'a str,
    asset: &'a str,
    outcome: &'static str,
    amount: Amount,
    amount_minor: String,
    address: Option<Address>,
    from_address: Option<Address>,
    tx_hash: Option<&'a str>,
    log_index: Option<i64>,
    block_number: Option<i64>,
    transfer_id: Option<TransferId>,
    payment_order_id: Option<OrderId>,
    merchant_order_id: Option<String>,
    exception_kind: Option<ExceptionKind>,
    resolution: Option<ResolutionKind>,
    count: Option<usize>,
}

pub struct Export(Format, Vec<u8>);

pub async fn export(
    api: State,
    Merchant(tenant): Merchant,
    Query(Period { from, to, format }): Query<Period>,
) -> Result<Export, ApiError> {
    let time =
        |field, text: Option<String>, open_end| text.map_or(Ok(Timestamp(open_end)), |text| parse_time(field, &text));
    let period = time("from", from, i64::MIN)?..time("to", to, i64::MAX)?;
    let mut transfers = final_transfers(&api, &tenant, None, |transfer| period.contains(&transfer.block_time)).await?;
    transfers.sort_by_key(|transfer| (transfer.block_time, transfer.block_number, transfer.log_index, transfer.number));

    let counters = api.counters(&tenant).await?;
    let mut merchant_ids: HashMap<_, _> =
        transfers.iter().filter_map(|transfer| Some((transfer.payment_order_id?, Name::default()))).collect();
    let orders = api.whole_shelf::<Order>(&tenant, counters.orders).await?;
    scan(&orders, Status::ALL, None, |order| {
        merchant_ids.entry(order.id).and_modify(|id| *id = order.merchant_order_id);
    })
    .await?;
    let (shelf, mut exceptions) =
        (api.whole_shelf::<PaymentException>(&tenant, counters.exceptions).await?, HashMap::new());
    scan(&shelf, &ExceptionFilter::default().pairs(), None, |it| {
        _ = exceptions.insert(it.transfer.id, (it.kind, it.resolution.map(|it| it.kind)))
    })
    .await?;

    let (mut writer, mut totals) = (Writer::new(format), BTreeMap::<_, (Amount, U256, usize)>::new());
    for transfer in &transfers {
        let Transfer { chain, asset, outcome, amount, .. } = transfer;
        let total = totals.entry((chain, asset, *outcome)).or_default();
        *total = (total.0.saturating_add(*amount), total.1.saturating_add(base_units(transfer)), total.2 + 1);
        let exception = exceptions.get(&transfer.id).filter(|_| *outcome == Outcome::Exception);
        writer.write(Line {
            record: "transfer",
            block_time: Some(Text(transfer.block_time)),
            chain,
            asset,
            outcome: outcome.as_str(),
            amount: *amount,
            amount_minor: transfer.amount_minor.to_string(),
            address: Some(transfer.address),
            from_address: Some(transfer.from_address),
            tx_hash: Some(&transfer.tx_hash),
            log_index: Some(transfer.log_index),
            block_number: Some(transfer.block_number),
            transfer_id: Some(transfer.id),
            payment_order_id: transfer.payment_order_id,
            merchant_order_id: transfer.payment_order_id.map(|id| merchant_ids[&id].to_string()),
            exception_kind: exception.map(|(kind, _)| *kind),
            resolution: exception.and_then(|(_, resolution)| *resolution),
            count: None,
        });
    }
    for ((chain, asset, outcome), (amount, units, count)) in totals {
        let (outcome, amount_minor) = (outcome.as_str(), units.to_string());
        writer.write(Line {
            record: "total",
            chain,
            asset,
            outcome,
            amount,
            amount_minor,
            count: Some(count),
            ..Line::default()
        });
    }
    Ok(Export(format, writer.finish()))
}

pub fn base_units(transfer: &Transfer) -> U256 {
    transfer.amount_minor.parse().expect("the engine wrote it from a 256-bit number")
}

/// All that the engine holds as final, of the transfers that have `key`. It waits for the projector.
pub async fn final_transfers(
    api: &Api,
    tenant: &Tenant,
    key: Option<&str>,
    is_wanted: impl Fn(&Transfer) -> bool,
) -> Result<Vec<Transfer>, ApiError> {
    let mut marks = HashMap::new();
    for chain in api.chains.iter().filter(|chain| chain.env == tenant.env) {
        marks.extend(
            api.progress(tenant, chain).await?.and_then(|progress| Some((progress.chain, progress.finalized?.number))),
        );
    }
    let (count, started) = (api.counters(tenant).await?.transfers, Instant::now());
    loop {
        let (shelf, mut found, mut is_behind) = (api.whole_shelf::<Transfer>(tenant, count).await?, Vec::new(), false);
        scan(&shelf, Outcome::ALL, key, |transfer| {
            is_behind |=
                transfer.is_open() && marks.get(&*transfer.chain).is_some_and(|mark| transfer.block_number <= *mark);
            if transfer.status == TransferStatus::Finalized && found.len() <= MOST_TRANSFERS && is_wanted(&transfer) {
                found.push(transfer);
            }
        })
        .await?;
        if found.len() > MOST_TRANSFERS {
            return Err(ApiError::invalid(
                "from",
                format_args!("there are more than {MOST_TRANSFERS} transfers; ask for a shorter period"),
            ));
        }
        if !is_behind {
            return Ok(found);
        }
        wait_for_projector(started).await?;
    }
}

async fn scan<L: Listed>(
    shelf: &Shelf<'_, L>,
    filters: &[L::Filter],
    key: Option<&str>,
    mut visit: impl FnMut(L),
) -> Result<(), ApiError> {
    for numbers in shelf.select(filters, key).await?.chunks(ROWS_PER_READ) {
        shelf.read(numbers).await?.into_iter().for_each(&mut visit);
    }
    Ok(())
}

enum Writer {
    Csv(Box<csv::Writer<Vec<u8>>>),
    Jsonl(Vec<u8>),
}

impl Writer {
    fn new(format: Format) -> Self {
        match format {
            Format::Csv => Self::Csv(Box::new(csv::Writer::from_writer(Vec::new()))),
            Format::Jsonl => Self::Jsonl(Vec::new()),
        }
    }

    fn write(&mut self, mut line: Line) {
        match self {
            Self::Csv(csv) => {
                // A spreadsheet would run it as a formula.
                if let Some(text) = line
                    .merchant_order_id
                    .as_mut()
                    .filter(|text| text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']))
                {
                    text.insert(0, '\'');
                }
                csv.serialize(line).expect("a line is flat");
            }
            Self::Jsonl(bytes) => {
                serde_json::to_writer(&mut *bytes, &line).expect("a line is flat");
                bytes.push(b'\n');
            }
        }
    }

    fn finish(self) -> Vec<u8> {
        match self {
            Self::Jsonl(bytes) => bytes,
            Self::Csv(csv) => match csv.into_inner().expect("memory takes every write") {
                bytes if !bytes.is_empty() => bytes,
                // The header comes with the first line, and an empty period should have one too.
                _ => {
                    let mut writer = Self::new(Format::Csv);
                    writer.write(Line::default());
                    writer.finish().split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default().to_vec()
                }
            },
        }
    }
}

impl IntoResponse for Export {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, format!("{}; charset=utf-8", CONTENT_TYPES[self.0 as usize]))], self.1).into_response()
    }
}

impl OperationOutput for Export {
    type Inner = String;

    fn inferred_responses(_: &mut GenContext, _: &mut openapi::Operation) -> Vec<(Option<u16>, openapi::Response)> {
        documented_as("A line per transfer, then the totals.", &CONTENT_TYPES)
    }
}
