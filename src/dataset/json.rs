//! The text of `jsonb` columns, in JSON-RPC's own shape.

use std::{borrow::Cow, collections::BTreeMap, str::FromStr};

use alloy_primitives::U256;
use serde_json::{Value, value::RawValue};

use super::copy::Unfit;
use crate::chain::{Access, Authorization, Extra, ExtraField, Signature};

fn array<T>(items: &[T], item: impl Fn(&T) -> String) -> Cow<'static, str> {
    if items.is_empty() {
        return Cow::Borrowed("[]");
    }
    format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(",")).into()
}

pub(crate) fn access_list(list: &[Access]) -> Cow<'static, str> {
    array(list, |Access { address, storage_keys }| {
        let keys = array(storage_keys, |key| format!(r#""{key:#x}""#));
        format!(r#"{{"address":"{address:#x}","storageKeys":{keys}}}"#)
    })
}

pub(crate) fn authorization_list(list: &[Authorization]) -> Cow<'static, str> {
    array(list, |Authorization { chain_id, address, nonce, signature: Signature { v, r, s } }| {
        let grant = format!(r#""chainId":"{chain_id:#x}","address":"{address:#x}","nonce":"{nonce:#x}""#);
        format!(r#"{{{grant},"yParity":"{v:#x}","r":"{r:#x}","s":"{s:#x}"}}"#)
    })
}

pub(super) fn extra<'a>(fields: impl IntoIterator<Item = &'a ExtraField>) -> Option<String> {
    let member = |field: &ExtraField| format!("{}:{}", Value::from(field.name.as_str()), field.json);
    let members: Vec<_> = fields.into_iter().map(member).collect();
    (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))
}

pub(super) fn read<T>(
    column: &'static str,
    text: Option<&str>,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, Unfit> {
    text.map(|text| parse(text).ok_or(Unfit { column })).transpose()
}

fn parse_array<T>(text: &str, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    serde_json::from_str::<Vec<Value>>(text).ok()?.iter().map(item).collect()
}

fn hex<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

pub(super) fn parse_access_list(text: &str) -> Option<Vec<Access>> {
    parse_array(text, |access| {
        let storage_keys = access["storageKeys"].as_array()?.iter().map(hex).collect::<Option<_>>()?;
        Some(Access { address: hex(&access["address"])?, storage_keys })
    })
}

pub(super) fn parse_authorization_list(text: &str) -> Option<Vec<Authorization>> {
    parse_array(text, |grant| {
        Some(Authorization {
            chain_id: hex(&grant["chainId"])?,
            address: hex(&grant["address"])?,
            nonce: hex::<U256>(&grant["nonce"])?.try_into().ok()?,
            signature: Signature { v: hex(&grant["yParity"])?, r: hex(&grant["r"])?, s: hex(&grant["s"])? },
        })
    })
}

/// Leaves the values as text, since they may be nested deeper than a parser follows.
pub(super) fn parse_extra(text: &str) -> Option<Extra> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    Some(members.into_iter().map(|(name, value)| ExtraField { name, json: value.get().into() }).collect())
}

/// `jsonb` keeps neither spacing nor the order of keys.
pub(super) fn is_same(left: &str, right: &str) -> bool {
    fn agree<T: PartialEq>(texts: [&str; 2], parse: impl Fn(&str) -> Option<T>) -> bool {
        matches!(texts.map(parse), [Some(left), Some(right)] if left == right)
    }
    agree([left, right], parse_extra) || agree([left, right], |text| text.parse::<Value>().ok())
}
