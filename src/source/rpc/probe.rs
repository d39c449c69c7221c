//! Finds out which of Ethereum's rules a chain follows.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed};

use super::{RpcError, RpcSource, endpoints::EndpointId, http::Allowance};
use crate::chain::{Probe, Rules, Verified, Verifier, Weights};

/// Of each kind: the next blocks to be loaded, some along the chain, and some ever nearer to the tip.
const SAMPLES: u64 = 8;

impl RpcSource {
    /// Decides what samples from `first` to `tip` can. The rest is left to the blocks that are fetched.
    pub async fn probe_rules(&self, first: u64, tip: u64) -> Result<(), RpcError> {
        self.decide(self.sample_rules(first, tip).await?);
        self.keeps_probing.store(true, Relaxed);
        Ok(())
    }

    /// Takes the first of these with transactions for a sample, since on a sparse chain the probe may have met none.
    pub(super) async fn learn_from_passed(&self, blocks: &[Verified]) -> Result<(), RpcError> {
        let first = blocks.iter().map(Verified::block).find(|block| !block.transactions.is_empty());
        let Some(block) = first.filter(|_| self.has_open_rules()).cloned() else { return Ok(()) };
        let (number, profile) = (block.header.number, self.profile().clone());
        let shown = self.metrics().on_cpu(move || profile.examine(number, block)).await;
        let known = self.verdicts();
        if known.completed_by(shown) == known { Ok(()) } else { self.probe_again(number, shown).await }
    }

    /// The block may break a rule that no sample has put to the test.
    pub(super) async fn learn_from_failed(&self, number: u64) -> Result<(), RpcError> {
        if self.has_open_rules() { self.probe_again(number, Probe::default()).await } else { Ok(()) }
    }

    fn has_open_rules(&self) -> bool {
        self.keeps_probing.load(Relaxed) && !self.verdicts().is_decided()
    }

    async fn probe_again(&self, from: u64, shown: Probe) -> Result<(), RpcError> {
        self.decide(shown.and(self.sample_rules(from, self.highest_head.load(Relaxed).max(from)).await?));
        Ok(())
    }

    fn decide(&self, found: Probe) {
        let mut probe = self.probe.lock();
        let before = *probe;
        *probe = before.completed_by(found);
        let lost = probe.refuted.without(before.refuted);
        if lost != Rules::NONE {
            let (id, rules) = (self.profile().id, lost.names().join(", "));
            tracing::warn!(
                "sampled blocks of chain {id} break some of Ethereum's rules, which are not checked: {rules}"
            );
        }
    }

    /// Stops as soon as every rule is proved.
    async fn sample_rules(&self, first: u64, tip: u64) -> Result<Probe, RpcError> {
        let first = first.max(1).min(tip);
        let mut asked = BTreeSet::new();
        let mut probe = self.examine(&[first], &mut asked).await?;

        let (next, spread) = ((first..=tip).take(SAMPLES as usize), Weights::points(&(first..tip), SAMPLES));
        // A pruned node has only these.
        let recent = (0..SAMPLES).filter_map(|step| tip.checked_sub((1 << (2 * step)) - 1));
        let numbers: BTreeSet<u64> = next.chain(spread).chain(recent).filter(|&number| number >= first).collect();
        let numbers = Vec::from_iter(numbers);
        // One faulty node must not talk the chain out of a rule, so each is heard.
        asked.clear();
        for _ in self.dispatcher.endpoints.ids() {
            if probe.is_flawless() || !self.dispatcher.endpoints.has_others_than(&asked) {
                break;
            }
            probe = probe.and(self.examine(&numbers, &mut asked).await?);
        }
        Ok(probe)
    }

    /// Avoids the endpoints that were `asked`, and adds those that answer.
    async fn examine(&self, numbers: &[u64], asked: &mut BTreeSet<EndpointId>) -> Result<Probe, RpcError> {
        let allowance = Allowance::unbounded();
        let (attempts, profile) = (self.download(numbers, asked, &allowance).await?, self.profile().clone());
        asked.extend(attempts.iter().flat_map(|attempt| &attempt.endpoints));
        for attempt in &attempts {
            if let Err(rejection) = &attempt.outcome {
                tracing::debug!(block = attempt.number, "probing without block {}: {rejection}", attempt.number);
            }
        }
        let examine = move || {
            let blocks = attempts.into_iter().filter_map(|attempt| Some((attempt.number, attempt.outcome.ok()?)));
            blocks.map(|(number, block)| profile.examine(number, block)).fold(Probe::default(), Probe::and)
        };
        Ok(self.metrics().on_cpu(examine).await)
    }

    /// From now on blocks are not held to the rules that the probe refuted.
    pub fn adopt(&self, probe: Probe) {
        *self.probe.lock() = probe;
    }

    pub fn verdicts(&self) -> Probe {
        *self.probe.lock()
    }

    pub(super) fn verifier(&self) -> Verifier {
        Verifier { profile: self.profile().clone().after(self.verdicts()), level: self.verifier.level }
    }
}
