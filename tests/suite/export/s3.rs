//! A real S3 server, on loopback. `SEAWEEDFS` names its program, `weed`.

use std::{process::Stdio, time::Duration};

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, aws::AmazonS3Builder};
use serde_json::json;
use tokio::process::{Child, Command};

use super::*;

const KEY_ID: &str = "exporter";
const SECRET: &str = "S3SECRET";

struct S3 {
    endpoint: String,
    _server: Child,
    _folder: TempDir,
}

impl S3 {
    async fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let identity =
            json!({"name": KEY_ID, "actions": ["Admin"], "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]});
        fs::write(folder.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let mut command = Command::new(required_variable("SEAWEEDFS"));
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]);
        command.args(["-master.peers=none", "-volume.max=100", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", &format!("-s3.port={port}")]);
        let others = ["master.port", "volume.port", "filer.port"].into_iter().map(String::from);
        let others = others.chain(["master", "volume", "filer", "s3"].map(|part| format!("{part}.port.grpc")));
        command.args(others.map(|flag| format!("-{flag}={}", free_port())));
        command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        let s3 =
            Self { endpoint: format!("http://127.0.0.1:{port}"), _server: command.spawn().unwrap(), _folder: folder };
        eventually("the server takes an object", async || s3.bucket().put(&"ready".into(), "1".into()).await.is_ok())
            .await;
        s3
    }

    fn bucket(&self) -> impl ObjectStore {
        let builder = AmazonS3Builder::new().with_endpoint(&self.endpoint).with_allow_http(true);
        builder.with_bucket_name("lake").with_access_key_id(KEY_ID).with_secret_access_key(SECRET).build().unwrap()
    }

    fn reach(&self, export: Blockhaul) -> Blockhaul {
        let variables = format!("AWS_ENDPOINT_URL={}\nAWS_ACCESS_KEY_ID={KEY_ID}", self.endpoint);
        export.with_file(".env", variables).with("AWS_SECRET_ACCESS_KEY", SECRET)
    }

    async fn download(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let (bucket, mut files) = (self.bucket(), BTreeMap::new());
        for file in bucket.list(Some(&folder.into())).try_collect::<Vec<_>>().await.unwrap() {
            let content = bucket.get(&file.location).await.unwrap().bytes().await.unwrap();
            files.insert(file.location.as_ref()[folder.len() + 1..].to_owned(), content.into());
        }
        files
    }
}

#[tokio::test]
#[ignore = "needs SEAWEEDFS"]
async fn a_bucket_gets_the_same_files_as_a_folder_through_a_kill_and_a_rollback() {
    let (it, s3) = tokio::join!(Fixture::loaded(), S3::start());
    // More than a row group, and than several parts of an upload.
    it.db
        .run(
            "UPDATE logs SET data = (SELECT string_agg(sha256(int4send(n) || transaction_hash), '') FROM generate_series(1, 400000) n)
             WHERE block_number BETWEEN 21 AND 24 AND log_index = 0",
        )
        .await;
    let export = |more: &str| s3.reach(it.export(&format!("--tables logs --to s3://lake/raw/ {more}")));
    let assert_same = async || {
        it.export("--tables logs").succeeds().await;
        let local = files_in(&it.path("logs")).into_iter().map(|(name, path)| (name, fs::read(path).unwrap()));
        let (local, remote): (BTreeMap<_, _>, _) = (local.collect(), s3.download(&format!("raw/{CHAIN}/logs")).await);
        assert!(local.values().any(|content| content.len() > 32 << 20));
        assert!(local == remote, "{:?} and {:?}", local.keys(), remote.keys());
    };
    let refused = export("").with("AWS_SECRET_ACCESS_KEY", "WRONGSECRET").exits_with(1).await;
    refused.says(&["cannot write to s3://lake/raw/", "403"]).never_says("WRONGSECRET");

    let proxy = Proxy::to(&it.db.server).await;
    let tripped = proxy.trip_at("COPY (SELECT", 2);
    let running = export("--writers 1").with("DATABASE_URL", &proxy.url).start();
    let _hung = tripped.await;
    export("").exits_with(1).await.says(&["another export is writing to"]);
    eventually("a file is published", async || !s3.download(&format!("raw/{CHAIN}/logs")).await.is_empty()).await;
    running.kill().await;
    // No run is long enough to wait the lease out by itself.
    let lapsed = tokio::time::sleep(Duration::from_secs(32));
    export("--deadline 4s").exits_with(1).await.says(&["waiting for the destination's lock"]);
    lapsed.await;
    export("--deadline 10s --to-date 2024-02-27").succeeds().await.never_says("is locked");
    export("").succeeds().await.says(&["blocks 20 to 79"]).never_says(SECRET);
    assert_same().await;

    it.db.blockhaul(&["rollback", "--block", "49", "--yes"]).succeeds().await;
    export("").succeeds().await.says(&["2 files removed as stale"]).never_says("is locked");
    assert_same().await;
}
