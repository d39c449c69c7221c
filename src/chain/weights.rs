//! How much there is along a chain, from samples. Blocks differ a thousandfold, so counting them says little.

use super::Blocks;

/// Each sample stands for the blocks that are nearer to it than to any other.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    by_height: Vec<(u64, f64)>,
}

impl Weights {
    /// Where to take up to `count` samples: the middles of equal parts.
    pub fn points(blocks: &Blocks, count: u64) -> Vec<u64> {
        let width = blocks.end.saturating_sub(blocks.start);
        let count = u128::from(count.min(width));
        (0..count).map(|part| blocks.start + (u128::from(width) * (2 * part + 1) / (2 * count)) as u64).collect()
    }

    /// From block numbers and any quantity per block, such as bytes or calls.
    pub fn new(samples: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut by_height: Vec<_> = samples.into_iter().collect();
        by_height.sort_by_key(|&(number, _)| number);
        Self { by_height }
    }

    /// The quantity in all of `blocks`; zero without samples.
    pub fn total(&self, blocks: &Blocks) -> f64 {
        let borders = self.by_height.array_windows().map(|[(low, _), (high, _)]| low.midpoint(high + 1));
        let shares = [0].into_iter().chain(borders.clone()).zip(borders.chain([u64::MAX]));
        let counts = shares.map(|(start, end)| end.min(blocks.end).saturating_sub(start.max(blocks.start)));
        counts.zip(&self.by_height).map(|(count, (_, weight))| count as f64 * weight).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_samples_find_where_the_weight_of_a_growing_chain_is() {
        let weight = |number: u64| (number as f64).powi(2);
        let weights = Weights::new(Weights::points(&(0..10_000), 32).into_iter().map(|n| (n, weight(n))));
        for blocks in [0..10_000, 5000..10_000, 2500..5000] {
            let ratio = weights.total(&blocks) / blocks.clone().map(weight).sum::<f64>();
            assert!((0.99..1.01).contains(&ratio), "{blocks:?}: {ratio}");
        }
    }

    #[test]
    fn a_short_range_is_sampled_whole_and_exactly() {
        assert_eq!(Weights::points(&(7..10), 32), [7, 8, 9]);
        assert!(Weights::points(&(7..7), 32).is_empty());
        assert_eq!(Weights::new([(8, 10.0), (7, 1.0), (9, 100.0)]).total(&(7..10)), 111.0);
    }
}
