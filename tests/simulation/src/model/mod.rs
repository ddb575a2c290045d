//! The eight promises, judged from the chains' truth and what merchants were told. It shares no logic with the stages.

mod money;
mod orders;
mod webhooks;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use stablepipe_pipeline::runtime::{Directory, Job, Shelf, maintenance::Auditor};
use stablepipe_schemas::{
    Event, Order, OrderId, PaymentException, Reply, Row, Status, Timestamp, Topic, Transfer, TransferId,
};
use tokio::runtime::Handle;

use crate::{disk::Drive, merchant::Diary, process::Life, world::World};

/// What the topics say.
struct Outputs {
    /// Each with the time at which it was written.
    events: Vec<(Timestamp, Event<'static>)>,
    orders: BTreeMap<OrderId, Order>,
    transfers: BTreeMap<TransferId, Transfer>,
    exceptions: BTreeMap<TransferId, PaymentException>,
}

fn rows<R: Row, K: Ord>(world: &World, key: impl Fn(&R) -> K) -> BTreeMap<K, R> {
    world.servers.cluster.records::<R>(R::TOPIC).into_iter().map(|(_, row)| (key(&row), row)).collect()
}

/// It fails until all is settled.
pub async fn check(world: &World) -> anyhow::Result<()> {
    let outputs = Outputs {
        events: world
            .servers
            .cluster
            .records(Topic::Events)
            .into_iter()
            .map(|(message, event)| (message.at, event))
            .collect(),
        orders: rows(world, |order: &Order| order.id),
        transfers: rows(world, |transfer: &Transfer| transfer.id),
        exceptions: rows(world, |exception: &PaymentException| exception.transfer.id),
    };
    {
        let diary = &world.diary.borrow();
        orders::check(world, diary, &outputs)?;
        money::check(world, diary, &outputs)?;
        webhooks::check(world, diary, &outputs)?;
        check_replies(world, diary)?;
    }
    check_through_the_product(world, &outputs).await?;
    for (at, event) in &outputs.events {
        world.fate.trace(format_args!("{at} {} {:?}", event.kind, event.payment_order_id));
        world.fate.count(event.kind.as_str());
    }
    Ok(())
}

fn check_replies(world: &World, diary: &Diary) -> anyhow::Result<()> {
    let mut replies = BTreeMap::<String, usize>::new();
    for (_, reply) in world.servers.cluster.records::<Reply>(Topic::Replies) {
        *replies.entry(reply.request_id).or_default() += 1;
    }
    ensure!(replies == diary.commands, "promise 3: a command was answered twice, or never");
    Ok(())
}

/// Lists must come to show the orders as they are, and the audit must raise no false alarm.
async fn check_through_the_product(world: &World, outputs: &Outputs) -> anyhow::Result<()> {
    let process = world.servers.connect(Life::new(&world.fate, "audit", 0), Drive::default());
    let mut listed = BTreeMap::new();
    for tenant in outputs.orders.values().map(Order::tenant).collect::<std::collections::BTreeSet<_>>() {
        let shelf = Shelf::<Order>::open(&*process.store, &tenant).await?;
        for status in Status::ALL {
            let page = shelf.page(&[*status], None, 0, usize::MAX).await?;
            ensure!(page.total == page.items.len(), "promise 8: a list's total is wrong");
            listed.extend(page.items.into_iter().map(|order| (order.id, order)));
        }
    }
    ensure!(listed == outputs.orders, "promise 8: the lists differ from payment.orders");
    let (directory, job) = (Directory::open(process.ports.log.clone())?, Job::new("audit", Handle::current()));
    let auditor = Auditor {
        log: &*process.ports.log,
        store: process.store,
        directory: &directory,
        chains: &world.chains(),
        job: &job,
    };
    let report = auditor.run().await.context("auditing")?;
    ensure!(report.is_sound && report.outside_stream == 0 && report.waiting == 0, "the audit says {report:?}");
    Ok(())
}
