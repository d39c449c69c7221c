//! PostgreSQL's binary `numeric` as decimal text. Both are in a power of ten, so no size needs arithmetic.

/// Appends what `::text` would give. `None` if `bytes` are no `numeric`.
pub(super) fn write(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [_count, weight, sign, scale, groups @ ..] = bytes.as_chunks::<2>().0 else { return None };
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), u16::from_be_bytes(*scale));
    let (prefix, is_finite) = match u16::from_be_bytes(*sign) {
        0x0000 => ("", true),
        0x4000 => ("-", true),
        0xc000 => ("NaN", false),
        0xd000 => ("Infinity", false),
        0xf000 => ("-Infinity", false),
        _ => return None,
    };
    out.extend_from_slice(prefix.as_bytes());
    if !is_finite {
        return Some(());
    }
    // The four digits that count this power of 10,000.
    let digits = |power: i32| {
        let group = usize::try_from(weight - power).ok().and_then(|at| groups.get(at));
        let group = group.map_or(0, |group| u16::from_be_bytes(*group));
        [1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8)
    };
    let highest = digits(weight.max(0));
    out.extend_from_slice(&highest[highest[..3].iter().take_while(|&&digit| digit == b'0').count()..]);
    (0..weight).rev().for_each(|power| out.extend_from_slice(&digits(power)));
    if scale > 0 {
        out.push(b'.');
        out.extend((1..).flat_map(|place| digits(-place)).take(scale.into()));
    }
    Some(())
}

/// The number in `text` times ten to the `scale`, if that is whole and has at most `precision` digits.
pub(super) fn unscaled(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0').as_bytes();
    let places = (0..usize::from(scale)).map(|place| fraction.get(place).copied().unwrap_or(b'0'));
    let mut digits = whole.trim_start_matches('-').bytes().chain(places);
    let magnitude = digits
        .try_fold(0i128, |number, digit| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into()))?;
    let fits = fraction.len() <= scale.into() && magnitude < 10i128.pow(precision.into());
    fits.then_some(if whole.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_never_rounded_or_wrapped() {
        assert_eq!(unscaled("-0.250", 4, 2), Some(-25));
        assert_eq!(unscaled(&"9".repeat(38), 38, 0), Some(10i128.pow(38) - 1));
        for unfit in ["0.255", "100", "NaN", "-Infinity", &"9".repeat(78)] {
            assert_eq!(unscaled(unfit, 4, 2), None, "{unfit}");
        }
    }
}
