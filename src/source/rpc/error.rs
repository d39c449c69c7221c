use std::time::Duration;

use super::fault::{Fault, FaultKind};
use crate::chain::{Check, Failure};

/// Why a block that was asked for cannot be stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{method} failed: {fault}")]
    Call { method: &'static str, fault: Fault },
    #[error(transparent)]
    Verification(#[from] Failure),
}

impl Rejection {
    /// The node lacks the data, as a pruned or lagging one does, as opposed to having it wrong.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Call { fault, .. } => fault.kind == FaultKind::Missing,
            Self::Verification(failure) => failure.check == Check::Completeness,
        }
    }

    /// The node answered with an error that says nothing about the block.
    pub(super) fn is_error(&self) -> bool {
        matches!(self, Self::Call { fault, .. } if fault.kind == FaultKind::Refused)
    }

    /// The same node would say the same again.
    pub(super) fn is_lasting(&self) -> bool {
        matches!(self, Self::Verification(failure) if failure.check == Check::KnownFormat)
    }

    fn advice(&self) -> &'static str {
        match self {
            _ if self.is_absence() => "The node may be pruned or lagging; add one that has the block to RPC_URL.",
            _ if self.is_lasting() => {
                "The chain may have forked: upgrade blockhaul, or set VERIFY=lenient to store what is unknown in \
                 `extra` and keep the checks that still hold."
            }
            Self::Verification(Failure {
                check: Check::Number | Check::ReceiptIdentity | Check::LogFilter | Check::Traces,
                ..
            })
            | Self::Call { .. } => "Check the node, or add another to RPC_URL.",
            Self::Verification(_) => {
                "Add another node to RPC_URL; or, if this chain does not follow Ethereum's rules, set VERIFY=structure."
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(
        "cannot use the node at {endpoint}: {fault}. Check RPC_URL or the chain's own, and that the node is running."
    )]
    Unusable { endpoint: String, fault: Fault },
    #[error("{endpoint}: {fault}. Fix the key or the plan, or add another node to RPC_URL.")]
    Shut { endpoint: String, fault: Fault },
    #[error("{call} has failed for {patience:.0?}, last at {endpoint}: {fault}. Run again once the node is back.")]
    Outage { call: String, endpoint: String, fault: Fault, patience: Duration },
    #[error("{call} failed at {endpoint}: {fault}")]
    Call { call: String, endpoint: String, fault: Fault },
    #[error("the nodes are on different chains: {0} has chain id {1}, but {2} has {3}")]
    ChainsDiffer(String, u64, String, u64),
    #[error("block {number} from {endpoint}: {rejection}. It was not stored. {}", rejection.advice())]
    Block { number: u64, endpoint: String, rejection: Rejection },
    /// The caller asks again for fewer blocks.
    #[error("the blocks asked for are too large to fetch together")]
    Heavy,
}

impl RpcError {
    /// The node gives no answer, or only errors, as opposed to wrong data.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Outage { .. } | Self::Call { .. } => true,
            Self::Block { rejection, .. } => rejection.is_error(),
            _ => false,
        }
    }
}
