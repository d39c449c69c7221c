//! The calls that transactions make, the same whichever tracer reported them.

mod check;
mod uniform;

use alloy_primitives::{Address, B256, U256};

pub use check::{Call, Traced};

/// What a node says of one transaction.
#[derive(Debug, Default)]
pub struct Trace {
    pub transaction_hash: Option<B256>,
    pub block_hash: Option<B256>,
    /// A tree without pointers, so that no depth can overflow the stack: each call comes before those that it makes.
    pub frames: Vec<Frame>,
}

#[derive(Debug, Default)]
pub struct Frame {
    /// Zero for the transaction itself.
    pub depth: usize,
    pub kind: FrameKind,
    pub from: Address,
    pub to: Option<Address>,
    pub value: U256,
    pub gas: Option<u64>,
    pub gas_used: Option<u64>,
    pub input: Vec<u8>,
    pub output: Option<Vec<u8>>,
    pub error: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    #[default]
    Call,
    CallCode,
    DelegateCall,
    StaticCall,
    /// CREATE2 too, which not every tracer tells apart.
    Create,
    SelfDestruct,
    /// A chain's own.
    Other(String),
}

impl FrameKind {
    /// From any tracer's word for it.
    pub fn named(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "call" => Self::Call,
            "callcode" => Self::CallCode,
            "delegatecall" => Self::DelegateCall,
            "staticcall" => Self::StaticCall,
            "create" | "create2" => Self::Create,
            "selfdestruct" | "suicide" => Self::SelfDestruct,
            other => Self::Other(other.into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Call => "call",
            Self::CallCode => "callcode",
            Self::DelegateCall => "delegatecall",
            Self::StaticCall => "staticcall",
            Self::Create => "create",
            Self::SelfDestruct => "selfdestruct",
            Self::Other(name) => name,
        }
    }
}
