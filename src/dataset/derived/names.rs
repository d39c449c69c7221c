//! SQL names for contracts' events and parameters. None needs quotes, and PostgreSQL cuts none short.

use alloy_primitives::{hex, keccak256};

const LONGEST: usize = 63;

/// What PostgreSQL 14 to 18 refuse as a bare column or table name, and its system columns.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary both case cast check \
    collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except \
    false fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull join \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer \
    overlaps placing primary references returning right select session_user similar some symmetric system_user table \
    tablesample then to trailing true union unique user using variadic verbose when where window with \
    cmax cmin ctid tableoid xmax xmin";

/// `sqrtPriceX96` becomes `sqrt_price_x96`, and `_tokenURI` becomes `token_uri`.
pub fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let letters = name.as_bytes();
    for (at, &letter) in letters.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| letters[at]), letters.get(at + 1));
        let begins_word = letter.is_ascii_uppercase()
            && (!before.is_some_and(|before| before.is_ascii_uppercase()) || after.is_some_and(u8::is_ascii_lowercase));
        if (begins_word || !letter.is_ascii_alphanumeric()) && !snake.is_empty() && !snake.ends_with('_') {
            snake.push('_');
        }
        if letter.is_ascii_alphanumeric() {
            snake.push(letter.to_ascii_lowercase().into());
        }
    }
    snake.trim_end_matches('_').into()
}

/// A reserved word gains an underscore, and a name that is too long ends in a hash of the whole.
pub fn fit(name: &str) -> String {
    if name.len() > LONGEST {
        format!("{}_{}", &name[..LONGEST - 9], hex::encode(&keccak256(name)[..4]))
    } else if RESERVED.split_ascii_whitespace().any(|word| word == name) {
        format!("{name}_")
    } else {
        name.into()
    }
}

/// Distinct names for parameters, none of which is among `ours`.
pub(super) fn columns<'a>(parameters: impl Iterator<Item = &'a str>, ours: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (position, parameter) in parameters.enumerate() {
        let mut name = match snake_case(parameter) {
            name if name.is_empty() => format!("arg{position}"),
            name if name.starts_with(|first: char| first.is_ascii_digit()) => format!("arg_{name}"),
            name if ours.contains(&name.as_str()) => format!("{name}_"),
            name => name,
        };
        while names.contains(&fit(&name)) {
            name = format!("{}_{position}", name.trim_end_matches('_'));
        }
        names.push(fit(&name));
    }
    names
}

/// Distinct JSON keys for a tuple's members, which keep their names.
pub(super) fn keys<'a>(members: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for (position, member) in members.enumerate() {
        let mut key = if member.is_empty() { format!("arg{position}") } else { member.into() };
        while keys.contains(&key) {
            key = format!("{key}_{position}");
        }
        keys.push(key);
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_told_apart_as_people_read_them() {
        let names = ["amount0In", "sqrtPriceX96", "_tokenURI", "ERC20Transfer", "URI", "NFTMinted", "a__b$", "my-pool"];
        let snake =
            ["amount0_in", "sqrt_price_x96", "token_uri", "erc20_transfer", "uri", "nft_minted", "a_b", "my_pool"];
        assert_eq!(names.map(snake_case), snake);
    }

    #[test]
    fn every_parameter_gets_a_name_of_its_own() {
        let (long, longer) = ("x".repeat(70), "x".repeat(71));
        let parameters = ["from", "_from", "", "arg2", "xmin", "logIndex", "_0", &long, &longer];
        let names = columns(parameters.into_iter(), &["log_index"]);
        assert_eq!(names[..7], ["from_", "from_1", "arg2", "arg2_3", "xmin_", "log_index_", "arg_0"]);
        assert!(names[7] != names[8] && names[7].len() == LONGEST);
    }
}
