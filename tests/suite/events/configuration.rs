use serde_json::json;

use super::*;

fn abi() -> serde_json::Value {
    let input = |name, kind, indexed| json!({"name": name, "type": kind, "indexed": indexed});
    let inputs = [input("from", "address", true), input("to", "address", true), input("value", "uint256", false)];
    json!([
        {"type": "function", "name": "f", "inputs": [{"name": "", "type": "Library.Kind storage"}]},
        {"type": "event", "name": "Transfer", "anonymous": false, "inputs": inputs},
        {"type": "event", "name": "Note", "anonymous": true, "inputs": []},
    ])
}

#[tokio::test]
async fn an_abi_loads_however_it_was_saved() {
    let (db, node, text) = (Db::new().await, TestNode::of(chain().truncated(20)).await, abi().to_string());
    let forms = [
        format!("\u{feff}{:#}\n\n", abi()).replace('\n', "\r\n"),
        json!({"_format": "hh-sol-artifact-1", "abi": abi()}).to_string(),
        json!({"output": {"abi": abi()}}).to_string(),
        json!({"status": "1", "result": text}).to_string(),
        json!({"result": [{"SourceCode": "", "ABI": text}]}).to_string(),
        json!([
            "function f() view returns (uint)",
            "event Transfer(address indexed from, address indexed to, uint value);"
        ])
        .to_string(),
    ];
    let toml = format!("[[Chains.{CHAIN}.Contracts]]\r\nName = 'ERC20'\r\nABI = 'abi/token.json'\r\n");
    for (round, form) in forms.iter().enumerate() {
        let run = db.fast_sync(&node.url, 19).configured(&toml).with_file("abi/token.json", form).succeeds().await;
        assert!(!run.all().contains("anew"), "form {round}");
        assert_has_transfers(&db, &node.chain(), |_, _| true).await;
    }
}

#[tokio::test]
async fn a_mistake_names_the_file_the_line_and_the_fix_before_anything_is_written() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let second = format!("[[chains.{CHAIN}.contracts]]\nabi = 'abi.json'\nname =");
    let handler = format!("[[chains.{CHAIN}.handlers]]\nname = 'h'\napply = 'abi.json'\nunwind = 'abi.json'");
    let factory = |contract, parameter| {
        format!("factory = {{ contract = '{contract}', event = 'Transfer', parameter = '{parameter}' }}")
    };
    for (lines, line, message) in [
        ("adress = '0x'", 4, "unknown key \"adress\"; did you mean address?"),
        ("events = ['Transfer', 'Transfr']", 4, "token has no event \"Transfr\"; did you mean Transfer?"),
        ("events = 'Note'", 4, "it is anonymous"),
        ("events = ['Bad(uint257 a)']", 4, "no Solidity type"),
        ("events = ['Approval(address,address,uint256)']", 4, "write `indexed` after"),
        ("events = ['Bad(']", 4, "is no event signature"),
        (
            "address = [\n'0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2',\n'0xc02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2']",
            6,
            "EIP-55 checksum",
        ),
        ("address = '0x1234'", 4, "this one has 4"),
        ("address = 0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2", 4, "an address goes in quotes"),
        ("address = []", 4, "leave `address` out"),
        ("start_block = -1", 4, "expected a whole number"),
        ("indexes = ['vlaue']", 4, "did you mean value?"),
        (&factory("tokn", "to"), 4, "did you mean token?"),
        (&factory("token", "value"), 4, "no parameter \"value\" of type address"),
        (&factory("token", "to"), 1, "in a circle"),
        (&format!("{second} 'Token'"), 4, "another contract is named token"),
        (&format!("{second} 'logs_1'"), 4, "logs_1_transfer is taken"),
        (&format!("{} 'b'", second.replace("abi.json", "absent.json")), 5, "cannot read absent.json"),
        (
            &format!("{} 'b'", second.replace("abi.json", "blockhaul.toml")),
            5,
            "cannot use blockhaul.toml: it is not JSON",
        ),
        (&handler, 6, "never uses :first_block"),
        ("[[contracts]]", 4, "write it as [[chains.mainnet.contracts]]"),
    ] {
        let toml = format!("[[chains.{CHAIN}.contracts]]\nname = 'token'\nabi = 'abi.json'\n{lines}");
        let run = db.sync(&node.url).configured(&toml).with_file("abi.json", abi().to_string()).exits_with(2).await;
        run.says(&[&format!("blockhaul.toml, line {line}"), message]);
    }
    assert!(node.take_calls().is_empty());
    db.sync(&node.url).only_events().exits_with(2).await.says(&["blockhaul.toml has no [[chains."]);
    assert!(!db.exists().await);

    db.blockhaul(&["migrate"]).succeeds().await;
    db.run("CREATE TABLE erc20_transfer AS SELECT 1 AS mine").await;
    db.sync(&node.url)
        .configured(&tokens())
        .exits_with(2)
        .await
        .says(&["a table erc20_transfer that is not blockhaul's"]);
    assert_eq!(db.value("TABLE erc20_transfer").await, "1");
}
