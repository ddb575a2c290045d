//! Asks the engine through the log, as any Kafka client could, and waits for the committed answer.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use stablepipe_schemas::{
    Action, Answer, CancelOrder, Command, CreateOrder, Order, Record, Refusal, Reply, Request, Tenant, Topic,
};
use tokio::sync::{mpsc, oneshot};

use super::{Supervisor, supervisor::TICK};
use crate::{
    Batch, Fault,
    ports::{End, Log, Partition},
};

/// Longer than a takeover after a crash, and shorter than the SDK's own timeout.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const QUEUED_REQUESTS: usize = 4096;

type Waiting = Arc<Mutex<HashMap<Vec<u8>, oneshot::Sender<Result<Vec<u8>, Fault>>>>>;

pub struct Client {
    shards: i32,
    queue: mpsc::Sender<Envelope>,
    /// By request id.
    waiting: Waiting,
}

struct Envelope {
    request_id: String,
    partition: Partition,
    key: String,
    value: Vec<u8>,
}

impl Client {
    pub fn start(supervisor: &mut Supervisor, log: Arc<dyn Log>) -> Result<Self, Fault> {
        let (queue, queued) = mpsc::channel(QUEUED_REQUESTS);
        let client = Self { shards: log.shards(), queue, waiting: Waiting::default() };
        client.start_listening(supervisor, log.clone())?;
        client.start_sending(supervisor, log, queued);
        Ok(client)
    }

    fn start_listening(&self, supervisor: &mut Supervisor, log: Arc<dyn Log>) -> Result<(), Fault> {
        let partitions: Vec<_> = (0..self.shards)
            .flat_map(|shard| [Topic::Replies, Topic::EngineAnswers].map(|topic| Partition::new(topic, shard)))
            .collect();
        let inputs = partitions.len();
        let from_now = move || {
            let end = |partition: &Partition| Ok((partition.clone(), log.end(partition, End::Stable)?));
            log.reader(&partitions.iter().map(end).collect::<Result<Vec<_>, Fault>>()?)
        };
        // The first reader is in place before any request is sent.
        let (mut first, waiting) = (Some(from_now()?), self.waiting.clone());
        supervisor.spawn("api.answers", move |job| {
            let mut reader = first.take().map_or_else(&from_now, Ok)?;
            job.report(Ok(()));
            while !job.is_stopping() {
                for input in 0..inputs {
                    // Answers that were lost have no caller left, so no fault here is worth halting for.
                    while let Some(message) = reader.next(input).map_err(Fault::retry("reading answers"))? {
                        answer(&waiting, &message.key, Ok(message.value));
                    }
                }
                reader.wait(TICK)?;
            }
            Ok(())
        });
        Ok(())
    }

    /// Requests that arrive during one append share the next.
    fn start_sending(&self, supervisor: &mut Supervisor, log: Arc<dyn Log>, mut queued: mpsc::Receiver<Envelope>) {
        let waiting = self.waiting.clone();
        supervisor.spawn("api.requests", move |job| {
            let (mut envelopes, mut batch) = (Vec::new(), Batch::default());
            while let Some(1..) = job.block_on(queued.recv_many(&mut envelopes, QUEUED_REQUESTS)) {
                // A caller that has given up would not expect its request to take effect later.
                envelopes.retain(|envelope: &Envelope| waiting.lock().contains_key(envelope.request_id.as_bytes()));
                for Envelope { partition, key, value, .. } in &envelopes {
                    batch.forward(partition.clone(), key.as_bytes(), value);
                }
                if let Err(fault) = log.append(&batch.take()) {
                    envelopes.iter().for_each(|it| answer(&waiting, it.request_id.as_bytes(), Err(fault.clone())));
                }
                envelopes.clear();
            }
            Ok(())
        });
    }

    pub async fn create(&self, tenant: &Tenant, create: CreateOrder) -> Result<Result<Order, Refusal>, Fault> {
        self.command(tenant, Some(create), None).await
    }

    pub async fn cancel(&self, tenant: &Tenant, id: String) -> Result<Result<Order, Refusal>, Fault> {
        self.command(tenant, None, Some(CancelOrder { id })).await
    }

    async fn command(
        &self,
        tenant: &Tenant,
        create: Option<CreateOrder>,
        cancel: Option<CancelOrder>,
    ) -> Result<Result<Order, Refusal>, Fault> {
        let command = |request_id| Command {
            request_id,
            org: tenant.org.clone(),
            env: tenant.env.as_str().into(),
            create,
            cancel,
        };
        match self.ask(Partition::new(Topic::Commands, tenant.shard(self.shards)), tenant, command).await? {
            Reply { order: Some(order), .. } => Ok(Ok(order)),
            Reply { refusal, .. } => refusal.map(Err).ok_or_else(|| Fault::Halt("a reply is empty".into())),
        }
    }

    /// `T` is what the engine answers to this action.
    pub async fn request<T: DeserializeOwned>(
        &self,
        tenant: &Tenant,
        action: Action,
    ) -> Result<Result<T, Refusal>, Fault> {
        let claims = matches!(action, Action::ImportAddresses(_) | Action::DeriveAddresses { .. });
        let topic = if claims { Topic::ControlRequests } else { Topic::EngineRequests };
        let answer = self.request_at(Partition::new(topic, tenant.shard(self.shards)), tenant, action).await?;
        answer.open().map_err(|error| Fault::Halt(format!("the engine's answer does not fit the request: {error}")))
    }

    /// Returns when every shard has answered.
    pub async fn ping(&self) -> Result<(), Fault> {
        let nobody = Tenant::nobody();
        let ping = |shard| self.request_at(Partition::new(Topic::EngineRequests, shard), &nobody, Action::GetCounters);
        futures_util::future::try_join_all((0..self.shards).map(ping)).await.map(drop)
    }

    async fn request_at(&self, partition: Partition, tenant: &Tenant, action: Action) -> Result<Answer, Fault> {
        self.ask(partition, tenant, |request_id| Request {
            request_id,
            org: tenant.org.clone(),
            env: tenant.env,
            action,
        })
        .await
    }

    async fn ask<Q: Record, A: Record>(
        &self,
        partition: Partition,
        tenant: &Tenant,
        question: impl FnOnce(String) -> Q,
    ) -> Result<A, Fault> {
        let request_id = const_hex::encode(rand::random::<[u8; 12]>());
        let (sender, receiver) = oneshot::channel();
        self.waiting.lock().insert(request_id.clone().into_bytes(), sender);
        let _forget = Forget { waiting: &self.waiting, request_id: request_id.clone() };
        let value = question(request_id.clone()).encode();
        let exchange = async {
            self.queue.send(Envelope { request_id, partition, key: tenant.to_string(), value }).await.ok()?;
            receiver.await.ok()
        };
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.ok().flatten();
        Ok(A::decode(&answer.ok_or_else(|| Fault::Retry("the engine did not answer in time".into()))??)?)
    }
}

fn answer(waiting: &Waiting, request_id: &[u8], answer: Result<Vec<u8>, Fault>) {
    if let Some(caller) = waiting.lock().remove(request_id) {
        caller.send(answer).ok();
    }
}

/// Clears the entry of a caller that timed out or hung up.
struct Forget<'a> {
    waiting: &'a Waiting,
    request_id: String,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.waiting.lock().remove(self.request_id.as_bytes());
    }
}
