//! A node's address, which often contains its key.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

/// Displays as the scheme, host and port alone.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeUrl(Url);

impl NodeUrl {
    /// The error never quotes the text.
    pub fn parse(text: &str, schemes: [&str; 2]) -> Result<Self, String> {
        let [plain, secure] = schemes;
        let expected = format!("expected a URL that starts with {plain}:// or {secure}://");
        // Read as one, two URLs would send the second one's key to the first one's host.
        if text.contains(char::is_whitespace) || text.split([',', ';', '|']).skip(1).any(|rest| rest.contains("://")) {
            return Err("expected one URL without spaces; RPC_URL takes several, separated by commas".into());
        }
        let url = Url::parse(text).map_err(|error| format!("{expected} ({error})"))?;
        if !schemes.contains(&url.scheme()) {
            return Err(expected);
        }
        // `https://user:12/34@host` parses, with a piece of the password as its port.
        if url.username().is_empty() && url.port().is_some() && text.contains('@') {
            return Err("write `/`, `?`, `#` and `@` in a password as %2F, %3F, %23 and %40".into());
        }
        Ok(Self(url))
    }

    pub(crate) fn expose(&self) -> &Url {
        &self.0
    }

    pub(super) fn credentials(&self) -> Option<String> {
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        (!user.is_empty() || !password.is_empty())
            .then(|| percent_decode_str(&format!("{user}:{password}")).decode_utf8_lossy().into_owned())
    }

    /// Some providers put it there.
    fn keys_in_host(&self) -> impl Iterator<Item = &str> {
        self.0
            .domain()
            .unwrap_or_default()
            .split('.')
            .filter(|label| label.len() >= 20 && label.contains(|c: char| c.is_ascii_digit()))
    }

    /// Makes a node's words safe to print: one line of plain text, without any part of the URL that may be a key.
    pub(crate) fn scrub(&self, text: &str) -> String {
        const LONGEST: usize = 300;
        let url = &self.0;
        let parts = url.path().split('/').chain(url.query().unwrap_or_default().split(['&', '=']));
        let written = parts
            .chain(self.keys_in_host())
            .chain([url.username()])
            .filter(|part| part.len() >= 6)
            .chain(url.password());
        let mut secrets: Vec<String> =
            written.flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy().into()]).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

impl fmt::Display for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.keys_in_host().fold(self.0.origin().ascii_serialization(), |origin, key| origin.replace(key, "***")),
        )
    }
}

impl fmt::Debug for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_key_survives_display_or_a_node_that_echoes_it() {
        let url =
            NodeUrl::parse("https://me:p%40ss@node.example:8443/v2/PATHKEY?k=QUERYKEY", ["http", "https"]).unwrap();
        assert_eq!(format!("{url} {url:?}"), "https://node.example:8443 https://node.example:8443");
        assert_eq!(url.scrub("bad PATHKEY, QUERYKEY,\n\x1b[0m p@ss"), "bad ***, ***,  [0m ***");
        let url = NodeUrl::parse("https://0123456789abcdef0123456789abcdef.rpc.example", ["http", "https"]).unwrap();
        assert_eq!(url.to_string(), "https://***.rpc.example");
        assert!(NodeUrl::parse("https://me:12/34@node.example", ["http", "https"]).is_err());
    }
}
