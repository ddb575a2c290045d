//! Follows the engine's topics for the addresses to watch on one chain, and for when their orders end.

use std::collections::BTreeMap;

use foldhash::HashMap;
use stablepipe_schemas::{Address, Instruction, ManagedAddress, Name, OrderId, Record, Timestamp, Topic};

use crate::{
    Fault,
    ports::{End, Log, Partition, Reader},
    runtime::{Job, supervisor::TICK},
};

pub struct Roster<'a> {
    chain: &'a Name,
    log: &'a dyn Log,
    job: &'a Job,
    partitions: Vec<Partition>,
    reader: Box<dyn Reader>,
    deadlines: BTreeMap<Deadline, Address>,
    /// By the key of the instruction's record, which is all that its tombstone has.
    open: HashMap<Vec<u8>, Deadline>,
}

/// The end of a window, its order and the token.
type Deadline = (Timestamp, OrderId, Address);

impl<'a> Roster<'a> {
    pub fn new(chain: &'a Name, log: &'a dyn Log, job: &'a Job) -> Result<Self, Fault> {
        let of_shard = |shard| [Topic::Addresses, Topic::Instructions].map(|topic| Partition::new(topic, shard));
        let partitions: Vec<_> = (0..log.shards()).flat_map(of_shard).collect();
        let start = |partition: &Partition| Ok((partition.clone(), log.offsets(partition, End::Stable)?.start));
        let reader = log.reader(&partitions.iter().map(start).collect::<Result<Vec<_>, Fault>>()?)?;
        Ok(Self { chain, log, job, partitions, reader, deadlines: BTreeMap::new(), open: HashMap::default() })
    }

    /// Reads all that is committed, and returns the chain's addresses in it.
    pub fn catch_up(&mut self) -> Result<Vec<ManagedAddress>, Fault> {
        let mut addresses = Vec::new();
        for (input, partition) in self.partitions.iter().enumerate() {
            let end = self.log.end(partition, End::Stable)?;
            while self.reader.position(input)? < end {
                let Some(message) = self.reader.next(input)? else {
                    self.job.check_running()?;
                    self.reader.wait(TICK / 10)?;
                    continue;
                };
                if partition.topic == Topic::Addresses {
                    addresses.extend(Some(ManagedAddress::decode(&message.value)?).filter(|it| it.chain == self.chain));
                } else if message.key.split(|byte| *byte == b'/').nth(2) == Some(self.chain.as_bytes()) {
                    self.open.remove(&message.key).and_then(|closed| self.deadlines.remove(&closed));
                    if !message.value.is_empty() {
                        let it = Instruction::decode(&message.value)?;
                        let deadline = (it.valid_until, it.payment_order_id, it.contract);
                        self.deadlines.insert(deadline, it.address);
                        self.open.insert(message.key, deadline);
                    }
                }
            }
        }
        Ok(addresses)
    }

    /// The addresses of the open orders whose windows have ended by `time`, each once.
    pub fn take_ending(&mut self, time: Timestamp) -> impl Iterator<Item = Address> {
        std::iter::from_fn(move || {
            self.deadlines.first_entry().filter(|first| first.key().0 < time).map(|first| first.remove())
        })
    }
}
