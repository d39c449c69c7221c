use super::{Blockhaul, CHAIN, Running, eventually};

/// A sync's `HTTP_ADDR`.
pub struct Served(String);

impl Served {
    pub async fn start(sync: Blockhaul) -> (Running, Self) {
        let running = sync.with("HTTP_ADDR", "127.0.0.1:0").start();
        running.wait_until_it_says("metrics and probes at").await;
        let said = running.output().stderr;
        (running, Self(said.split_once("probes at ").unwrap().1.lines().next().unwrap().into()))
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let response = client.get(format!("{}{path}", self.0)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn wait_for(&self, path: &str, status: u16, text: &str) {
        eventually(&format!("{path} is {status} with {text:?}"), async || {
            let (found, body) = self.get(path).await;
            found == status && body.contains(text)
        })
        .await;
    }

    /// The sum of the series whose line has all of `parts`.
    pub async fn metric(&self, name: &str, parts: &[&str]) -> f64 {
        let (text, prefix) = (self.get("/metrics").await.1, format!("blockhaul_{name}{{chain=\"{CHAIN}\""));
        assert!(!text.contains(r#"chain="""#), "every series is of a chain:\n{text}");
        let lines: Vec<_> = text
            .lines()
            .filter(|line| line.starts_with(&prefix) && parts.iter().all(|part| line.contains(part)))
            .collect();
        assert!(!lines.is_empty(), "no {name} with {parts:?} in:\n{text}");
        lines.iter().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }
}
