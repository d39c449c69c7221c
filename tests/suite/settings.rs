use blockhaul::{
    chain::Profile,
    config::{ConfigError, Settings},
    sync::Job,
};

fn settings(
    flags: &[(&str, &str)],
    environment: &[(&str, &str)],
    files: &[(&str, &str)],
) -> Result<Settings, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    let owned = |pairs: &[(&str, &str)]| pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Settings::load(owned(flags), owned(environment), folder.path())
}

/// As they are once the nodes have answered with these chain ids.
fn jobs(settings: &Settings, ids: &[u64]) -> Result<Vec<Job>, ConfigError> {
    let chains = settings.chains()?;
    assert_eq!(chains.len(), ids.len());
    chains
        .into_iter()
        .zip(ids)
        .map(|(mut chain, &id)| chain.identify(&Profile::of(id)).and_then(|()| chain.job(&Profile::of(id))))
        .collect()
}

fn job_from(file: &str, content: &str) -> Result<Job, String> {
    settings(&[], &[], &[(file, content)])
        .and_then(|settings| jobs(&settings, &[1]))
        .map(|mut jobs| jobs.remove(0))
        .map_err(|error| error.0)
}

#[test]
fn flags_beat_variables_which_beat_the_files_in_their_order() {
    let node = ("RPC_URL", "http://127.0.0.1:1");
    let files = [(".env.local", "START_BLOCK=3"), (".env", "START_BLOCK=4"), ("blockhaul.toml", "start_block = 5")];
    let start = |flags: &[_], environment: &[_], files| {
        jobs(&settings(flags, environment, files).unwrap(), &[1]).unwrap()[0].start_block
    };
    assert_eq!(start(&[("START_BLOCK", "1")], &[node, ("START_BLOCK", "2")], &files), Some(1));
    assert_eq!(start(&[], &[node, ("START_BLOCK", "2")], &files), Some(2));
    assert_eq!([0, 1, 2, 3].map(|skipped| start(&[], &[node], &files[skipped..])), [Some(3), Some(4), Some(5), None]);
    assert_eq!(start(&[], &[node, ("START_BLOCK", "")], &files), None, "an empty value restores the default");
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    for (file, content) in [
        (".env", "RPC_URL=http://127.0.0.1:1\nSTART_BLOCK=1000\nFAST_SYNC_ONLY=true\n"),
        (".env", "\u{feff}RPC_URL=http://127.0.0.1:1\r\n\r\n# note\r\nSTART_BLOCK=1000\r\nFAST_SYNC_ONLY=TRUE"),
        (".env", "export rpc_url=\"http://127.0.0.1:1\"\n  Start_Block = '1_000'  # note\nFAST_SYNC_ONLY=yes \n"),
        (".env", "FIRST=1000\nRPC_URL='http://127.0.0.1:1/$k'\nSTART_BLOCK=${FIRST} # in $\nFAST_SYNC_ONLY=on"),
        (".env", "# note\rRPC_URL=http://127.0.0.1:1\rSTART_BLOCK=1000\rFAST_SYNC_ONLY=true\r"),
        (".env", "OTHER_TOOL=1\nRPC_URL=http://127.0.0.1:1,\nSTART_BLOCK=0x3E8\nFAST_SYNC_ONLY=1\nFAST_SYNC_ONLY=1\n"),
        (
            "blockhaul.toml",
            "\u{feff}RPC_URL = ['http://127.0.0.1:1']\r\nstart-block = \"1000\"\r\nfast_sync_only = true\r\n",
        ),
        (
            "blockhaul.toml",
            "rpc_url = 'http://127.0.0.1:1'\nfast_sync_only = true\n[chains.Mainnet]\nstart_block = 1_000",
        ),
    ] {
        let job = job_from(file, content).unwrap();
        assert_eq!(
            (job.start_block, job.is_fast_sync_only(), job.schema.as_str()),
            (Some(1000), true, "mainnet"),
            "{content}"
        );
    }
}

#[test]
fn an_ambiguous_or_misspelt_file_is_named() {
    for (file, content, message) in [
        (".env", "START_BLOCK=1\nstart_block=2", ".env sets START_BLOCK twice"),
        (
            ".env",
            "RPC_URL=http://a\nSTART_BLOCK=1,000",
            "START_BLOCK (from .env): expected a whole number such as 700000, not \"1,000\"",
        ),
        (".env", "DATABASE_URL=postgres://me:pa$word@db/app", "DATABASE_URL has a `$` that would be dropped"),
        (".env", "KEY=k\nexport rpc_url=http://a/$KEY", "RPC_URL has a `$`"),
        (".env", "DATABASE_URL=${NOT_SET_ANYWHERE}", "DATABASE_URL has a `$`"),
        (".env", "RPC_URL='http://a/key http://b/key'", "expected one URL without spaces"),
        (".env", "RPC_URL=http://a\nWS_RPC_URL=ws://a/key,ws://b/key", "expected one URL"),
        ("blockhaul.toml", "start_blok = 1", "unknown key \"start_blok\"; did you mean start_block?"),
        ("blockhaul.toml", "[chains.mainnet]\ndatabase_url = 'x'", "it belongs above the sections"),
        ("blockhaul.toml", "rpc_url = 'http://a'\n[chains.gnosis]\nstart_block = 1", "no node is on that chain"),
        ("blockhaul.toml", "[chains.mainnet]\nrpc_url = 'http://a'\nchain_id = 5", "mainnet has chain id 1, not 5"),
    ] {
        let error = job_from(file, content).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let warnings = settings(&[], &[], &[(".env", "START_BLOK=1\nPORT=3000")]).unwrap().warnings();
    assert_eq!(warnings, [".env sets START_BLOK, which is no setting; did you mean START_BLOCK?"]);
}

#[test]
fn several_chains_get_their_own_schemas_heights_and_share_of_the_buffer() {
    let environment = [
        ("MAINNET_RPC_URL", "http://a"),
        ("MAINNET_WS_RPC_URL", "ws://a"),
        ("DATABASE_SCHEMA", "blue"),
        ("FAST_SYNC_END_HEIGHT", "mainnet:700000, my-dev:50"),
    ];
    let toml = "start_block = 7\n[chains.my-dev]\nrpc_url = 'http://b'\nchain_id = 31337\nstart_block = 9";
    let settings = settings(&[], &environment, &[("blockhaul.toml", toml)]).unwrap();
    let both = jobs(&settings, &[1, 31337]).unwrap();
    let facts = |job: &Job| {
        (
            job.schema.to_string(),
            job.start_block,
            job.fast_sync.unwrap().end_height,
            job.subscription.is_some(),
            job.buffer_bytes,
        )
    };
    assert_eq!(facts(&both[0]), ("blue_mainnet".into(), Some(7), Some(700_000), true, 256_000_000));
    assert_eq!(facts(&both[1]), ("blue_my_dev".into(), Some(9), Some(50), false, 256_000_000));
    assert_eq!(
        jobs(&settings, &[1, 5]).unwrap_err().0,
        "the node in MY_DEV_RPC_URL has chain id 5, but my_dev has 31337"
    );
}
