//! The events in an ABI, however its tool saved it.

use alloy_json_abi::Event;
use serde_json::Value;

/// Where Hardhat, Foundry, Truffle, solc's metadata and Etherscan's two answers keep it.
const WRAPPERS: [&str; 4] = ["abi", "ABI", "output", "result"];

pub fn events(text: &str) -> Result<Vec<Event>, String> {
    let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let mut events = Vec::new();
    collect(json, &mut events)?;
    if events.is_empty() {
        return Err("it has no events. For a proxy, use the ABI of its implementation".into());
    }
    Ok(events)
}

/// `Transfer(address indexed from, address indexed to, uint256 value)`, with or without `event` and a semicolon.
pub fn signature(text: &str) -> Result<Event, String> {
    let words = text.trim().trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" ");
    Event::parse(&words).map_err(|_| {
        format!("{words:.200?} is no event signature; write it as \"Deposit(address indexed dst, uint256 wad)\"")
    })
}

fn collect(json: Value, events: &mut Vec<Event>) -> Result<(), String> {
    match json {
        Value::Array(items) => items.into_iter().try_for_each(|item| collect(item, events))?,
        Value::String(text) if text.trim_start().starts_with("event ") => events.push(signature(&text)?),
        // JSON within JSON, or else a function's signature.
        Value::String(text) => serde_json::from_str(&text).map_or(Ok(()), |inner| collect(inner, events))?,
        Value::Object(mut item) if item.get("type").is_some_and(|kind| kind == "event") => {
            // People who write an ABI by hand leave out what is false or empty.
            item.entry("anonymous").or_insert(false.into());
            let inputs = item.entry("inputs").or_insert(Value::Array(Vec::new())).as_array_mut();
            for input in inputs.into_iter().flatten().filter_map(Value::as_object_mut) {
                input.entry("indexed").or_insert(false.into());
                input.remove("internalType");
            }
            let name = item.get("name").cloned().unwrap_or_default();
            let event = serde_json::from_str(&Value::Object(item).to_string());
            events.push(event.map_err(|error| format!("its event {name} is malformed: {error}"))?);
        }
        Value::Object(mut wrapper) => {
            WRAPPERS.iter().find_map(|key| wrapper.remove(*key)).map_or(Ok(()), |inner| collect(inner, events))?;
        }
        _ => {}
    }
    Ok(())
}
