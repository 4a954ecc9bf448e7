//! A headless Chromium, driven through WebDriver. It can reach nothing but loopback.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, eventually, fetch, tools};

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Self {
        let profile = TempDir::with_prefix("gpufarm-browser-").expect("create a profile");
        // Left to pick a port, it reports port 0 on a host without IPv6, as containers are.
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let port = free.expect("find a free port").port().to_string();
        // It says that it has started on standard output, and a `Process` follows standard error.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" --port="$1" >&2"#]).arg(tools::chromedriver()).arg(&port);
        let mut driver = Process::spawn(command.env("HOME", profile.path()));
        driver.await_log("started successfully");
        let flags = [
            "--headless",
            // The sandbox cannot start as root, or in most containers.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            // With a pipe in place of a port, it ends when its driver does.
            "--remote-debugging-pipe",
            "--window-size=1440,900",
            &format!("--user-data-dir={}", profile.path().display()),
        ];
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { session, _driver: driver, _profile: profile };
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let made = browser.post("", &json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", made["sessionId"].as_str().expect("a session"));
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let answer = fetch(&format!("{}{path}", self.session), &["--data-raw", &body.to_string()]);
        answer.is(200).json()["value"].take()
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a reader sees of each element that a CSS selector picks, with white space made plain.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.evaluate(&format!(r"{all}.map(e => e.innerText.trim().replace(/\s+/g, ' '))"));
        serde_json::from_value(texts).expect("a list of texts")
    }

    /// Waits until an element that the selector picks shows `text`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shows = || self.texts(selector).iter().any(|shown| shown.contains(text)).then_some(());
        eventually(&format!("{text:?} in {selector}"), shows);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        // A refresh may replace the element between the two requests.
        eventually(selector, || {
            let found = self.post("/element", &json!({"using": "css selector", "value": selector}));
            let id = found.as_object()?.values().next()?.as_str()?;
            let answer =
                fetch(&format!("{}/element/{id}/click", self.session), &["--data-raw", "{}"]);
            (!answer.body.contains("stale element")).then(|| drop(answer.is(200)))
        });
    }

    /// Presses each key in turn, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post(
            "/actions",
            &json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// The errors on its console since the last call, such as what a content policy has blocked.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.post("/se/log", &json!({"type": "browser"}));
        entries
            .as_array()
            .expect("a log")
            .iter()
            .map(|entry| entry["message"].to_string())
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        fetch(&self.session, &["--request", "DELETE", "--max-time", "20"]);
    }
}
