//! The files in `docker/` and `grafana/`, against the programs that read them. `PROMETHEUS`, `PROMTOOL` and
//! `DOCKER_COMPOSE` name those; none needs a container engine.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Output,
    time::{Duration, SystemTime},
};

use blockhaul::config::{DatabaseChoice, Settings, catalog};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use url::Url;

use crate::support::*;

const ENV_EXAMPLE: &str = include_str!("../../.env.example");
const DASHBOARD: &str = include_str!("../../grafana/dashboards/blockhaul.json");
/// Has what a URL, a shell and a `.env` file each treat specially.
const PASSWORD: &str = "p@ss/w$rd #1%";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn stdout_of(output: &Output) -> String {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

async fn get(url: &str) -> reqwest::Result<String> {
    reqwest::Client::builder().no_proxy().build()?.get(url).send().await?.text().await
}

#[tokio::test]
async fn the_example_settings_load_unchanged_and_without_a_warning() {
    let (db, node) = (Db::new().await, TestNode::new().await);
    let finished = db.fast_sync(&node.url, TIP).with_file(".env", ENV_EXAMPLE).succeeds().await;
    finished.never_says("no setting").never_says("is not read");
    db.assert_clean().await;
    Blockhaul::new(&["sync"]).with_file(".env", ENV_EXAMPLE).exits_with(2).await.says(&["RPC_URL is not set"]);
}

#[test]
fn every_line_of_the_example_settings_is_read_by_blockhaul_or_by_compose() {
    let compose = fs::read_to_string(in_repository("docker/compose.yaml")).unwrap();
    let lines = ENV_EXAMPLE.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
    for line in lines {
        let (name, _) = line.trim_start_matches('#').split_once('=').expect(line);
        let is_setting = catalog::ALL.iter().any(|setting| name.ends_with(setting.name));
        assert!(is_setting || name == "COMPOSE_FILE" || compose.contains(&format!("${{{name}:")), "{line}");
    }
}

#[test]
fn the_build_context_has_every_file_that_is_compiled_in_and_no_settings() {
    let ignore = fs::read_to_string(in_repository(".dockerignore")).unwrap();
    let rules: Vec<_> = ignore.lines().filter(|line| !line.starts_with('#')).collect();
    // The last rule that matches decides.
    assert_eq!((rules[0], rules[rules.len() - 1]), ("*", "**/.env*"));
    let admitted: BTreeSet<_> = rules.iter().filter_map(|rule| rule.strip_prefix('!')).collect();
    assert!(admitted.iter().all(|path| in_repository(path).exists()), "{admitted:?}");

    let (mut paths, mut needed) = (vec![in_repository("src")], BTreeSet::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let source = fs::read_to_string(&path).unwrap_or_default();
        for upward in source.lines().filter(|line| line.contains("include_")).flat_map(|line| line.split('"')) {
            if upward.starts_with("../") {
                let included = path.with_file_name(upward).canonicalize().unwrap();
                let within = included.strip_prefix(in_repository("").canonicalize().unwrap()).unwrap();
                needed.insert(within.iter().next().unwrap().to_string_lossy().into_owned());
            }
        }
    }
    assert!(needed.contains("schema") && needed.iter().all(|path| admitted.contains(path.as_str())), "{needed:?}");
}

/// `docker compose config` in a copy of the files, with `.env` made from the example. The checkout may have a real one.
async fn compose_config(filled_in: &[(&str, &str)], arguments: &[&str]) -> Output {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("docker")).unwrap();
    fs::copy(in_repository("docker/compose.yaml"), folder.path().join("docker/compose.yaml")).unwrap();
    let fill = |text: String, (name, value): &(&str, &str)| {
        text.replace(&format!("\n{name}=\n"), &format!("\n{name}='{value}'\n"))
    };
    fs::write(folder.path().join(".env"), filled_in.iter().fold(ENV_EXAMPLE.into(), fill)).unwrap();
    let mut compose = Command::new(required_variable("DOCKER_COMPOSE"));
    compose.args(arguments).args(["config", "--format", "json"]).env_clear().env("HOME", folder.path());
    let mut output = compose.current_dir(&folder).output().await.unwrap();
    let copy = folder.path().canonicalize().unwrap();
    // The output is itself a compose file, in which `$` is doubled.
    let text = String::from_utf8_lossy(&output.stdout).replace("$$", "$");
    output.stdout = text.replace(copy.to_str().unwrap(), env!("CARGO_MANIFEST_DIR")).into();
    output
}

