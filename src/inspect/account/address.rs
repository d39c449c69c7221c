//! An address as people type it.

use alloy_primitives::Address;

const DIGITS: usize = 40;

/// The error never quotes the text, which may be a key or a URL in the wrong place.
pub fn parse_address(text: &str) -> Result<Address, String> {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let hint = if digits.ends_with(".eth") { "; ENS names are not resolved" } else { "" };
        return Err(format!("an address has only the digits 0 to 9 and a to f, after an optional 0x{hint}"));
    }
    let wrong_length = |_| format!("an address has {DIGITS} hexadecimal digits, and this one has {}", digits.len());
    let address: Address = digits.parse().map_err(wrong_length)?;
    let has_checksum = digits != digits.to_lowercase() && digits != digits.to_uppercase();
    if has_checksum && address.to_checksum(None)[2..] != *digits {
        return Err("the address's letter case is not its EIP-55 checksum, so it probably has a typo. \
                    If it is right, write it in lower case."
            .into());
    }
    Ok(address)
}
