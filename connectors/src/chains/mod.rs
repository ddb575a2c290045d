//! The calls of each chain family.

mod doubts;
mod evm;
mod solana;
mod subscription;
mod transport;
mod tron;

use std::time::Duration;

use stablepipe_pipeline::{
    Fault,
    chains::{Chain, NetworkId},
    ports::Node,
    runtime::Nodes,
};
use stablepipe_schemas::Family;
use url::Url;

use self::{evm::EvmNode, solana::SolanaNode, transport::Transport, tron::TronNode};

/// An entry of a chain's `rpc`.
#[derive(Clone)]
pub struct NodeConfig {
    pub url: Url,
    /// TRON's final blocks are served on a port of their own.
    pub solidity_url: Option<Url>,
    pub api_key: Option<String>,
    pub ws: Option<Url>,
    pub requests_per_second: Option<f64>,
    pub timeout: Duration,
}

/// `None` if the chain has no node. Nothing is called yet.
pub fn connect(chain: &Chain, configs: &[NodeConfig]) -> Result<Option<Nodes>, Fault> {
    let node = |(index, config): (usize, &NodeConfig)| {
        let (chain, transport) =
            (chain.clone(), Transport::new(format!("chains.{}.rpc[{index}]", chain.name), config)?);
        Ok(match chain.family {
            Family::Evm => Box::new(EvmNode::new(chain, transport)) as Box<dyn Node>,
            Family::Tron => Box::new(TronNode::new(chain, transport)),
            Family::Solana => Box::new(SolanaNode::new(chain, transport)),
        })
    };
    Ok(Nodes::new(configs.iter().enumerate().map(node).collect::<Result<_, Fault>>()?))
}

fn check_id(chain: &Chain, served: NetworkId, transport: &Transport) -> Result<(), Fault> {
    let Chain { name, id, .. } = chain;
    let wrong = || transport.fault(format_args!("serves chain id {served}, but {name} is {id}; use a node of {name}"));
    id.is_served_by(&served).then_some(()).ok_or_else(wrong)
}
