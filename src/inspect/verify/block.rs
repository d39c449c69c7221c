//! One block on its own: rebuilt from its rows, verified as a sync would, and encoded again.

use super::{Kind, Problem};
use crate::{
    chain::{Check, Failure, Head, Level, Profile, Verifier},
    dataset::{Flaw, Segment, StoredBlock},
};

#[derive(Clone, Copy)]
pub(super) struct Sound {
    pub(super) head: Head,
    pub(super) level: Level,
}

/// `recorded` is what the ledger says that the block reached.
pub(super) fn check(
    stored: &StoredBlock,
    profile: &Profile,
    recorded: Level,
    least: Option<Level>,
) -> Result<Sound, Problem> {
    let verify = |level, block| Verifier { profile: profile.clone(), level }.verify(stored.number, block);
    let goal = least.unwrap_or(Level::Structure).max(recorded.as_goal());
    let rows = stored.rows()?;
    let verified = verify(goal, rows.block()?)?;
    let sound = Sound { head: verified.block().head(), level: verified.level() };
    // Blocks may have been stored before the probe found out that a rule does not hold.
    let expected = recorded.meet(profile.highest_level_at(stored.number));
    if sound.level.meet(expected) != expected {
        let (reached, recorded) = (sound.level.name(), recorded.name());
        let cause = verified.lapse().map_or("a receipt's state_root or a signature is lost", |lapse| &lapse.detail);
        return Err(Problem::new(
            Kind::Mismatch,
            format!("it reaches {reached}, but was stored at {recorded}: {cause}"),
        ));
    }
    // Higher levels rewrite what `structure` stores as the node sent it.
    let is_raised = recorded == Level::Structure && goal > recorded;
    let as_stored = if is_raised { verify(recorded, rows.block()?)? } else { verified };
    let encoded = Segment::encode(&[as_stored]).map_err(|error| Problem::new(Kind::Malformed, error.to_string()))?;
    rows.compare(&encoded)?;
    Ok(sound)
}

/// Counts as `structure`, since the block's contents are not looked at.
pub(super) fn check_header(stored: &StoredBlock, profile: &Profile, recorded: Level) -> Result<Sound, Problem> {
    let block = stored.rows()?.block()?;
    if recorded.proves_header() && profile.check_block_hash(&block).is_err() {
        return Err(Problem::new(Kind::Mismatch, "the header does not give the block's hash"));
    }
    Ok(Sound { head: block.head(), level: Level::Structure })
}

impl From<Flaw> for Problem {
    fn from(flaw: Flaw) -> Self {
        let kind = match flaw {
            Flaw::NoHeader(_) => Kind::Orphan,
            Flaw::Duplicate(_) => Kind::Duplicate,
            Flaw::Missing(_) => Kind::Missing,
            Flaw::Malformed(..) | Flaw::Oversized => Kind::Malformed,
            Flaw::Contradicts(..) => Kind::Mismatch,
        };
        Self::new(kind, flaw.to_string())
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        match failure.check {
            Check::Completeness => {
                Self::new(Kind::Missing, "the header shows transactions or receipts that are not stored")
            }
            _ => Self::new(Kind::Mismatch, failure.to_string()),
        }
    }
}
