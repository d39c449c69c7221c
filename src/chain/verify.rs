//! Proves that a block is what its header says. Only a [`Verified`] block can be turned into rows.

use super::{
    Block, Check, Failure, Level, Profile, Rule, Rules,
    derived::{self, Policy},
    failure::ensure,
    hashes::Hashes,
    signature, structure,
};

#[derive(Clone, Debug)]
pub struct Verified {
    block: Block,
    level: Level,
    lapse: Option<Failure>,
}

impl Verified {
    pub fn block(&self) -> &Block {
        &self.block
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// Why it reached less than the chain's blocks do, if it did.
    pub fn lapse(&self) -> Option<&Failure> {
        self.lapse.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Verifier {
    pub profile: Profile,
    pub level: Level,
}

impl Verifier {
    /// Holds the block that was given for `number` to the rules that its chain follows at that height.
    pub fn verify(&self, number: u64, block: Block) -> Result<Verified, Failure> {
        self.hold_to(self.profile.rules_at(number), number, block)
    }

    fn hold_to(&self, rules: Rules, number: u64, mut block: Block) -> Result<Verified, Failure> {
        let Self { profile, .. } = self;
        structure::settle(profile, rules, number, &mut block)?;
        let (level, lapse) = match self.level {
            level if level <= Level::Structure => (level, None),
            // The next block's parent link is its proof.
            _ if block.is_skipped => (profile.highest_level_at(number).min(self.level.max(Level::Roots)), None),
            _ => self.prove(rules, &block)?,
        };
        let policy = match self.level {
            Level::Structure => Policy::FillsGaps,
            _ if profile.is_ethereum => Policy::Overrides,
            Level::Roots | Level::Senders if rules.has(Rule::DerivedFields) => Policy::MustAgree,
            _ => Policy::FillsGaps,
        };
        let count = profile.covered(&block);
        derived::apply(profile, policy, &mut block, count)?;
        if profile.is_ethereum && level >= Level::RootsExceptReceipts {
            // The hashes match without them, so they are a node's own additions.
            block.extra.clear();
            block.transactions.iter_mut().for_each(|tx| tx.extra.clear());
            block.receipts.iter_mut().for_each(|receipt| (receipt.extra, receipt.l1_fee) = Default::default());
        }
        Ok(Verified { block, level, lapse })
    }

    /// For a block that came in Ethereum's own encoding, and so must give every hash whatever its chain. That names no
    /// senders. Recovering them proves them, so it is done once.
    pub fn recover_and_verify(&self, number: u64, mut block: Block) -> Result<Verified, Failure> {
        for (index, tx) in block.transactions.iter_mut().enumerate() {
            let sender = signature::recover_sender(tx);
            ensure!(sender.is_some(), Sender, "transaction {index} has no valid signature");
            tx.from = sender.unwrap_or_default();
        }
        let verified = self.hold_to(self.profile.rules_at(number).with(Rules::HASHES), number, block)?;
        ensure!(
            verified.level != Level::RootsExceptReceipts,
            ReceiptsRoot,
            "a receipt has a status in place of the state root that was hashed before Byzantium"
        );
        Ok(Verified { level: if verified.level == Level::Roots { Level::Senders } else { verified.level }, ..verified })
    }

    fn prove(&self, rules: Rules, block: &Block) -> Result<(Level, Option<Failure>), Failure> {
        let (hashes, is_lenient) = (Hashes::of(&self.profile, block), self.level == Level::Lenient);
        let is_excused = |failure: &Failure| is_lenient && failure.check == Check::KnownFormat;
        let is_own_genesis = self.profile.is_beyond_probing(block);
        let has_own_roots = is_own_genesis && block.transactions.is_empty();
        let known_types = hashes.known_types();
        let are_known = known_types.is_ok();
        let mut proof = Proof { rules, lapse: None };
        proof.demand(Rule::BlockHash, || hashes.header(), |failure| is_own_genesis || is_excused(failure))?;
        // Other chains add types at any time. On Ethereum a new one is a fork, which may change any rule.
        proof.demand(Rule::KnownTypes, || known_types, |_| is_lenient || !self.profile.is_ethereum)?;
        proof.demand(Rule::TransactionHashes, || hashes.transaction_hashes(), is_excused)?;
        if are_known && proof.rules.has(Rule::TransactionHashes) {
            proof.demand(Rule::TransactionsRoot, || hashes.transactions_root(), |_| has_own_roots)?;
        }
        proof.demand(Rule::WithdrawalsRoot, || hashes.withdrawals_root(), |_| false)?;

        let mut most = Level::Roots;
        if hashes.lacks_state_roots() {
            hashes.bloom_and_gas()?;
            most = Level::RootsExceptReceipts;
        } else if are_known || rules.has(Rule::PlainReceipts) {
            proof.demand(
                Rule::ReceiptsRoot,
                || hashes.receipts_root(),
                |_| has_own_roots || is_lenient && !are_known,
            )?;
        }
        let has_senders = self.level == Level::Senders && rules.has(Rule::TransactionHashes) && hashes.senders()?;
        let level = Level::proved_by(proof.rules).meet(most);
        Ok((if level == Level::Roots && has_senders { Level::Senders } else { level }, proof.lapse))
    }
}

/// The rules that a block has not been excused from.
struct Proof {
    rules: Rules,
    lapse: Option<Failure>,
}

impl Proof {
    fn demand(
        &mut self,
        rule: Rule,
        check: impl FnOnce() -> Result<(), Failure>,
        is_excused: impl FnOnce(&Failure) -> bool,
    ) -> Result<(), Failure> {
        let Some(Err(failure)) = self.rules.has(rule).then(check) else { return Ok(()) };
        if !is_excused(&failure) {
            return Err(failure);
        }
        self.rules = self.rules.without(Rules::of(&[rule]));
        self.lapse.get_or_insert(failure);
        Ok(())
    }
}
