use alloy_primitives::{I256, U256};

use super::*;

async fn load(toml: &str, logs: Vec<Log>) -> Db {
    let (db, node) = (Db::new().await, TestNode::of(chain_of([logs])).await);
    db.fast_sync(&node.url, 1).configured(toml).succeeds().await;
    db
}

/// Those of the parameters.
async fn columns(db: &Db, table: &str) -> Vec<String> {
    db.rows(&format!("SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 5 ORDER BY attnum")).await
}

#[tokio::test]
async fn each_integer_width_gets_the_smallest_type_and_keeps_its_extremes_and_random_values() {
    let (widths, mut rng) = ((8..=256).step_by(8), fastrand::Rng::with_seed(3));
    let parameters: Vec<_> = widths.clone().map(|bits| format!("uint{bits} u{bits}, int{bits} i{bits}")).collect();
    let signature = format!("All({})", parameters.join(", "));
    let row = |round| -> Vec<String> {
        let pair = |bits: usize| {
            let (top, random) =
                (U256::MAX >> (256 - bits), U256::from_limbs([(); 4].map(|()| rng.u64(..))) >> rng.usize(..256));
            let half = I256::from_raw(top >> 1);
            let (unsigned, signed) = match round {
                0 => (top, half),
                1 => (U256::ZERO, -half - I256::ONE),
                2 => (U256::ONE, I256::MINUS_ONE),
                _ => (random & top, I256::from_raw(random << (256 - bits)).asr(256 - bits)),
            };
            [unsigned.to_string(), signed.to_string()]
        };
        widths.clone().flat_map(pair).collect()
    };
    let rows: Vec<_> = (0..24).map(row).collect();
    let logs = rows.iter().map(|row| emit(address(1), &signature, &row.iter().map(String::as_str).collect::<Vec<_>>()));
    let db = load(&contract("c", &signature, ""), logs.collect()).await;

    let stored = db.rows("SELECT * FROM c_all ORDER BY log_index").await;
    assert_eq!(
        stored.iter().map(|row| row.splitn(6, '|').last().unwrap()).collect::<Vec<_>>(),
        rows.iter().map(|row| row.join("|")).collect::<Vec<_>>()
    );
    let types = columns(&db, "c_all").await;
    for expected in [
        "u8 smallint",
        "i16 smallint",
        "u16 integer",
        "i32 integer",
        "u32 bigint",
        "u56 bigint",
        "i64 bigint",
        "u64 numeric(20,0)",
        "i72 numeric(22,0)",
        "u256 numeric(78,0)",
        "i256 numeric(77,0)",
    ] {
        assert!(types.iter().any(|found| found == expected), "{expected} in {types:?}");
    }
}

#[tokio::test]
async fn arrays_tuples_and_indexed_hashes_keep_every_digit() {
    let signature = "Mixed(string indexed label, uint256[] indexed list, int24 indexed tick, bool ok, bytes3 tag, int128[] \
                     deltas, address[2] pair, string[] words, uint8[] none, (uint256, (bytes, bool)[]) order, int8[][] grid, (uint8) one)";
    let (max, one) = (U256::MAX.to_string(), address(1).to_string());
    let (pair, order) = (format!("[{one}, {one}]"), format!("({max}, [(0xff, true)])"));
    let arguments = [
        "hi",
        "[1]",
        "-887272",
        "true",
        "0xabcdef",
        "[-1, 170141183460469231731687303715884105727]",
        &pair,
        "[a, b]",
        "[]",
        &order,
        "[[-128], []]",
        "(7)",
    ];
    let db = load(
        &contract("c", signature, "indexes = ['label', 'words', 'order']"),
        vec![emit(address(1), signature, &arguments)],
    )
    .await;
    let types = [
        "label bytea",
        "list bytea",
        "tick integer",
        "ok boolean",
        "tag bytea",
        "deltas numeric(39,0)[]",
        "pair bytea[]",
        "words text[]",
        "none smallint[]",
        "order_ jsonb",
        "grid jsonb",
        "one jsonb",
    ];
    assert_eq!(columns(&db, "c_mixed").await, types);
    let row =
        db.value("SELECT label, tick, ok, tag, deltas, pair[2], words, none, order_, grid, one FROM c_mixed").await;
    let expected = format!(
        r#"\x{:x}|-887272|t|\xabcdef|{{-1,170141183460469231731687303715884105727}}|\x{:x}|{{a,b}}|{{}}|{{"arg0": "{max}", "arg1": [{{"arg0": "0xff", "arg1": true}}]}}|[["-128"], []]|{{"arg0": "7"}}"#,
        keccak256("hi"),
        address(1)
    );
    assert_eq!(row, expected);
}

