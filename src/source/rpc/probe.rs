//! Finds out which of Ethereum's rules a chain follows.

use std::collections::BTreeSet;

use super::{RpcError, RpcSource, endpoints::EndpointId, http::Allowance};
use crate::chain::{Probe, Verifier, Weights};

/// Of each kind: the next blocks to be loaded, some along the chain, and some ever nearer to the tip.
const SAMPLES: u64 = 8;

impl RpcSource {
    /// Samples the blocks from `first` to `tip`, and stops as soon as every rule is proved.
    pub async fn probe_rules(&self, first: u64, tip: u64) -> Result<Probe, RpcError> {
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

    pub(super) fn verifier(&self) -> Verifier {
        Verifier { profile: self.profile().clone().after(*self.probe.lock()), level: self.verifier.level }
    }
}
