//! Blocks from their RLP. Senders, and what else follows from the hashed fields, are left to the verifier.
//!
//! Hashes are taken of the bytes as stored, and the verifier takes them again of what was decoded. Anything that is
//! passed over here therefore fails there.

use alloy_primitives::{Address, B256, U256, keccak256};
use alloy_rlp::{Decodable, EMPTY_LIST_CODE, Error as RlpError};

use super::{
    Flaw,
    entry::{self, Inflater, Parts},
};
use crate::chain::{
    Access, Authorization, Block, Head, Header, Log, Receipt, Signature, Transaction, TransactionType, Withdrawal,
    consensus,
};

/// A tiny transaction takes fifty times its size once decoded, and a signature's time to recover.
const MOST_TRANSACTIONS: usize = 1 << 16;

type Result<T> = std::result::Result<T, Flaw>;

#[derive(Default)]
pub(super) struct Decoder<'a> {
    inflater: Inflater<'a>,
}

impl<'a> Decoder<'a> {
    pub(super) fn head(&mut self, parts: &Parts<'a>) -> Result<Head> {
        let rlp = self.inflate(parts, entry::HEADER, "header")?;
        let (header, _unknown) = header(rlp)?;
        Ok(Head { number: header.number, hash: keccak256(rlp), parent_hash: header.parent_hash })
    }

    pub(super) fn block(&mut self, parts: &Parts<'a>) -> Result<Block> {
        let rlp = self.inflate(parts, entry::HEADER, "header")?;
        let ((header, unknown), header_size) = (header(rlp)?, rlp.len());
        if !unknown.is_empty() {
            return Err(Flaw::Unsupported("an unknown header field".into()));
        }
        let mut block = Block { hash: keccak256(rlp), header, ..Block::default() };

        let body = Items(self.inflate(parts, entry::BODY, "body")?).list()?;
        let whole = alloy_rlp::Header { list: true, payload_length: header_size + body.0.len() };
        block.size = Some(whole.length_with_payload() as u64);
        add_body(&mut block, body)?;

        let (stored, is_slim) = match parts.get(entry::SLIM_RECEIPTS) {
            Some(slim) => (slim, true),
            None => (parts.get(entry::RECEIPTS).ok_or(Flaw::NoReceipts)?, false),
        };
        add_receipts(&mut block, Items(self.inflater.inflate(stored)?).list()?, is_slim)?;

        if let Some(bytes) = parts.get(entry::TOTAL_DIFFICULTY) {
            let bytes = bytes.try_into().map_err(|_| Flaw::corrupt("the total difficulty is not 32 bytes long"))?;
            block.total_difficulty = Some(U256::from_le_bytes::<32>(bytes));
        }
        Ok(block)
    }

    fn inflate(&mut self, parts: &Parts<'a>, kind: entry::Kind, name: &str) -> Result<&[u8]> {
        self.inflater.inflate(parts.get(kind).ok_or_else(|| Flaw::corrupt(format_args!("the {name} is missing")))?)
    }
}

/// No hash and no snappy checksum covers the total difficulty, so its neighbour has to vouch for it.
pub(super) fn check_succession(parent: &Block, child: &Block) -> Result<()> {
    if child.header.parent_hash != parent.hash {
        return Err(Flaw::corrupt("the parent is not the block before"));
    }
    if parent.total_difficulty.map(|total| total.saturating_add(child.header.difficulty)) != child.total_difficulty {
        return Err(Flaw::corrupt("the total difficulty does not follow from that of the block before"));
    }
    Ok(())
}

/// About the memory that a block takes.
pub(super) fn weight(block: &Block) -> usize {
    let logs = block.receipts.iter().flat_map(|receipt| &receipt.logs);
    size_of::<Block>()
        + block.size.unwrap_or_default() as usize
        + size_of_val(&block.transactions[..])
        + size_of_val(&block.receipts[..])
        + logs.map(|log| size_of::<Log>() + log.data.len()).sum::<usize>()
}

/// What is left of an RLP list.
struct Items<'a>(&'a [u8]);

