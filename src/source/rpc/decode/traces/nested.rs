//! `callTracer`'s tree, walked with a stack of our own. serde reads only the values that are not calls.

use serde::{Deserialize, de::IgnoredAny};

use super::{Text, within_limit};
use crate::{
    chain::trace::{Frame, FrameKind},
    source::rpc::decode::{
        hex::{FromHex, Hex},
        object::Key,
    },
};

/// A frame whose closing brace is still to come.
struct Open {
    position: usize,
    has_type: bool,
    has_sender: bool,
    is_in_calls: bool,
}

/// `tree` is valid JSON.
pub(super) fn frames(tree: &str) -> Result<Vec<Frame>, String> {
    let (mut json, mut frames, mut stack) = (Cursor(tree.as_bytes()), Vec::new(), Vec::<Open>::new());
    loop {
        match stack.last_mut() {
            None if !frames.is_empty() => return Ok(frames),
            Some(open) if !open.is_in_calls => {
                if !json.take(b'}') {
                    let Key(key) = json.value()?;
                    let read = read_member(&key, &mut json, open, &mut frames[open.position]);
                    read.map_err(|error| format!("a call's `{}`: {error}", key.escape_ascii()))?;
                } else if stack.pop().is_some_and(|closed| !(closed.has_type && closed.has_sender)) {
                    return Err("a call has no `type` or no `from`".into());
                }
            }
            Some(open) if json.take(b']') => open.is_in_calls = false,
            _ if json.take(b'{') => {
                let depth = within_limit(stack.len())?;
                stack.push(Open { position: frames.len(), has_type: false, has_sender: false, is_in_calls: false });
                // An empty output is left out.
                frames.push(Frame { depth, output: Some(Vec::new()), ..Frame::default() });
            }
            _ => return Err("a call is not an object".into()),
        }
    }
}

fn read_member(key: &[u8], json: &mut Cursor<'_>, open: &mut Open, frame: &mut Frame) -> Result<(), String> {
    match key {
        b"type" => (frame.kind, open.has_type) = (FrameKind::named(&json.value::<Text>()?.0), true),
        b"from" => (frame.from, open.has_sender) = (json.value::<Hex<_>>()?.0, true),
        b"to" => frame.to = json.hex::<Option<_>>()?.flatten(),
        b"value" => frame.value = json.hex()?.unwrap_or_default(),
        b"gas" => frame.gas = json.hex()?,
        b"gasUsed" => frame.gas_used = json.hex()?,
        b"input" => frame.input = json.hex()?.unwrap_or_default(),
        b"output" => frame.output = Some(json.hex()?.unwrap_or_default()),
        b"error" => frame.error = json.value::<Option<Text>>()?.and_then(Text::unless_empty),
        b"calls" if json.take(b'[') => open.is_in_calls = true,
        b"calls" => json.value::<()>()?,
        _ => json.value().map(|IgnoredAny| ())?,
    }
    Ok(())
}

/// The rest of a text that is known to be JSON, so its commas and colons say nothing new.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn skip_separators(&mut self) {
        while let [b',' | b':' | b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    /// Tells whether the bracket was next.
    fn take(&mut self, bracket: u8) -> bool {
        self.skip_separators();
        self.0.strip_prefix(&[bracket]).map(|rest| self.0 = rest).is_some()
    }

    fn value<T: Deserialize<'a>>(&mut self) -> Result<T, String> {
        self.skip_separators();
        let mut values = serde_json::Deserializer::from_slice(self.0).into_iter();
        let value = values.next().ok_or("a value is missing")?.map_err(|error| error.to_string())?;
        self.0 = &self.0[values.byte_offset()..];
        Ok(value)
    }

    fn hex<T: FromHex>(&mut self) -> Result<Option<T>, String> {
        Ok(self.value::<Option<Hex<T>>>()?.map(|Hex(value)| value))
    }
}
