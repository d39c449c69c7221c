//! Blocks, transactions and receipts as nodes spell them.

use std::fmt;

use alloy_primitives::{Address, B256, Bloom, U256};
use arrayvec::ArrayVec;
use serde::de::{
    self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer,
};

use super::{
    hex::{Hex, HexField},
    object::{Absent, Key, keep_unknown, object},
};
use crate::chain::{
    Access, Authorization, Block, Extra, Head, Header, L1Fee, Log, Receipt, Signature, Transaction, TransactionType,
    Withdrawal, consensus,
};

object! {
    WireHead(Head) is "a header" {
        hex {
            number: u64 = "number",
            hash: B256 = "hash",
            parent_hash: B256 = "parentHash",
        }
        build {
            Head {
                number: number.ok_or(Absent("number"))?,
                hash: hash.ok_or(Absent("hash"))?,
                parent_hash: parent_hash.ok_or(Absent("parentHash"))?,
            }
        }
    }
}

object! {
    WireBlock(Block) is "a block" {
        hex {
            hash: B256 = "hash",
            parent_hash: B256 = "parentHash",
            uncles_hash: B256 = "sha3Uncles",
            miner: Address = "miner",
            state_root: B256 = "stateRoot",
            transactions_root: B256 = "transactionsRoot",
            receipts_root: B256 = "receiptsRoot",
            logs_bloom: Bloom = "logsBloom",
            difficulty: U256 = "difficulty",
            number: u64 = "number",
            gas_limit: u64 = "gasLimit",
            gas_used: u64 = "gasUsed",
            timestamp: u64 = "timestamp",
            extra_data: Vec<u8> = "extraData",
            mix_hash: B256 = "mixHash",
            nonce: u64 = "nonce",
            base_fee_per_gas: U256 = "baseFeePerGas",
            withdrawals_root: B256 = "withdrawalsRoot",
            blob_gas_used: u64 = "blobGasUsed",
            excess_blob_gas: u64 = "excessBlobGas",
            parent_beacon_block_root: B256 = "parentBeaconBlockRoot",
            requests_hash: B256 = "requestsHash",
            block_access_list_hash: B256 = "blockAccessListHash",
            slot_number: u64 = "slotNumber",
            size: u64 = "size",
            total_difficulty: U256 = "totalDifficulty",
        }
        nested {
            uncles: Vec<Hex<B256>> = "uncles",
            transactions: Vec<WireTransaction> = "transactions",
            withdrawals: Vec<WireWithdrawal> = "withdrawals",
        }
        ignored { "author", "sealFields" }
        unknown { extra }
        build {
            // Old Celo headers have no uncles, difficulty or gas limit, and a few chains no bloom. Where the chain hashes
            // those, their loss fails the hash.
            let header = Header {
                parent_hash: parent_hash.ok_or(Absent("parentHash"))?,
                uncles_hash: uncles_hash.unwrap_or(consensus::NO_UNCLES),
                miner: miner.ok_or(Absent("miner"))?,
                state_root: state_root.ok_or(Absent("stateRoot"))?,
                transactions_root: transactions_root.ok_or(Absent("transactionsRoot"))?,
                receipts_root: receipts_root.ok_or(Absent("receiptsRoot"))?,
                logs_bloom: logs_bloom.unwrap_or_default(),
                difficulty: difficulty.unwrap_or_default(),
                number: number.ok_or(Absent("number"))?,
                gas_limit: gas_limit.unwrap_or_default(),
                gas_used: gas_used.ok_or(Absent("gasUsed"))?,
                timestamp: timestamp.ok_or(Absent("timestamp"))?,
                extra_data: extra_data.ok_or(Absent("extraData"))?,
                mix_hash,
                nonce: nonce.map(Into::into),
                base_fee_per_gas,
                withdrawals_root,
                blob_gas_used,
                excess_blob_gas,
                parent_beacon_block_root,
                requests_hash,
                block_access_list_hash,
                slot_number,
            };
            Block {
                hash: hash.ok_or(Absent("hash"))?,
                header,
                size,
                total_difficulty,
                uncles: unwrap_each(uncles.unwrap_or_default(), |uncle| uncle.0),
                transactions: unwrap_each(transactions.ok_or(Absent("transactions"))?, |tx| tx.0),
                receipts: Vec::new(),
                withdrawals: unwrap_each(withdrawals.unwrap_or_default(), |withdrawal| withdrawal.0),
                extra,
                is_skipped: false,
            }
        }
    }
}

