//! Headless Chromium, through ChromeDriver.

use std::process::Stdio;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use postrider_conformance::eventually;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::command::line_with;

/// Names a folder for pictures of the pages.
const SCREENSHOTS: &str = "POSTRIDER_TEST_SCREENSHOTS";

pub struct Browser {
    pub client: Client,
    _driver: Child,
}

pub fn is_installed() -> bool {
    std::process::Command::new("chromedriver").arg("--version").output().is_ok()
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let mut driver = Command::new("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let started = line_with("successfully on port", driver.stdout.as_mut().unwrap()).await;
        let port = started.trim_end_matches('.').rsplit(' ').next().unwrap();
        // With a pipe, Chromium ends when its driver does.
        let mut flags = vec![
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
            "--no-first-run",
            "--window-size=1200,900",
        ];
        if std::process::Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            flags.push("--no-sandbox");
        }
        let Value::Object(capabilities) = json!({ "goog:chromeOptions": { "args": flags } }) else {
            unreachable!()
        };
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        client.goto(url).await.unwrap();
        Self { client, _driver: driver }
    }

    pub async fn run(&self, script: &str) -> Value {
        self.client.execute(script, Vec::new()).await.unwrap()
    }

    /// Waits until the page shows this text.
    pub async fn sees(&self, text: &str) {
        eventually(text, async || {
            self.run("return document.body.innerText").await.as_str().unwrap().contains(text)
        })
        .await;
    }

    pub async fn find(&self, path: &str) -> Element {
        eventually(path, async || self.client.find(Locator::XPath(path)).await.is_ok()).await;
        self.client.find(Locator::XPath(path)).await.unwrap()
    }

    /// Presses Enter on the link or button with this text, in the dialog if one is open.
    pub async fn press(&self, text: &str) {
        let path = format!(
            "//*[self::a or self::button][normalize-space()='{text}'][ancestor::dialog or not(//dialog)]"
        );
        // A refresh may replace it in between.
        eventually(text, async || self.find(&path).await.send_keys("\u{e007}").await.is_ok()).await;
    }

    pub async fn picture(&self, name: &str) {
        if let Some(folder) = std::env::var_os(SCREENSHOTS) {
            std::fs::write(
                std::path::Path::new(&folder).join(format!("{name}.png")),
                self.client.screenshot().await.unwrap(),
            )
            .unwrap();
        }
    }
}