impl<'a> Items<'a> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn value<T: Decodable>(&mut self) -> Result<T> {
        Ok(T::decode(&mut self.0)?)
    }

    /// For the fields that forks have appended.
    fn optional<T: Decodable>(&mut self) -> Result<Option<T>> {
        (!self.is_empty()).then(|| self.value()).transpose()
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        Ok(alloy_rlp::Header::decode_bytes(&mut self.0, false)?)
    }

    fn list(&mut self) -> Result<Self> {
        Ok(Self(alloy_rlp::Header::decode_bytes(&mut self.0, true)?))
    }

    /// A list, with its prefix.
    fn whole_list(&mut self) -> Result<&'a [u8]> {
        let before = self.0;
        self.list()?;
        Ok(&before[..before.len() - self.0.len()])
    }

    /// A list of lists, each of which `read` gets.
    fn records<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (mut list, mut records) = (self.list()?, Vec::new());
        while !list.is_empty() {
            records.push(read(&mut list.list()?)?);
        }
        Ok(records)
    }

    /// An EIP-2718 envelope: its type, its fields and all its bytes. A typed one is wrapped in a string.
    fn envelope(&mut self) -> Result<(TransactionType, Self, &'a [u8])> {
        if self.0.first().is_some_and(|&first| first >= EMPTY_LIST_CODE) {
            let whole = self.whole_list()?;
            return Ok((TransactionType::LEGACY, Self(whole).list()?, whole));
        }
        let whole = self.bytes()?;
        let (&kind, rest) = whole.split_first().ok_or(RlpError::InputTooShort)?;
        Ok((TransactionType(kind), Self(rest).list()?, whole))
    }
}

/// Also returns the fields that follow the known ones.
fn header(rlp: &[u8]) -> Result<(Header, Items<'_>)> {
    let mut fields = Items(rlp).list()?;
    let header = Header {
        parent_hash: fields.value()?,
        uncles_hash: fields.value()?,
        miner: fields.value()?,
        state_root: fields.value()?,
        transactions_root: fields.value()?,
        receipts_root: fields.value()?,
        logs_bloom: fields.value()?,
        difficulty: fields.value()?,
        number: fields.value()?,
        gas_limit: fields.value()?,
        gas_used: fields.value()?,
        timestamp: fields.value()?,
        extra_data: fields.bytes()?.into(),
        mix_hash: Some(fields.value()?),
        nonce: Some(fields.value()?),
        base_fee_per_gas: fields.optional()?,
        withdrawals_root: fields.optional()?,
        blob_gas_used: fields.optional()?,
        excess_blob_gas: fields.optional()?,
        parent_beacon_block_root: fields.optional()?,
        requests_hash: fields.optional()?,
        block_access_list_hash: fields.optional()?,
        slot_number: fields.optional()?,
    };
    Ok((header, fields))
}

fn add_body(block: &mut Block, mut body: Items<'_>) -> Result<()> {
    let mut transactions = body.list()?;
    while !transactions.is_empty() {
        if block.transactions.len() == MOST_TRANSACTIONS {
            return Err(Flaw::corrupt(format_args!("the transactions exceed the limit of {MOST_TRANSACTIONS}")));
        }
        block.transactions.push(transaction(&mut transactions)?);
    }
    let uncles = body.whole_list()?;
    let hash = if uncles == [EMPTY_LIST_CODE] { consensus::NO_UNCLES } else { keccak256(uncles) };
    if hash != block.header.uncles_hash {
        return Err(Flaw::corrupt("the uncles are not the header's"));
    }
    let mut uncles = Items(uncles).list()?;
    while !uncles.is_empty() {
        let uncle = uncles.whole_list()?;
        header(uncle)?;
        block.uncles.push(keccak256(uncle));
    }
    if block.header.withdrawals_root.is_some() {
        block.withdrawals = body.records(|w| {
            Ok(Withdrawal { index: w.value()?, validator_index: w.value()?, address: w.value()?, amount: w.value()? })
        })?;
    }
    // No hash would notice, and the block's size would be wrong.
    if body.is_empty() { Ok(()) } else { Err(Flaw::Unsupported("an unknown part of the body".into())) }
}

