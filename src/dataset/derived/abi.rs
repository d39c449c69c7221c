//! The events in an ABI, however its tool saved it.

use alloy_json_abi::{Event, EventParam, Param, parser::is_valid_identifier};
use serde_json::Value;

/// Where Hardhat, Foundry, Truffle, solc's metadata and Etherscan's two answers keep it.
const WRAPPERS: [&str; 4] = ["abi", "ABI", "output", "result"];

pub fn events(text: &str) -> Result<Vec<Event>, String> {
    let json: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    let mut events = Vec::new();
    if let Some(refusal) = json["result"].as_str().filter(|_| json["status"] == "0") {
        return Err(format!("it is not an ABI but the explorer's refusal: {refusal:.200?}"));
    }
    if json.is_object() && json.get("type").is_none() && WRAPPERS.iter().all(|key| json.get(key).is_none()) {
        return Err("it is neither a list of ABI items nor an object with one under `abi`".into());
    }
    collect(json, &mut events)?;
    if events.is_empty() {
        return Err("it has no events. For a proxy, use the ABI of its implementation".into());
    }
    Ok(events)
}

/// `Transfer(address indexed from, address indexed to, uint256 value)`, with or without `event` and a semicolon.
pub fn signature(text: &str) -> Result<Event, String> {
    let parse = || {
        let (name, rest) = text.trim().trim_end_matches(';').split_once('(')?;
        let (inputs, ending) = rest.rsplit_once(')')?;
        let name = name.trim().strip_prefix("event ").unwrap_or(name).trim();
        let input = |(Param { ty, name, components, .. }, indexed)| EventParam {
            ty,
            name,
            indexed,
            components,
            internal_type: None,
        };
        let inputs = parameters(inputs, 0)?.into_iter().map(input).collect();
        let anonymous = ending.trim() == "anonymous";
        (is_valid_identifier(name) && (anonymous || ending.trim().is_empty())).then(|| Event {
            name: name.into(),
            inputs,
            anonymous,
        })
    };
    parse().ok_or_else(|| {
        format!("{text:.200?} is no event signature; write it as \"Deposit(address indexed dst, uint256 wad)\"")
    })
}

/// Each with whether it is indexed. alloy's parser takes no names within a tuple, and ethers and viem print them.
fn parameters(list: &str, depth: usize) -> Option<Vec<(Param, bool)>> {
    let mut open = 0;
    let is_border = |letter| {
        open += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && open == 0
    };
    let parameter = |text: &str| {
        let (mut ty, mut components, mut rest) = (String::new(), Vec::new(), text.trim());
        if let Some((members, after)) =
            rest.trim_start_matches("tuple").strip_prefix('(').and_then(|rest| rest.rsplit_once(')'))
        {
            components = parameters(members, depth + 1)?.into_iter().map(|(member, _)| member).collect();
            (ty, rest) = ("tuple".into(), after);
        }
        let (more, words) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let (name, is_indexed) = match words.split_whitespace().filter(|word| *word != "payable").collect::<Vec<_>>()[..]
        {
            [] => ("", false),
            ["indexed"] => ("", true),
            [name] => (name, false),
            ["indexed", name] => (name, true),
            _ => return None,
        };
        let is_valid = name.is_empty() || is_valid_identifier(name);
        is_valid.then(|| (Param { ty: ty + more, name: name.into(), components, internal_type: None }, is_indexed))
    };
    match list.trim() {
        "" => Some(Vec::new()),
        _ if depth > 32 => None,
        list => list.split(is_border).map(parameter).collect(),
    }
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
