//! JSON-RPC replies to typed values, in one pass and with no intermediate tree.

mod block;
mod hex;
mod logs;
mod object;
mod traces;

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

pub use block::BlockPart;
pub(super) use block::{WireHead, WireReceipt};
pub(super) use logs::{FoundLog, Outline, WireFoundLog, WireOutline};
pub(super) use traces::WireTraces;

use super::fault::{Fault, FaultKind};

pub(super) struct Quantity(pub(super) u64);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        hex::Hex::deserialize(json).map(|quantity| Self(quantity.0))
    }
}

#[derive(Deserialize)]
struct Envelope<'a, T> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    result: Option<T>,
}

#[derive(Deserialize)]
struct ErrorObject {
    code: Option<i64>,
    message: String,
}

impl<T> Envelope<'_, T> {
    fn position(&self) -> Option<usize> {
        self.id?.get().trim_matches('"').parse().ok()
    }

    fn outcome(self) -> Result<T, Fault> {
        let Some(error) = self.error.map(RawValue::get) else {
            return self.result.ok_or_else(Fault::of_null);
        };
        Err(match serde_json::from_str(error) {
            Ok(ErrorObject { code, message }) => Fault::of_error_object(code, &message),
            Err(_) => Fault::of_error_object(None, error),
        })
    }
}

/// A list of answers. Each takes far more memory than `{}` does in the reply, so their number needs its own bound.
struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of answers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut answers = Vec::new();
        while let Some(answer) = items.next_element()? {
            // One more may be an error about the batch as a whole.
            if answers.len() > self.0 {
                return Err(de::Error::custom("there are more answers than calls"));
            }
            answers.push(answer);
        }
        Ok(answers)
    }
}

/// The outcome of each of `calls` calls, whose ids are their positions; or the fault of the request as a whole.
pub fn reply<T: DeserializeOwned>(body: &[u8], calls: usize) -> Result<Vec<Result<T, Fault>>, Fault> {
    let is_batch = body.trim_ascii_start().starts_with(b"[");
    let mut json = serde_json::Deserializer::from_slice(body);
    let envelopes = if is_batch {
        json.deserialize_seq(AtMost(calls, PhantomData))
    } else {
        Envelope::deserialize(&mut json).map(|one| vec![one])
    };
    let envelopes: serde_json::Result<Vec<Envelope<T>>> =
        envelopes.and_then(|envelopes| json.end().map(|()| envelopes));
    let envelopes = envelopes.map_err(|error| {
        if error.is_data() { Fault::new(FaultKind::Malformed, error) } else { Fault::of_non_json(body) }
    })?;

    let mut outcomes: Vec<Option<Result<T, Fault>>> = std::iter::repeat_with(|| None).take(calls).collect();
    let mut general = None;
    for envelope in envelopes {
        match envelope.position().filter(|&position| position < calls && (is_batch || calls == 1)) {
            Some(position) => outcomes[position] = Some(envelope.outcome()),
            None if envelope.error.is_some() => general = envelope.outcome().err(),
            None => {}
        }
    }
    if outcomes.iter().all(Option::is_none) {
        return Err(general.unwrap_or_else(|| Fault::of_non_json(body)));
    }
    let unanswered = general.unwrap_or_else(|| Fault::new(FaultKind::Unavailable, "it left calls unanswered"));
    Ok(outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|| Err(unanswered.clone()))).collect())
}
