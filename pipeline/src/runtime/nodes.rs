use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Fault, ports::Node};

/// A chain's nodes, of which one is in use. A copy shares their budgets, and makes its own choice.
pub struct Nodes {
    all: Arc<[Box<dyn Node>]>,
    current: AtomicUsize,
}

impl Clone for Nodes {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), current: self.current.load(Relaxed).into() }
    }
}

impl Nodes {
    pub fn new(all: Vec<Box<dyn Node>>) -> Option<Self> {
        (!all.is_empty()).then(|| Self { all: all.into(), current: 0.into() })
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

    pub fn prefer(&self, node: &dyn Node) {
        self.current.store(self.all.iter().position(|own| own.label() == node.label()).unwrap_or(0), Relaxed);
    }

    pub fn pass_over(&self) {
        self.current.store((self.current.load(Relaxed) + 1) % self.all.len(), Relaxed);
    }
}
