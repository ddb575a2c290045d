//! Answers "I paid, where is it?" from whatever the payer can quote.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{normalizer::movements, ports::Block};
use stablepipe_schemas::{
    Action, Address, Amount, ExceptionId, ExceptionKind, Family, Order, OrderId, Outcome, PaymentException, Tenant,
    Transfer, TransferStatus, json::OrderView,
};

use super::{
    Api, ApiError, State,
    auth::Merchant,
    chain_events::{ChainEvent, Heads},
    extract::{Query, check_length},
    reply::{Found, reply},
};

const MOST_TRANSFERS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Question {
    /// A transaction hash, an address, an order's id or a merchant_order_id.
    q: String,
}

#[derive(JsonSchema, Serialize)]
pub struct Explanation<'a> {
    #[schemars(extend("enum" = ["order", "transaction", "address", "unknown"]))]
    kind: &'static str,
    summary: String,
    order: Option<OrderView<'a>>,
    /// The newest first, a hundred at most.
    transfers: Vec<ExplainedTransfer>,
}

#[derive(JsonSchema, Serialize)]
struct ExplainedTransfer {
    #[serde(flatten)]
    event: ChainEvent,
    amount_decimal: Amount,
    exception_id: Option<ExceptionId>,
    explanation: String,
}

pub async fn explain(
    api: State,
    Merchant(tenant): Merchant,
    Query(Question { q }): Query<Question>,
) -> Found<Explanation<'static>> {
    check_length("q", Some(&q), 512)?;
    let mut order: Option<Order> = api.look_up(&tenant, Action::GetOrder(q.trim().into())).await?;
    if order.is_none() {
        order = api.look_up(&tenant, Action::GetOrder(OrderId::for_merchant(&tenant, &q).to_string())).await?;
    }
    // EVM's and TRON's hashes differ only by the 0x, which people leave out or add.
    let hashes: Vec<_> = Family::ALL.iter().filter_map(|family| family.parse_tx_hash(&q).ok()).collect();
    let (kind, keys) = match (&order, q.trim().parse::<Address>()) {
        (Some(order), _) => ("order", vec![order.id.to_string()]),
        _ if !hashes.is_empty() => ("transaction", hashes),
        (_, Ok(address)) => ("address", vec![address.to_string()]),
        _ => {
            let summary = "No order has this id or merchant_order_id, and it is no transaction hash or address.".into();
            return reply(Explanation { kind: "unknown", summary, order: None, transfers: Vec::new() });
        }
    };
    let shelf = api.whole_shelf::<Transfer>(&tenant, api.counters(&tenant).await?.transfers).await?;
    let mut page = shelf.page(Outcome::ALL, Some(&keys[0]), 0, MOST_TRANSFERS).await?;
    if let ([], Some(other)) = (&page.items[..], keys.get(1)) {
        page = shelf.page(Outcome::ALL, Some(other), 0, MOST_TRANSFERS).await?;
    }
    let heads = Heads::of(&api, &tenant, &page.items).await?;
    let explained = page.items.iter().map(|listed| explain_transfer(&api, &tenant, listed, &heads));
    let transfers = futures_util::future::try_join_all(explained.collect::<Vec<_>>()).await?;

    let seen = match &transfers[..] {
        [] if kind == "transaction" => ask_nodes(&api, &tenant, &q).await,
        [] if kind == "address" => {
            "No transfer of a watched token to this address is on record. Is it imported?".into()
        }
        [] => "No transfer is tied to it. If the payer has a transaction hash, explain that.".into(),
        [only] => only.explanation.clone(),
        _ => format!("{} transfers are on record.", page.total),
    };
    let summary = order
        .as_ref()
        .map_or(String::new(), |order| format!("Order {} for {} is {}. ", order.id, order.amount, order.status))
        + &seen;
    reply(Explanation { kind, summary, order: order.as_ref().map(OrderView::with_timeline), transfers })
}

