//! Servers as a provider sets them up: over TLS, with a plain role, publications and poolers.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use nix::sys::signal::Signal;

use crate::support::*;

/// A server that admits the role `app` over TCP, by `rule`. Returns its port.
async fn open_to_tcp(db: &Db, rule: &str, certificates: Option<&tls::Certificates>) -> u16 {
    let (data, port) = (db.server.data_dir().join("postgres/data"), free_port());
    let owner = data.metadata().unwrap();
    let mut files = vec![("pg_hba.conf", format!("local all all trust\n{rule}\n"))];
    files.extend(
        certificates
            .iter()
            .flat_map(|tls| [("server.crt", tls.server.clone()), ("server.key", tls.server_key.clone())]),
    );
    for (name, content) in files {
        fs::write(data.join(name), content).unwrap();
        fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o600)).unwrap();
        chown(data.join(name), Some(owner.uid()), None).unwrap();
    }
    for setting in
        ["listen_addresses = '127.0.0.1'".into(), format!("port = {port}"), format!("ssl = {}", certificates.is_some())]
    {
        db.run(&format!("ALTER SYSTEM SET {setting}")).await;
    }
    db.run(&format!("CREATE ROLE app LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA {} AUTHORIZATION app", db.schema)).await;
    db.server.restart(Signal::SIGINT).await;
    port
}

#[tokio::test]
async fn a_plain_role_with_timeouts_and_few_connections_syncs_over_verified_tls() {
    let (db, node, certificates) = (Db::private().await, TestNode::new().await, tls::certificates());
    let port = open_to_tcp(&db, "hostssl all app 127.0.0.1/32 scram-sha-256", Some(&certificates)).await;
    db.run(
        "ALTER ROLE app CONNECTION LIMIT 5;
         ALTER ROLE app SET statement_timeout = '100ms';
         ALTER ROLE app SET idle_session_timeout = '200ms';
         ALTER ROLE app SET idle_in_transaction_session_timeout = '200ms';
         ALTER ROLE app SET default_transaction_isolation = serializable;
         CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS
             $$ BEGIN IF current_query() LIKE '%logs_0_topic1%' THEN PERFORM pg_sleep(0.5); END IF; END $$;
         CREATE EVENT TRIGGER dawdle ON ddl_command_end EXECUTE FUNCTION dawdle()",
    )
    .await;
    let sync = |host: &str, query: &str, last| {
        let url = format!("postgres://app:p%40ss%2Fword@{host}:{port}/postgres?{query}");
        let sync = db.fast_sync(&node.url, last).with("DATABASE_URL", url);
        sync.with_file("ca.pem", &certificates.authority).with_file("other.pem", tls::certificates().authority)
    };

    for (host, query, code, message) in [
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", 1, "not valid for name"),
        ("localhost", "sslmode=verify-full&sslrootcert=other.pem", 1, "invalid peer certificate"),
        ("localhost", "sslmode=require&sslrootcert=other.pem", 1, "invalid peer certificate"),
        ("localhost", "sslmode=verify-full", 1, "invalid peer certificate"),
        ("localhost", "sslmode=disable", 1, "no encryption"),
        ("localhost", "sslmode=verify-ca", 2, "needs sslrootcert"),
        ("localhost", "sslmode=verify-full&sslrootcert=absent.pem", 2, "cannot read sslrootcert"),
        ("localhost", "password=wrong", 1, "password authentication failed"),
    ] {
        sync(host, query, 9).exits_with(code).await.says(&[message]).never_says("ss/word");
    }
    sync("localhost", "sslmode=verify-full&sslrootcert=ca.pem", 150).with("DATABASE_WRITERS", 8).succeeds().await;
    for (query, last) in
        [("sslmode=verify-ca&sslrootcert=ca.pem", 160), ("sslmode=require", 170), ("sslmode=allow", 180), ("", TIP)]
    {
        sync("127.0.0.1", query, last).succeeds().await;
    }
    db.assert_clean().await;
}

#[tokio::test]
async fn under_a_publication_unlogged_is_refused_and_everything_else_works() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    db.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    db.fast_sync(&node.url, TIP)
        .with("FAST_SYNC_UNLOGGED", true)
        .exits_with(2)
        .await
        .says(&["a publication covers the tables"]);
    assert!(!db.exists().await);

    // Deleting from partitions that have no key yet, and from those that have.
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).start();
    eventually("it is in the third partition", async || db.stored().await.contains(&110)).await;
    running.kill().await;
    node.behave();
    db.blockhaul(&["rollback", "--block=105", "--yes"]).succeeds().await;
    db.fast_sync(&node.url, 160).succeeds().await;
    db.blockhaul(&["rollback", "--block=70", "--yes"]).succeeds().await;

    db.run("DROP PUBLICATION everything; CREATE PUBLICATION some_logs FOR TABLE logs").await;
    db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true).exits_with(2).await;
    db.fast_sync(&node.url, TIP).succeeds().await.says(&["go into the indexed tables"]);
    db.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs PGBOUNCER"]