object! {
    WireTransaction(Transaction) is "a transaction" {
        hex {
            hash: B256 = "hash",
            kind: u8 = "type",
            chain_id: U256 = "chainId",
            from: Address = "from",
            to: Option<Address> = "to",
            nonce: U256 = "nonce",
            value: U256 = "value",
            input: Vec<u8> = "input",
            gas_limit: u64 = "gas",
            gas_price: U256 = "gasPrice",
            max_fee_per_gas: U256 = "maxFeePerGas",
            max_priority_fee_per_gas: U256 = "maxPriorityFeePerGas",
            max_fee_per_blob_gas: U256 = "maxFeePerBlobGas",
            v: U256 = "v",
            y_parity: U256 = "yParity",
            r: U256 = "r",
            s: U256 = "s",
        }
        nested {
            access_list: Vec<WireAccess> = "accessList",
            blob_versioned_hashes: Vec<Hex<B256>> = "blobVersionedHashes",
            authorization_list: Vec<WireAuthorization> = "authorizationList",
        }
        // What the block already says, and what Parity and its heirs derive from the other fields.
        ignored {
            "blockHash", "blockNumber", "blockTimestamp", "transactionIndex",
            "creates", "data", "publicKey", "raw", "standardV"
        }
        unknown { extra }
        build {
            let kind = TransactionType(kind.unwrap_or_default());
            let v = if kind == TransactionType::LEGACY { v } else { y_parity.or(v) };
            Transaction {
                hash: hash.ok_or(Absent("hash"))?,
                kind,
                chain_id,
                from: from.ok_or(Absent("from"))?,
                to: to.flatten(),
                nonce: nonce.unwrap_or_default(),
                value: value.unwrap_or_default(),
                input: input.unwrap_or_default(),
                gas_limit: gas_limit.unwrap_or_default(),
                gas_price,
                max_fee_per_gas,
                max_priority_fee_per_gas,
                max_fee_per_blob_gas,
                access_list: access_list.map(|list| unwrap_each(list, |access| access.0)),
                blob_versioned_hashes: blob_versioned_hashes.map(|list| unwrap_each(list, |hash| hash.0)),
                authorization_list: authorization_list.map(|list| unwrap_each(list, |grant| grant.0)),
                signature: v.zip(r).zip(s).map(|((v, r), s)| Signature { v, r, s }),
                extra,
            }
        }
    }
}

object! {
    WireAccess(Access) is "an access list entry" {
        hex { address: Address = "address", }
        nested { storage_keys: Vec<Hex<B256>> = "storageKeys", }
        build {
            Access {
                address: address.ok_or(Absent("address"))?,
                storage_keys: unwrap_each(storage_keys.unwrap_or_default(), |key| key.0),
            }
        }
    }
}

object! {
    WireAuthorization(Authorization) is "an authorization" {
        hex {
            chain_id: U256 = "chainId",
            address: Address = "address",
            nonce: u64 = "nonce",
            y_parity: U256 = "yParity",
            v: U256 = "v",
            r: U256 = "r",
            s: U256 = "s",
        }
        // As chains built on Substrate spell it.
        nested {
            chain_number: u64 = "chain_id",
            signature: WireSignature = "signature",
        }
        build {
            Authorization {
                chain_id: chain_id.or(chain_number.map(U256::from)).ok_or(Absent("chainId"))?,
                address: address.ok_or(Absent("address"))?,
                nonce: nonce.ok_or(Absent("nonce"))?,
                signature: match signature {
                    Some(WireSignature(signature)) => signature,
                    None => Signature {
                        v: y_parity.or(v).ok_or(Absent("yParity"))?,
                        r: r.ok_or(Absent("r"))?,
                        s: s.ok_or(Absent("s"))?,
                    },
                },
            }
        }
    }
}

object! {
    WireSignature(Signature) is "a signature" {
        hex {
            r: U256 = "r",
            s: U256 = "s",
        }
        nested { is_odd: bool = "odd_y_parity", }
        build {
            Signature {
                v: U256::from(is_odd.ok_or(Absent("odd_y_parity"))?),
                r: r.ok_or(Absent("r"))?,
                s: s.ok_or(Absent("s"))?,
            }
        }
    }
}

