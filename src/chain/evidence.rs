//! What one block shows of the rules that its chain follows.

use super::{
    Block, Probe, Profile, Rule, Rules,
    derived::{self, Policy},
    hashes::Hashes,
    structure,
};

impl Profile {
    /// An incomplete block shows nothing, and neither does a match over no data.
    pub fn examine(&self, number: u64, mut block: Block) -> Probe {
        // An empty block may have a root of another kind.
        let rules = Rules::all_but(&[Rule::TransactionsRoot]);
        let is_telling = !block.is_skipped && !self.is_beyond_probing(&block);
        if !is_telling || structure::settle(self, rules, number, &mut block).is_err() {
            return Probe::default();
        }
        let hashes = Hashes::of(self, &block);
        let (count, are_known) = (hashes.transactions.len(), hashes.known_types().is_ok());
        let has_receipts_root = hashes.receipts_root().is_ok();
        let has_own_types = hashes.transactions.iter().any(|tx| !tx.kind.is_ethereum());

        let mut probe = Probe::default();
        let mut note = |rule, holds: bool, is_proof: bool| match holds {
            true if is_proof => probe.proved = probe.proved.with(Rules::of(&[rule])),
            true => {}
            false => probe.refuted = probe.refuted.with(Rules::of(&[rule])),
        };
        note(Rule::BlockHash, hashes.header().is_ok(), true);
        note(Rule::TransactionHashes, hashes.transaction_hashes().is_ok(), hashes.known().next().is_some());
        note(Rule::WithdrawalsRoot, hashes.withdrawals_root().is_ok(), !block.withdrawals.is_empty());
        note(Rule::KnownTypes, are_known, false);
        note(Rule::ReceiptsRoot, has_receipts_root, count > 0);
        if are_known {
            note(Rule::TransactionsRoot, hashes.transactions_root().is_ok(), count > 0);
        } else {
            note(Rule::PlainReceipts, has_receipts_root, true);
        }
        // These can agree by chance, so no block proves them. A chain with its own types tends to have its own fees.
        let do_follow = !has_own_types && derived::apply(self, Policy::MustAgree, &mut block, count).is_ok();
        note(Rule::DerivedFields, do_follow, false);
        probe
    }
}
