//! The process's metrics as Prometheus reads them.

use std::time::Duration;

use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::Progress;

const QUICK: [f64; 13] = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
const SLOW: [f64; 11] = [0.1, 0.5, 1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

pub struct Exporter(PrometheusHandle);

impl Exporter {
    /// Becomes the process's recorder.
    pub fn install() -> Self {
        let builder = PrometheusBuilder::new()
            .set_buckets(&QUICK)
            .and_then(|builder| builder.set_buckets_for_metric(Matcher::Prefix("blockhaul_index".into()), &SLOW));
        let handle = builder.and_then(PrometheusBuilder::install_recorder).expect("there is one exporter");
        // The exporter keeps help texts by name alone, whatever the type.
        for &(name, help) in super::metrics::ALL {
            describe_gauge!(name, help);
        }
        describe_gauge!("blockhaul_build_info", "1, with the version as a label");
        gauge!("blockhaul_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        Self(handle)
    }

    /// Histograms keep each sample until they are read, and nobody may be scraping.
    pub async fn keep_up(&self) -> ! {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.0.run_upkeep();
        }
    }

    pub fn render<'a>(&self, chains: impl IntoIterator<Item = &'a Progress>) -> String {
        chains.into_iter().for_each(|progress| progress.metrics().publish(&progress.snapshot()));
        let process = metrics_process::collector::collect();
        let float = |value: Option<u64>| value.map(|value| value as f64);
        for (name, help, value) in [
            ("process_cpu_seconds_total", "User and system CPU time", process.cpu_seconds_total),
            ("process_resident_memory_bytes", "Resident memory", float(process.resident_memory_bytes)),
            ("process_start_time_seconds", "When the process started", float(process.start_time_seconds)),
            ("process_open_fds", "Open file descriptors", float(process.open_fds)),
        ] {
            describe_gauge!(name, help);
            value.into_iter().for_each(|value| gauge!(name).set(value));
        }
        // The library's counters hold whole numbers only, so those of seconds are kept as gauges.
        self.0.render().replace("_seconds_total gauge\n", "_seconds_total counter\n")
    }
}
