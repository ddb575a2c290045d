use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    Fault,
    ports::{BlockRef, Node},
};

/// A chain's nodes, of which one is in use. A copy shares their budgets, and makes its own choice.
pub struct Nodes {
    all: Arc<[Box<dyn Node>]>,
    current: AtomicUsize,
    pub wants_second_opinion: bool,
}

impl Clone for Nodes {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), current: self.current.load(Relaxed).into(), ..*self }
    }
}

impl Nodes {
    pub fn new(all: Vec<Box<dyn Node>>) -> Option<Self> {
        (!all.is_empty()).then(|| Self { all: all.into(), current: 0.into(), wants_second_opinion: false })
    }

    pub fn all(&self) -> &[Box<dyn Node>] {
        &self.all
    }

    pub fn current(&self) -> &dyn Node {
        &*self.all[self.current.load(Relaxed)]
    }

    /// Starting with the one after the current.
    pub fn others(&self) -> Vec<&dyn Node> {
        let current = self.current.load(Relaxed);
        (1..self.all.len()).map(|step| &*self.all[(current + step) % self.all.len()]).collect()
    }

    /// The first that is seen to serve the chain. A piece of work keeps to it, as answers of two nodes may not fit.
    pub async fn pick(&self) -> Result<&dyn Node, Fault> {
        let mut problems = Vec::new();
        for node in [self.current()].into_iter().chain(self.others()) {
            match node.check_network().await {
                Ok(()) => {
                    self.prefer(node);
                    return Ok(node);
                }
                Err(fault) => problems.push(fault.to_string()),
            }
        }
        Err(Fault::Retry(problems.join("; ")))
    }

    /// If a second opinion is wanted: a node other than `asked` that serves the chain, and has `block` as final.
    pub async fn witness(&self, asked: &dyn Node, block: i64) -> Result<Option<&dyn Node>, Fault> {
        if !self.wants_second_opinion {
            return Ok(None);
        }
        for node in self.all.iter().filter(|node| node.label() != asked.label()) {
            if node.check_network().await.is_ok()
                && matches!(node.header(BlockRef::Finalized).await, Ok(Some(it)) if it.number >= block)
            {
                return Ok(Some(&**node));
            }
        }
        Err(Fault::Retry(format!("no second opinion on block {block}, as no other node has it as final")))
    }

    pub fn prefer(&self, node: &dyn Node) {
        self.current.store(self.all.iter().position(|own| own.label() == node.label()).unwrap_or(0), Relaxed);
    }

    pub fn pass_over(&self) {
        self.current.store((self.current.load(Relaxed) + 1) % self.all.len(), Relaxed);
    }
}