async fn explain_transfer(
    api: &Api,
    tenant: &Tenant,
    listed: &Transfer,
    heads: &Heads,
) -> Result<ExplainedTransfer, ApiError> {
    let transfer: Transfer = api.ask(tenant, Action::GetTransfer(listed.id.to_string())).await?;
    let order = transfer.payment_order_id.map_or("its order".into(), |id| format!("order {id}"));
    let exception: Option<PaymentException> = match transfer.outcome {
        Outcome::Exception => {
            Some(api.ask(tenant, Action::GetException(ExceptionId::for_transfer(transfer.id).to_string())).await?)
        }
        _ => None,
    };
    let meaning = match (transfer.outcome, &exception) {
        (_, Some(PaymentException { id, kind, resolution, .. })) => {
            let state = resolution
                .as_ref()
                .map_or("waits for a decision".into(), |it| format!("was resolved as {} by {}", it.kind, it.by));
            format!("It did not pay by itself: {} ({kind}). Exception {id} {state}.", mistake(*kind, &order))
        }
        (Outcome::Payment, _) => format!("It matches {order} exactly."),
        (Outcome::Dust, _) => format!("It is dust: under {}, and no order's amount.", Amount::CENT),
        (Outcome::Internal, _) => "It is an internal move from another of your addresses.".into(),
        _ => "It is an outflow from one of your addresses.".into(),
    };
    let certainty = match transfer.status {
        TransferStatus::Reverted => {
            "It was reverted: its block was replaced, so it counts for nothing unless it is mined again."
        }
        TransferStatus::Detected | TransferStatus::Confirmed => "Its block is not final yet.",
        TransferStatus::Finalized => "Its block is final.",
    };
    let Transfer { amount, asset, chain, address, block_number, .. } = &transfer;
    let explanation =
        format!("{amount} {asset} went to {address} on {chain} in block {block_number}. {meaning} {certainty}");
    Ok(ExplainedTransfer {
        amount_decimal: transfer.amount,
        event: heads.view(&transfer),
        exception_id: exception.map(|exception| exception.id),
        explanation,
    })
}

fn mistake(kind: ExceptionKind, order: &str) -> String {
    match kind {
        ExceptionKind::Unmatched => "no one order could be meant".into(),
        ExceptionKind::Duplicate => format!("{order} was already paid"),
        ExceptionKind::Late => format!("it came after {order} had ended"),
        ExceptionKind::WrongChain => format!("{order} asked for another chain"),
        ExceptionKind::WrongAsset => format!("{order} asked for another token"),
        ExceptionKind::Underpaid => format!("it is less than {order} asked for"),
        ExceptionKind::Overpaid => format!("it is more than {order} asked for"),
    }
}

/// Says why nothing of a transaction is on record. It tells only what is public on the chain.
async fn ask_nodes(api: &Api, tenant: &Tenant, hash: &str) -> String {
    let mut unasked = Vec::new();
    for chain in api.chains.iter().filter(|chain| chain.env == tenant.env) {
        let Ok(hash) = chain.family.parse_tx_hash(hash) else { continue };
        let mined = match api.node(chain).await {
            Ok(node) => node.transaction(&hash).await.map_err(api.blame(chain)).ok(),
            Err(_) => None,
        };
        let Some(mined) = mined else {
            unasked.push(chain.name.as_str());
            continue;
        };
        let Some(mined) = mined else { continue };
        let Block { header, contents } = &mined.block;
        let (place, number) = (format!("It is in block {} on {}", header.number, chain.name), header.number);
        let moves = movements(chain, header, contents, |_| true);
        let moves: Vec<_> = moves.iter().take(5).map(|it| format!("{} {} to {}", it.amount, it.asset, it.to)).collect();
        let head = api.progress(tenant, chain).await.ok().flatten().and_then(|progress| progress.head);
        return if !mined.has_succeeded {
            format!("{place}, but it failed, so nothing moved.")
        } else if moves.is_empty() {
            format!("{place}, but it moved no watched token: it is another token, or no transfer at all.")
        } else if head < Some(number) {
            format!("{place}, which has not been read yet. It sent {}.", moves.join(", "))
        } else {
            format!(
                "{place}, and sent {}. The recipient was not a managed address of yours then; if it is now, rescan that block.",
                moves.join(", ")
            )
        };
    }
    match &unasked[..] {
        [] => {
            "No node knows this transaction: it is still pending, was dropped, or is on a chain that is not configured."
                .into()
        }
        _ => format!("Nothing of it is on record, and the nodes of {} could not be asked.", unasked.join(", ")),
    }
}
