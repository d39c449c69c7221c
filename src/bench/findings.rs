//! What was measured, and what it means.

use std::time::Duration;

use serde::Serialize;

use super::Advice;
use crate::sync::Sample;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Node,
    DecodeAndVerify,
    Copy,
    IndexBuilding,
    FastSync,
    FastSyncUnlogged,
    Maintenance,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::DecodeAndVerify => "decode and verify",
            Self::Copy => "COPY",
            Self::IndexBuilding => "index building",
            Self::FastSync => "fast sync",
            Self::FastSyncUnlogged => "fast sync, unlogged",
            Self::Maintenance => "maintenance mode",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Volume {
    pub blocks: u64,
    pub rows: u64,
    pub json_bytes: u64,
}

impl Volume {
    pub(super) fn plus(self, sample: &Sample) -> Self {
        Self {
            blocks: self.blocks + sample.blocks(),
            rows: self.rows + sample.rows(),
            json_bytes: self.json_bytes + sample.json_bytes,
        }
    }

    pub(super) fn within(self, time: Duration) -> Rate {
        let seconds = time.as_secs_f64().max(1e-6);
        Rate {
            volume: self,
            seconds,
            blocks_per_second: self.blocks as f64 / seconds,
            rows_per_second: self.rows as f64 / seconds,
            megabytes_per_second: self.json_bytes as f64 / 1e6 / seconds,
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    #[serde(flatten)]
    pub volume: Volume,
    pub seconds: f64,
    pub blocks_per_second: f64,
    pub rows_per_second: f64,
    /// Of the blocks' JSON at every step, so that steps compare.
    pub megabytes_per_second: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Measured(Rate),
    Skipped { skipped: String },
}

#[derive(Serialize)]
pub struct Step {
    #[serde(rename = "step")]
    pub task: Task,
    /// A node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Step {
    pub(super) fn new(task: Task, outcome: Outcome) -> Self {
        Self { task, chain: None, outcome }
    }
}

#[derive(Serialize)]
pub struct Findings {
    pub database: String,
    pub server_version: String,
    pub cores: usize,
    pub writers: usize,
    /// The synthetic chain.
    #[serde(flatten)]
    pub volume: Volume,
    pub steps: Vec<Step>,
    pub bottleneck: Task,
    pub settings: Vec<Advice>,
}

/// A node that is slower than the whole fast sync holds up every stage. Failing that, the slowest stage does.
pub(super) fn bottleneck(steps: &[Step]) -> Task {
    let slowest = |tasks: &[Task]| {
        let rates = steps.iter().filter(|step| tasks.contains(&step.task)).filter_map(|step| match step.outcome {
            Outcome::Measured(rate) => Some((step.task, rate.megabytes_per_second)),
            Outcome::Skipped { .. } => None,
        });
        rates.min_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(task, _)| task)
    };
    slowest(&[Task::Node, Task::FastSync])
        .filter(|&task| task == Task::Node)
        .or_else(|| slowest(&[Task::DecodeAndVerify, Task::Copy, Task::IndexBuilding]))
        .expect("the stages are never skipped")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_is_the_bottleneck_only_if_it_is_slower_than_fast_sync() {
        let step = |(task, seconds)| {
            let volume = Volume { json_bytes: 1000, ..Volume::default() };
            Step::new(task, Outcome::Measured(volume.within(Duration::from_secs(seconds))))
        };
        let with_node = |seconds| {
            let stages = [(Task::DecodeAndVerify, 2), (Task::Copy, 1), (Task::IndexBuilding, 3), (Task::FastSync, 6)];
            bottleneck(&stages.into_iter().chain([(Task::Node, seconds)]).map(step).collect::<Vec<_>>())
        };
        assert_eq!([with_node(5), with_node(7)], [Task::IndexBuilding, Task::Node]);
    }
}
