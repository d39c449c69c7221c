//! The text of `jsonb` columns, in JSON-RPC's own shape.

use std::borrow::Cow;

use crate::chain::{Access, Authorization, ExtraField, Signature};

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
    let member = |field: &ExtraField| format!("{}:{}", serde_json::Value::from(field.name.as_str()), field.json);
    let members: Vec<_> = fields.into_iter().map(member).collect();
    (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))
}