async fn compose_services(arguments: &[&str]) -> serde_json::Map<String, Value> {
    let filled_in =
        [("PGPASSWORD", PASSWORD), ("GRAFANA_PASSWORD", "other"), ("RPC_URL", "http://host.docker.internal:8545")];
    let config: Value = serde_json::from_str(&stdout_of(&compose_config(&filled_in, arguments).await)).unwrap();
    config["services"].as_object().unwrap().clone()
}

#[tokio::test]
#[ignore = "needs DOCKER_COMPOSE"]
async fn compose_refuses_to_start_without_either_password() {
    for (given, lacking) in [("PGPASSWORD", "GRAFANA_PASSWORD"), ("GRAFANA_PASSWORD", "PGPASSWORD")] {
        let output = compose_config(&[(given, PASSWORD)], &["--profile", "deploy"]).await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(lacking) && !error.contains(PASSWORD), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs DOCKER_COMPOSE"]
async fn compose_adds_three_services_by_profile_with_ports_on_loopback_and_mounts_that_exist() {
    assert_eq!(Vec::from_iter(compose_services(&[]).await.keys()), ["postgres"]);
    let services = compose_services(&["--profile", "deploy"]).await;
    assert_eq!(Vec::from_iter(services.keys()), ["blockhaul", "grafana", "postgres", "prometheus"]);
    for (name, service) in &services {
        let addresses: Vec<_> = items(&service["ports"]).iter().map(|port| &port["host_ip"]).collect();
        assert_eq!(addresses, ["127.0.0.1"], "{name}");
        assert_mounts_exist(service);
    }
}

/// The engine would put an empty folder in place of a missing file.
fn assert_mounts_exist(service: &Value) {
    for mount in items(&service["volumes"]).iter().filter(|mount| mount["type"] == "bind") {
        assert!(Path::new(mount["source"].as_str().unwrap()).exists() && mount["read_only"] == true, "{mount}");
    }
}

#[tokio::test]
#[ignore = "needs DOCKER_COMPOSE"]
async fn compose_has_a_citus_cluster_whose_nodes_are_all_registered_and_only_the_coordinator_published() {
    let services = compose_services(&["--profile", "citus"]).await;
    let nodes = ["citus", "citus-worker-1", "citus-worker-2"];
    assert_eq!(Vec::from_iter(services.keys()), ["citus", "citus-setup", nodes[1], nodes[2], "postgres"]);
    services.values().for_each(assert_mounts_exist);
    let setup = fs::read_to_string(in_repository("docker/citus.sql")).unwrap();
    for name in nodes {
        let node = &services[name];
        assert!(setup.contains(&format!("('{name}', 5432)")), "{name}");
        assert_eq!(services["citus-setup"]["depends_on"][name]["condition"], "service_healthy");
        assert_eq!([&node["environment"]["POSTGRES_PASSWORD"], &node["environment"]["PGPASSWORD"]], [PASSWORD; 2]);
        assert_eq!(node["volumes"][0]["source"], name);
        let addresses: Vec<_> = items(&node["ports"]).iter().map(|port| &port["host_ip"]).collect();
        assert_eq!(addresses, ["127.0.0.1"][..usize::from(name == "citus")], "{name}");
    }
}

#[tokio::test]
#[ignore = "needs DOCKER_COMPOSE"]
async fn compose_gives_blockhaul_its_node_and_the_servers_password_whatever_is_in_it() {
    let services = compose_services(&["--profile", "deploy"]).await;
    assert_eq!(services["postgres"]["environment"]["POSTGRES_PASSWORD"], PASSWORD);
    assert_eq!(services["blockhaul"]["extra_hosts"], json!(["host.docker.internal=host-gateway"]));
    let environment = services["blockhaul"]["environment"].as_object().unwrap();
    assert_eq!(environment["GRAFANA_PASSWORD"], "");

    let environment = environment.iter().map(|(name, value)| (name.clone(), value.as_str().unwrap().into()));
    let settings = Settings::load(Vec::new(), environment.collect(), TempDir::new().unwrap().path()).unwrap();
    let (nodes, _) = settings.chains().unwrap()[0].endpoints().unwrap();
    assert_eq!(nodes[0].to_string(), "http://host.docker.internal:8545");
    let DatabaseChoice::Server(url) = settings.database().unwrap() else { panic!("DATABASE_URL is not set") };
    assert_eq!(url.to_string(), "postgres://blockhaul@postgres/blockhaul");
    assert_eq!(url.password(), Some(PASSWORD.as_bytes()));
}

fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new(required_variable("PROMTOOL"));
    command.args(arguments).current_dir(in_repository("grafana"));
    command
}

#[tokio::test]
#[ignore = "needs PROMTOOL"]
async fn promtool_passes_the_configuration_the_rules_and_their_unit_tests() {
    for arguments in [
        &["check", "config", "--lint-fatal", "prometheus.yml"][..],
        &["check", "rules", "--lint-fatal", "rules/alerts.yml"],
        &["test", "rules", "rules/alerts.test.yml"],
    ] {
        assert!(stdout_of(&promtool(arguments).output().await.unwrap()).contains("SUCCESS"));
    }
}

/// Scrapes one address, often, and evaluates the shipped rules.
struct Prometheus {
    address: String,
    started: u64,
    _process: Child,
    folder: TempDir,
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Prometheus {
    async fn scraping(target: &str) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [in_repository("grafana/rules/alerts.yml")],
            "scrape_configs": [{"job_name": "blockhaul", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new(required_variable("PROMETHEUS"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
        command.current_dir(&folder).stderr(fs::File::create(folder.path().join("log")).unwrap());
        let process = command.kill_on_drop(true).spawn().unwrap();
        let prometheus = Self { address, started: unix_time(), _process: process, folder };
        let ready = format!("http://{}/-/ready", prometheus.address);
        eventually("Prometheus is ready", async || get(&ready).await.is_ok_and(|text| text.contains("Ready"))).await;
        prometheus.wait_for("up").await;
        prometheus
    }

    async fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let url = Url::parse_with_params(&format!("http://{}/api/v1/{path}", self.address), parameters).unwrap();
        let mut answer: Value = serde_json::from_str(&get(url.as_str()).await.unwrap()).unwrap();
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        answer["data"].take()
    }

    async fn now(&self, query: &str) -> Vec<Value> {
        items(&self.api("query", &[("query", query)]).await["result"]).to_vec()
    }

    async fn wait_for(&self, query: &str) {
        eventually(query, async || !self.now(query).await.is_empty()).await;
    }

    /// Whether a graph of the whole run would show a number.
    async fn has_data(&self, query: &str) -> bool {
        let (start, end) = (self.started.to_string(), (unix_time() + 1).to_string());
        let graph = self.api("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", "1")]).await;
        let mut points = items(&graph["result"]).iter().flat_map(|series| items(&series["values"]));
        points.any(|point| point[1].as_str().unwrap().parse::<f64>().unwrap().is_finite())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Prometheus said:\n{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}

/// The series that a query reads. One of them may be misspelt and the query still return data, through `or` or `unless`.
fn selectors(query: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let starts = ["blockhaul_", "process_", "up{", "ALERTS{"].into_iter().flat_map(|name| query.match_indices(name));
    let selector = |(start, _)| {
        let from: &str = &query[start..];
        let after = from.trim_start_matches(is_name);
        let labels = if after.starts_with('{') { after.find('}').unwrap() + 1 } else { 0 };
        &from[..from.len() - after.len() + labels]
    };
    starts.filter(|&(start, _)| !query[..start].ends_with(is_name)).map(selector).collect()
}

/// Takes a sync through a backfill with an outage and a wrong answer, to the tip, and through a deep reorg.
async fn eventful_sync(db: &Db, node: &TestNode, address: &str, prometheus: &Prometheus) -> Running {
    // A counter shows a rate only if it was scraped before it moved.
    node.on_request(|_| Reply::Delayed(Duration::from_secs(2)));
    let running = db.sync(&node.url).with("HTTP_ADDR", address).with("PARTITION_BLOCKS", 50).start();
    prometheus.wait_for("blockhaul_rpc_calls_total").await;
    node.behave();
    prometheus.wait_for(r#"blockhaul_phase{phase="at_tip"} == 1"#).await;
    assert_eq!(prometheus.now(r#"ALERTS{alertstate="firing"}"#).await, [] as [Value; 0]);

    node.sometimes(1, 1, |_| Reply::status(503, "busy"));
    node.set_chain(&node.chain().extended(TIP + 5, TRANSACTIONS, 0));
    db.wait_for_tip(&node.chain()).await;
    node.sometimes(1, 1, |request| {
        request.answer_each(|call, mut answer| {
            if call.is_block() {
                answer["result"]["gasLimit"] = "0x1".into();
            }
            answer
        })
    });
    node.set_chain(&node.chain().extended(TIP + 10, TRANSACTIONS, 0));
    db.wait_for_tip(&node.chain()).await;
    node.set_chain(&node.chain().truncated(TIP - 10).extended(TIP + 15, TRANSACTIONS, 1));
    db.wait_for_tip(&node.chain()).await;
    running
}

#[tokio::test]
#[ignore = "needs PROMETHEUS"]
async fn a_scraped_sync_gives_data_to_every_dashboard_query_and_every_rule() {
    let (db, node, address) = (Db::new().await, TestNode::new().await, format!("127.0.0.1:{}", free_port()));
    let prometheus = Prometheus::scraping(&address).await;
    let running = eventful_sync(&db, &node, &address, &prometheus).await;
    for alert in ["BlockhaulVerificationFailed", "BlockhaulDeepReorg"] {
        prometheus.wait_for(&format!(r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#)).await;
    }

    // The variables get their values as in Grafana, each from those before it.
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let mut variables = vec![("$__rate_interval".to_owned(), "1m".to_owned())];
    let expand = |query: &Value, variables: &[(String, String)]| {
        variables.iter().fold(query.as_str().unwrap().to_owned(), |query, (name, value)| query.replace(name, value))
    };
    for variable in items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let query = expand(&variable["query"], &variables);
        let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (series, label) = arguments.and_then(|arguments| arguments.rsplit_once(", ")).expect(&query);
        let values = prometheus.api(&format!("label/{label}/values"), &[("match[]", series)]).await;
        let [value] = items(&values) else { panic!("{query} gives {values}") };
        variables.push((format!("${}", variable["name"].as_str().unwrap()), value.as_str().unwrap().into()));
    }

    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]) {
        // Collapsing a row would move its panels out of this test's sight.
        assert!(items(&panel["panels"]).is_empty(), "{}", panel["title"]);
        assert_eq!(items(&panel["targets"]).is_empty(), panel["type"] == "row", "{}", panel["title"]);
        queries.extend(items(&panel["targets"]).iter().map(|target| expand(&target["expr"], &variables)));
    }
    let groups = prometheus.api("rules", &[]).await;
    let rules = items(&groups["groups"][0]["rules"]);
    assert!(!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok"), "{groups}");

    let mut wanted: BTreeSet<_> = queries.iter().map(String::as_str).collect();
    for query in wanted.clone().into_iter().chain(rules.iter().map(|rule| rule["query"].as_str().unwrap())) {
        assert!(!selectors(query).is_empty(), "{query}");
        wanted.extend(selectors(query));
    }
    let mut empty = Vec::new();
    for query in wanted {
        if !prometheus.has_data(query).await {
            empty.push(query);
        }
    }
    assert!(empty.is_empty(), "no data from:\n{}", empty.join("\n"));
    running.stop().await;
}

#[tokio::test]
#[ignore = "needs PROMTOOL"]
async fn promtool_passes_the_metrics_of_a_running_sync() {
    let (db, node, address) = (Db::new().await, TestNode::new().await, format!("127.0.0.1:{}", free_port()));
    let running = db.sync(&node.url).with("HTTP_ADDR", &address).start();
    db.wait_for_tip(&node.chain()).await;
    let metrics = get(&format!("http://{address}/metrics")).await.unwrap();
    assert!(metrics.contains("blockhaul_rows_total{"), "{metrics}");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, metrics).unwrap();
    stdout_of(&promtool(&["check", "metrics"]).stdin(file.reopen().unwrap()).output().await.unwrap());
    running.stop().await;
}