fn transaction(list: &mut Items<'_>) -> Result<Transaction> {
    let (kind, mut fields, whole) = list.envelope()?;
    if kind > TransactionType::SET_CODE {
        return Err(Flaw::Unsupported(format!("the transaction type {:#x}", kind.0)));
    }
    let is_typed = kind != TransactionType::LEGACY;
    let mut tx = Transaction { hash: keccak256(whole), kind, ..Transaction::default() };
    if is_typed {
        tx.chain_id = Some(fields.value()?);
    }
    tx.nonce = fields.value()?;
    if kind.has_fee_caps() {
        (tx.max_priority_fee_per_gas, tx.max_fee_per_gas) = (Some(fields.value()?), Some(fields.value()?));
    } else {
        tx.gas_price = Some(fields.value()?);
    }
    tx.gas_limit = fields.value()?;
    tx.to = match fields.bytes()? {
        [] => None,
        to => Some(Address::try_from(to).map_err(|_| RlpError::UnexpectedLength)?),
    };
    (tx.value, tx.input) = (fields.value()?, fields.bytes()?.into());
    if is_typed {
        tx.access_list = Some(fields.records(|it| Ok(Access { address: it.value()?, storage_keys: it.value()? }))?);
    }
    if kind == TransactionType::BLOB {
        (tx.max_fee_per_blob_gas, tx.blob_versioned_hashes) = (Some(fields.value()?), Some(fields.value()?));
    }
    if kind == TransactionType::SET_CODE {
        tx.authorization_list = Some(fields.records(authorization)?);
    }
    let signature = signature(&mut fields)?;
    tx.signature = Some(signature);
    if !is_typed {
        tx.chain_id = signature.eip155_chain_id();
    }
    Ok(tx)
}

fn authorization(fields: &mut Items<'_>) -> Result<Authorization> {
    let (chain_id, address, nonce) = (fields.value()?, fields.value()?, fields.value()?);
    Ok(Authorization { chain_id, address, nonce, signature: signature(fields)? })
}

fn signature(fields: &mut Items<'_>) -> Result<Signature> {
    Ok(Signature { v: fields.value()?, r: fields.value()?, s: fields.value()? })
}

/// A slim receipt has its type as a field, and no bloom. The root covers the transaction's type in its place.
fn add_receipts(block: &mut Block, mut list: Items<'_>, is_slim: bool) -> Result<()> {
    if list.is_empty() && !block.transactions.is_empty() {
        return Err(Flaw::NoReceipts);
    }
    block.receipts.reserve_exact(block.transactions.len());
    for tx in &block.transactions {
        let (_, mut fields, _) = list.envelope()?;
        if is_slim {
            fields.bytes()?;
        }
        let mut receipt = Receipt { transaction_hash: tx.hash, block_hash: block.hash, ..Receipt::default() };
        match fields.bytes()? {
            [] | [0] => receipt.status = Some(false),
            [1] => receipt.status = Some(true),
            root => receipt.state_root = Some(B256::try_from(root).map_err(|_| RlpError::UnexpectedLength)?),
        }
        receipt.cumulative_gas_used = fields.value()?;
        receipt.logs_bloom = (!is_slim).then(|| fields.value()).transpose()?;
        receipt.logs = fields.records(log)?;
        block.receipts.push(receipt);
    }
    if list.is_empty() { Ok(()) } else { Err(Flaw::corrupt("there are more receipts than transactions")) }
}

fn log(fields: &mut Items<'_>) -> Result<Log> {
    let (mut log, mut topics) = (Log { address: fields.value()?, ..Log::default() }, fields.list()?);
    while !topics.is_empty() {
        log.topics.try_push(topics.value()?).map_err(|_| Flaw::corrupt("a log has more than four topics"))?;
    }
    log.data = fields.bytes()?.into();
    Ok(log)
}