#[tokio::test]
async fn no_chain_data_stops_the_sync_and_what_does_not_decode_is_kept() {
    let (named, nested) = ("Named(string name, string[] all)", "Nested(uint256[][] lists)");
    let with_name = |name: &[u8]| {
        let name = DynSolValue::Bytes(name.into());
        let data = DynSolValue::Tuple(vec![name.clone(), DynSolValue::Array(vec![name])]).abi_encode_params();
        Log { data, ..emit(address(1), named, &["", "[]"]) }
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let long: String = std::iter::repeat_with(|| rng.alphanumeric()).take(20_000).collect();
    let words = |words: &[usize]| words.iter().flat_map(|&word| U256::from(word).to_be_bytes::<32>()).collect();
    // 3,000 offsets that all point at one list of 3,000.
    let bomb = words(&[&[32, 3000][..], &[32 * 3000; 3000], &[3000], &[1; 3000]].concat());
    let transfer = emit(address(1), TRANSFER, &[&address(2).to_string(), &address(3).to_string(), "5"]);
    let (mut of_nft, mut dirty) = (Log { data: Vec::new(), ..transfer.clone() }, transfer.clone());
    of_nft.topics.push(B256::with_last_byte(5));
    dirty.topics[1] = B256::repeat_byte(1);
    let logs = vec![
        with_name(b"a\0b\xffc"),
        with_name(long.as_bytes()),
        Log { data: words(&[usize::MAX, 0]), ..with_name(b"") },
        Log { data: bomb, ..emit(address(1), nested, &["[]"]) },
        transfer.clone(),
        of_nft,
        dirty,
        Log { data: vec![0; 31], ..transfer },
    ];
    let at_one = format!("address = '{}'", address(1));
    let toml = [
        contract("a", named, "indexes = 'name'"),
        contract("b", nested, ""),
        tokens(),
        contract("one", TRANSFER, &at_one),
    ];
    let db = load(&toml.concat(), logs).await;

    assert_eq!(
        db.rows("SELECT name, all_[1] = name FROM a_named ORDER BY log_index").await,
        ["a\u{fffd}b\u{fffd}c|t".into(), format!("{long}|t")]
    );
    assert_eq!(
        db.rows("SELECT log_index FROM erc20_transfer UNION ALL SELECT log_index FROM one_transfer").await,
        ["4", "4"]
    );
    let failures = [
        "a_named|2|its data has offsets or lengths beyond its size",
        "b_nested|3|its data has offsets or lengths beyond its size",
        "erc20_transfer|6|from_ is no address",
        "erc20_transfer|7|its data is too short",
        "one_transfer|5|it has 4 topics, not 3",
        "one_transfer|6|from_ is no address",
        "one_transfer|7|its data is too short",
    ];
    assert_eq!(db.rows("SELECT table_name, log_index, reason FROM blockhaul_undecoded ORDER BY 1, 2").await, failures);
    db.blockhaul(&["status"]).succeeds().await.says(&["3 log(s) of one_transfer", "2 log(s) of erc20_transfer"]);
    db.blockhaul(&["rollback", "--block=0", "-y"]).succeeds().await;
    assert_eq!(db.value("SELECT count(*) FROM blockhaul_undecoded").await, "0");
}

#[tokio::test]
async fn every_name_is_distinct_whole_and_needs_no_quotes() {
    let keywords = Db::new().await.rows("SELECT word FROM pg_get_keywords() WHERE catcode IN ('R', 'T')").await;
    let words = format!("Words({})", keywords.iter().map(|word| format!("bool {word}")).collect::<Vec<_>>().join(", "));
    let (long, nft) = ("Long".repeat(20), TRANSFER.replace("uint256", "uint256 indexed"));
    let events = [
        &*words,
        "Odd(uint, uint blockNumber, uint xmin)",
        "Pay(uint8 a)",
        "Pay(uint16 a)",
        TRANSFER,
        &nft,
        &format!("{long}A()"),
        &format!("{long}B()"),
    ];
    let db = load(&contract("MyToken", &events.join("', '"), ""), Vec::new()).await;

    let tables = db.rows("SELECT name FROM blockhaul_tables WHERE to_regclass(name) IS NOT NULL AND name NOT LIKE '%long%' ORDER BY 1").await;
    let pay = |types| format!("my_token_pay_{}", &format!("{:x}", keccak256(format!("Pay({types})")))[..8]);
    let mut expected = [
        "my_token_odd".into(),
        pay("uint8"),
        pay("uint16"),
        "my_token_transfer_ddf252ad_3".into(),
        "my_token_transfer_ddf252ad_4".into(),
        "my_token_words".into(),
    ];
    expected.sort();
    assert_eq!(tables, expected);
    assert_eq!(db.value("SELECT count(*) FROM pg_class WHERE relname IN (SELECT name FROM blockhaul_tables WHERE name LIKE '%long%') AND relnamespace = current_schema()::regnamespace").await, "2");
    assert_eq!(
        columns(&db, "my_token_odd").await,
        ["arg0", "block_number_", "xmin_"].map(|name| format!("{name} numeric(78,0)"))
    );
    let names: Vec<_> =
        columns(&db, "my_token_words").await.iter().map(|column| column.replace(" boolean", "")).collect();
    assert_eq!(names, keywords.iter().map(|word| format!("{word}_")).collect::<Vec<_>>());
}

#[tokio::test]
async fn token_transfers_have_all_three_standards_whether_loaded_with_the_chain_or_later() {
    let [operator, from, to] = [1, 2, 3].map(|number| address(number).to_string());
    let parties = "address indexed operator, address indexed from, address indexed to";
    let logs = vec![
        emit(address(9), TRANSFER, &[&from, &to, "50"]),
        emit(address(9), &TRANSFER.replace("uint256", "uint256 indexed"), &[&from, &to, "7"]),
        emit(
            address(9),
            &format!("TransferSingle({parties}, uint256 id, uint256 value)"),
            &[&operator, &from, &to, "8", "60"],
        ),
        emit(
            address(9),
            &format!("TransferBatch({parties}, uint256[] ids, uint256[] values)"),
            &[&operator, &from, &to, "[1, 2]", "[10, 20]"],
        ),
    ];
    let (db, node) = (Db::new().await, TestNode::of(chain_of([logs])).await);
    let (later, datasets) = (db.sibling("_later").await, "blocks,transactions,logs,withdrawals,token_transfers");
    later.fast_sync(&node.url, 1).succeeds().await;
    for db in [db, later] {
        db.fast_sync(&node.url, 1).with("DATASETS", datasets).succeeds().await;
        let query = "SELECT log_index, batch_index, standard, get_byte(from_address, 19), get_byte(to_address, 19), token_id, amount
                     FROM token_transfers ORDER BY 1, 2";
        let rows = [
            "0|0|erc20|2|3|NULL|50",
            "1|0|erc721|2|3|7|1",
            "2|0|erc1155|2|3|8|60",
            "3|0|erc1155|2|3|1|10",
            "3|1|erc1155|2|3|2|20",
        ];
        assert_eq!(db.rows(query).await, rows);
    }
}

#[tokio::test]
async fn a_signature_may_name_the_members_of_its_tuples() {
    let named = "event Filled ( tuple(uint8 kind, (bool isFinal)[] flags)[] offer, address payable indexed maker );";
    let log =
        emit(address(1), "Filled((uint8,(bool)[])[], address indexed)", &["[(1, [(true)])]", &address(2).to_string()]);
    let db = load(&contract("c", named, ""), vec![log]).await;
    assert_eq!(
        db.value("SELECT offer, get_byte(maker, 19) FROM c_filled").await,
        r#"[{"kind": "1", "flags": [{"isFinal": true}]}]|2"#
    );
}
