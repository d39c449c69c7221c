//! Each binary encoder against PostgreSQL's own reading of the same value as text.

use std::fmt::Debug;

use alloy_primitives::{B256, U256, hex};
use blockhaul::dataset::copy::*;
use bytes::Bytes;
use futures::SinkExt;
use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use serde_json::Value;

use crate::support::Server;

fn sample<T: Debug>(edges: impl IntoIterator<Item = T>, strategy: &impl Strategy<Value = T>) -> Vec<T> {
    let mut runner =
        TestRunner::new_with_rng(ProptestConfig::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]));
    edges.into_iter().chain((0..2000).map(|_| strategy.new_tree(&mut runner).unwrap().current())).collect()
}

/// `from_text` turns the column `text` into the expected value, in SQL.
async fn assert_round_trip<F: Field, T>(
    values: &[T],
    value: impl Fn(&T) -> F::Value<'_>,
    text: impl Fn(&T) -> String,
    from_text: &str,
) {
    let mut out = RowWriter::default();
    for one in values {
        out.start_row(2);
        out.put::<Nullable<F>>("value", Some(value(one))).unwrap();
        out.put::<Bytea>("text", text(one).as_bytes()).unwrap();
    }
    out.start_row(2);
    out.put::<Nullable<F>>("value", None).unwrap();
    out.put::<Nullable<Bytea>>("text", None).unwrap();

    let server = Server::shared().await;
    let client = server.connect().await;
    client.batch_execute(&format!("CREATE TEMPORARY TABLE cases (value {}, text text)", F::SQL_TYPE)).await.unwrap();
    let mut sink = Box::pin(client.copy_in("COPY cases FROM STDIN BINARY").await.unwrap());
    sink.send(Bytes::from([HEADER, &out.finish().bytes, TRAILER].concat())).await.unwrap();
    assert_eq!(sink.as_mut().finish().await.unwrap(), values.len() as u64 + 1);
    let wrong = format!(
        "SELECT text, value::text FROM cases WHERE value::text IS DISTINCT FROM ({from_text})::{}::text",
        F::SQL_TYPE
    );
    let wrong: Vec<(String, String)> =
        client.query(&wrong, &[]).await.unwrap().iter().map(|row| (row.get(0), row.get(1))).collect();
    assert_eq!(wrong, []);
}

/// Of every length, and often with runs of zero digits.
fn amounts() -> Vec<U256> {
    let power = |exponent: u32| U256::from(10).pow(U256::from(exponent));
    let edges =
        (0..78).flat_map(|exponent| [power(exponent) - U256::ONE, power(exponent), power(exponent) + U256::ONE]);
    let any_amount =
        (any::<[u64; 4]>(), 0..256usize, 0..78u32, any::<bool>()).prop_map(move |(limbs, shift, zeros, is_round)| {
            let amount = U256::from_limbs(limbs) >> shift;
            if is_round { amount - amount % power(zeros) } else { amount }
        });
    sample(edges.chain([U256::MAX, U256::from(u64::MAX), U256::ONE << 64, U256::from(u128::MAX)]), &any_amount)
}

fn up_to(most: u64) -> Vec<u64> {
    sample([0, 1, most], &(0..=most, 0..64).prop_map(|(value, shift)| value >> shift))
}

#[tokio::test]
async fn amounts_from_0_to_2_pow_256_minus_1_are_exact() {
    assert_round_trip::<Uint256, _>(&amounts(), |n| *n, U256::to_string, "text").await;
    assert_round_trip::<Word, _>(&amounts(), |n| *n, |n| format!("\\x{n:064x}"), "text").await;
}

#[tokio::test]
async fn integers_are_exact_over_their_whole_range() {
    assert_round_trip::<SmallInt, _>(&up_to(255), |n| *n as u8, u64::to_string, "text").await;
    assert_round_trip::<Integer, _>(&up_to(i32::MAX as u64), |n| *n as usize, u64::to_string, "text").await;
    assert_round_trip::<BigInt, _>(&up_to(i64::MAX as u64), |n| *n, u64::to_string, "text").await;
    assert_round_trip::<Uint64, _>(&up_to(u64::MAX), |n| *n, u64::to_string, "text").await;
}

const LAST_SECOND: u64 = 9_224_318_015_999;

#[tokio::test]
async fn times_are_exact_to_the_end_of_the_calendar() {
    let from_text =
        "timestamptz 'epoch' + make_interval(days => (text::int8 / 86400)::int, secs => text::int8 % 86400)";
    assert_round_trip::<Timestamp, _>(&up_to(LAST_SECOND), |n| *n, u64::to_string, from_text).await;
}

#[tokio::test]
async fn bytes_and_lists_of_hashes_are_exact() {
    let bytes = sample([vec![], vec![0; 100_000]], &vec(any::<u8>(), 0..80));
    assert_round_trip::<Bytea, _>(&bytes, |bytes| bytes, |bytes| format!("\\x{}", hex::encode(bytes)), "text").await;

    let lists =
        sample([vec![], vec![B256::ZERO, B256::repeat_byte(255)]], &vec(any::<[u8; 32]>().prop_map(B256::from), 0..5));
    let text = |list: &Vec<B256>| {
        format!("{{{}}}", list.iter().map(|hash| format!(r#""\\x{hash:x}""#)).collect::<Vec<_>>().join(","))
    };
    assert_round_trip::<Hashes, _>(&lists, |list| list, text, "text").await;
}

#[tokio::test]
async fn json_is_exact() {
    let text = || vec(proptest::char::range('\u{1}', '\u{1f600}'), 0..6).prop_map(String::from_iter);
    let leaf = prop_oneof![any::<i64>().prop_map(Value::from), text().prop_map(Value::from), Just(Value::Null)];
    let json = vec((text(), vec(leaf, 0..3)), 0..3).prop_map(|members| Value::from_iter(members).to_string());
    assert_round_trip::<Jsonb, _>(&sample(["[]".into()], &json), |text| text, String::clone, "text").await;
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_never_wrapped() {
    let (mut out, unfit) = (RowWriter::default(), Err(Unfit { column: "c" }));
    assert_eq!(out.put::<BigInt>("c", 1 << 63), unfit);
    assert_eq!(out.put::<Integer>("c", 1 << 31), unfit);
    assert_eq!(out.put::<Timestamp>("c", LAST_SECOND + 1), unfit);
    assert_eq!(out.put::<Timestamp>("c", u64::MAX), unfit);
}