async fn a_transaction_pooler_is_refused_and_a_session_pooler_works() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    let server_port = open_to_tcp(&db, "host all app 127.0.0.1/32 trust", None).await;
    for (mode, round_robin) in [("transaction", 0), ("transaction", 1), ("session", 0)] {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server_port} user=app\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\nmin_pool_size = 3\n\
             server_round_robin = {round_robin}\n"
        );
        fs::write(folder.path().join("pooler.ini"), settings).unwrap();
        let mut pooler = tokio::process::Command::new(required_variable("PGBOUNCER"));
        if nix::unistd::geteuid().is_root() {
            pooler.uid(65_534);
        }
        let _pooler = pooler.args(["-q", "pooler.ini"]).current_dir(&folder).kill_on_drop(true).spawn().unwrap();
        eventually("the pooler listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;

        let sync =
            || db.fast_sync(&node.url, TIP).with("DATABASE_URL", format!("postgres://app@127.0.0.1:{port}/postgres"));
        if mode == "session" {
            sync().succeeds().await;
        } else {
            for _ in 0..5 {
                sync().exits_with(2).await.says(&["transaction pooler"]);
            }
        }
    }
    db.assert_clean().await;
}

#[tokio::test]
async fn unlogged_partitions_take_no_more_rows_once_there_is_a_publication() {
    let (db, node) = (Db::private().await, TestNode::new().await);
    let unlogged = "SELECT count(*) FROM pg_class WHERE relpersistence = 'u' AND relname = 'logs_100'";
    node.hang_from(130);
    let running = db.fast_sync(&node.url, TIP).with("FAST_SYNC_UNLOGGED", true).start();
    eventually("it is in the third partition", async || db.stored().await.contains(&110)).await;
    running.kill().await;
    assert_eq!(db.value(unlogged).await, "1");

    db.run("CREATE PUBLICATION everything FOR ALL TABLES").await;
    node.hang_from(145);
    let running = db.fast_sync(&node.url, TIP).start();
    eventually("the unfinished partition is logged", async || db.value(unlogged).await == "0").await;
    running.kill().await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn certificates_made_as_in_the_postgresql_manual_are_checked_as_libpq_would() {
    let (folder, node) = (tempfile::tempdir().unwrap(), TestNode::new().await);
    for arguments in [
        "req -new -x509 -days 2 -nodes -subj /CN=root -keyout root.key -out root.crt",
        "req -new -x509 -days 2 -nodes -subj /CN=root -keyout impostor.key -out impostor.crt",
        "req -new -x509 -days 2 -nodes -subj /CN=localhost -keyout own.key -out own.crt",
        "req -new -nodes -subj /CN=localhost -keyout issued.key -out issued.csr",
        "x509 -req -days 2 -in issued.csr -CA root.crt -CAkey root.key -CAcreateserial -out issued.crt",
    ] {
        let openssl = std::process::Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output();
        assert!(openssl.unwrap().status.success(), "{arguments}");
    }
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();

    for (server, root) in [("own", "own"), ("issued", "root")] {
        let (server, server_key) = (read(&format!("{server}.crt")), read(&format!("{server}.key")));
        let (db, certificates) =
            (Db::private().await, tls::Certificates { authority: String::new(), server, server_key });
        let port = open_to_tcp(&db, "hostssl all app 127.0.0.1/32 scram-sha-256", Some(&certificates)).await;
        for (host, mode, root, code) in [
            ("localhost", "verify-full", root, 0),
            ("127.0.0.1", "verify-ca", root, 0),
            ("127.0.0.1", "verify-full", root, 1),
            ("localhost", "verify-ca", "impostor", 1),
        ] {
            let url = format!("postgres://app@{host}:{port}/postgres?sslmode={mode}&sslrootcert=root.crt");
            let sync = db.fast_sync(&node.url, 3).with("DATABASE_URL", url).with("PGPASSWORD", "p@ss/word");
            let run = sync.with_file("root.crt", read(&format!("{root}.crt"))).exits_with(code).await;
            run.says(&[if code == 0 { "blocks 0 to 3" } else { "invalid peer certificate" }]);
        }
    }
}