object! {
    WireWithdrawal(Withdrawal) is "a withdrawal" {
        hex {
            index: u64 = "index",
            validator_index: u64 = "validatorIndex",
            address: Address = "address",
            amount: u64 = "amount",
        }
        build {
            Withdrawal {
                index: index.ok_or(Absent("index"))?,
                validator_index: validator_index.ok_or(Absent("validatorIndex"))?,
                address: address.ok_or(Absent("address"))?,
                amount: amount.ok_or(Absent("amount"))?,
            }
        }
    }
}

object! {
    WireReceipt(Receipt) is "a receipt" {
        hex {
            transaction_hash: B256 = "transactionHash",
            block_hash: B256 = "blockHash",
            from: Address = "from",
            status: bool = "status",
            state_root: Option<B256> = "root",
            cumulative_gas_used: u64 = "cumulativeGasUsed",
            gas_used: u64 = "gasUsed",
            effective_gas_price: U256 = "effectiveGasPrice",
            blob_gas_used: u64 = "blobGasUsed",
            blob_gas_price: U256 = "blobGasPrice",
            contract_address: Option<Address> = "contractAddress",
            logs_bloom: Option<Bloom> = "logsBloom",
        }
        nested { logs: Vec<WireLog> = "logs", }
        ignored { "blockNumber", "blockTimestamp", "to", "transactionIndex", "type" }
        unknown { extra }
        build {
            Receipt {
                transaction_hash: transaction_hash.ok_or(Absent("transactionHash"))?,
                block_hash: block_hash.ok_or(Absent("blockHash"))?,
                from,
                status,
                state_root: state_root.flatten(),
                cumulative_gas_used: cumulative_gas_used.ok_or(Absent("cumulativeGasUsed"))?,
                gas_used,
                effective_gas_price,
                blob_gas_used,
                blob_gas_price,
                contract_address: contract_address.flatten(),
                logs_bloom: logs_bloom.flatten(),
                logs: unwrap_each(logs.ok_or(Absent("logs"))?, |log| log.0),
                l1_fee: L1Fee::take_from(&mut extra),
                extra,
                is_absent: false,
            }
        }
    }
}

object! {
    WireLog(Log) is "a log" {
        hex {
            address: Address = "address",
            data: Vec<u8> = "data",
        }
        nested { topics: Topics = "topics", }
        build {
            Log {
                address: address.ok_or(Absent("address"))?,
                topics: topics.ok_or(Absent("topics"))?.0,
                data: data.ok_or(Absent("data"))?,
            }
        }
    }
}

/// Reuses the allocation, since a wrapper has the layout of what it wraps.
fn unwrap_each<W, T>(items: Vec<W>, unwrap: impl FnMut(W) -> T) -> Vec<T> {
    items.into_iter().map(unwrap).collect()
}

#[derive(Default)]
pub(super) struct Topics(pub(super) ArrayVec<B256, 4>);

impl<'de> Deserialize<'de> for Topics {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Topics {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of topics")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Hex(topic)) = items.next_element()? {
            self.0.try_push(topic).map_err(|_| de::Error::custom("a log has more than four topics"))?;
        }
        Ok(self)
    }
}

/// The result of either call for a block. They differ in shape, so a reply can be read before its id is seen.
pub enum BlockPart {
    Block(Box<Block>),
    Receipts(Vec<Receipt>),
}

impl<'de> Deserialize<'de> for BlockPart {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        struct Shape;

        impl<'de> Visitor<'de> for Shape {
            type Value = BlockPart;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a block or a list of receipts")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<BlockPart, A::Error> {
                let WireBlock(block) = WireBlock::deserialize(MapAccessDeserializer::new(map))?;
                Ok(BlockPart::Block(Box::new(block)))
            }

            /// A `null` among the receipts leaves them one short, which verification reports.
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<BlockPart, A::Error> {
                let mut receipts = Vec::new();
                while let Some(receipt) = items.next_element::<Option<WireReceipt>>()? {
                    receipts.extend(receipt.map(|receipt| receipt.0));
                }
                Ok(BlockPart::Receipts(receipts))
            }
        }

        json.deserialize_any(Shape)
    }
}
