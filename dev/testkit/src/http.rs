//! HTTP requests, through curl, so that a server is tried by a client that is not ours.

use std::process::Command;

use crate::Process;

#[derive(Debug)]
pub struct Answer {
    /// Zero if there was no answer in HTTP.
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

/// `flags` are curl's.
#[track_caller]
pub fn fetch(url: &str, flags: &[&str]) -> Answer {
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--silent",
        "--include",
        "--globoff",
        "--noproxy",
        "*",
        "-H",
        "Expect:",
    ]);
    let ended = Process::spawn(curl.args(flags).arg(url)).wait();
    let (headers, body) = ended.stdout.split_once("\r\n\r\n").unwrap_or_default();
    let status = headers.split(' ').nth(1).and_then(|code| code.parse().ok());
    let status = status.filter(|_| ended.code == Some(0)).unwrap_or(0);
    Answer { status, headers: headers.to_lowercase(), body: body.into() }
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.headers, self.body);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.body.contains(text), "expected {text:?} in:\n{}", self.body);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body)
            .unwrap_or_else(|error| panic!("{error} in:\n{}", self.body))
    }
}
