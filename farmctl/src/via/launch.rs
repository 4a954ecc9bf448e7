//! One node's guest agent, from the login to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gpufarm_model::{Identity, NodeName, format_duration};
use gpufarm_pki::{Authority, CertificateSubject, Validity, digest};
use gpufarm_report::text::quoted;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::protocol::{AgentFlags, FromGuest, HEARTBEAT, Invitation};
use super::transport::Transport;

/// By default, sshd begins to drop logins when ten are under way, and a jump host sees them all.
const LOGINS_AT_ONCE: usize = 8;
/// A login that takes longer is probably to a dead node, and gives up its place.
const LOGIN_TURN: Duration = Duration::from_secs(3);
/// How ssh begins to say that sshd turned it away before the login, as a busy one does.
const TURNED_AWAY: &str = "kex_exchange_identification";
const MAX_LOGINS: u32 = 5;
/// To log in, copy the binary, find the GPUs and connect.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// For the workers to give their GPUs back.
const STOP_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_LINE_BYTES: u64 = 64 << 10;
const LINES_QUOTED: usize = 3;

/// What all launches share.
pub struct Launcher {
    pub transport: Transport,
    pub arguments: Vec<String>,
    pub authority: Authority,
    pub validity: Validity,
    pub addresses: String,
    pub flags: AgentFlags,
    pub binary: Binary,
    pub logins: Logins,
}

pub struct Logins(Semaphore);

impl Default for Logins {
    fn default() -> Self {
        Self(Semaphore::new(LOGINS_AT_ONCE))
    }
}

/// This program, and the script that starts it on a node.
pub struct Binary {
    bytes: Vec<u8>,
    script: String,
}

impl Binary {
    pub fn own() -> io::Result<Self> {
        let (bytes, path) = (std::fs::read("/proc/self/exe")?, std::env::current_exe()?);
        let (digest, size, path) = (digest(&bytes).0, bytes.len(), quoted(&path.to_string_lossy()));
        Ok(Self {
            script: format!("{}start {digest} {size} {path}\n", include_str!("start.sh")),
            bytes,
        })
    }
}

#[derive(Debug)]
pub enum News {
    Connected,
    /// It has ended unasked, with these last words.
    Ended(String),
}

impl Launcher {
    /// Returns once the guest has ended. It does so when `dismissal` changes or is dropped.
    pub async fn host(
        self: Arc<Self>,
        node: NodeName,
        news: mpsc::Sender<(NodeName, News)>,
        mut dismissal: watch::Receiver<()>,
    ) {
        let tell = async |what| _ = news.send((node.clone(), what)).await;
        for login in 1..=MAX_LOGINS {
            let Some(why) = self.visit(&node, &news, &mut dismissal).await else { return };
            if login == MAX_LOGINS || !why.contains(TURNED_AWAY) {
                return tell(News::Ended(why)).await;
            }
            tokio::select! { () = sleep(LOGIN_TURN * login) => {}, _ = dismissal.changed() => return }
        }
    }

    /// One login. Returns why it ended, unless that was asked for.
    async fn visit(
        &self,
        node: &NodeName,
        news: &mpsc::Sender<(NodeName, News)>,
        dismissal: &mut watch::Receiver<()>,
    ) -> Option<String> {
        let turn = tokio::select! {
            turn = self.logins.0.acquire() => turn,
            _ = dismissal.changed() => return None,
        };
        let program = self.transport.program();
        let mut child = match self.transport.shell_on(node, &self.arguments).spawn() {
            Ok(child) => child,
            Err(error) => return Some(format!("cannot run {program}: {error}")),
        };
        let (mut input, output, errors) =
            (child.stdin.take()?, child.stdout.take()?, child.stderr.take()?);
        let (mut output, last_words) = (BufReader::new(output), tokio::spawn(last_lines(errors)));
        let attend = async {
            let deadline = Instant::now() + START_TIMEOUT;
            input.write_all(self.binary.script.as_bytes()).await?;
            timeout(LOGIN_TURN, output.fill_buf()).await.ok();
            drop(turn);
            timeout_at(deadline, self.invite(node, &mut input, &mut output)).await??;
            let listen = async {
                timeout_at(deadline, next_message(&mut output)).await??;
                news.send((node.clone(), News::Connected)).await.ok();
                tokio::io::copy(&mut output, &mut tokio::io::sink()).await.map(drop)
            };
            tokio::select! { ended = listen => ended, ended = keep_alive(&mut input) => ended }
        };
        let ended = tokio::select! {
            ended = attend => Some(ended),
            _ = dismissal.changed() => None,
        };
        drop(input);
        let status = timeout(STOP_TIMEOUT, child.wait()).await;
        drop(child);
        let ended = ended?;
        let last_words = timeout(HEARTBEAT, last_words).await.ok().and_then(Result::ok);
        Some(match (last_words.filter(|words| !words.is_empty()), ended, status) {
            (_, Err(error), _) if error.kind() == io::ErrorKind::TimedOut => {
                format!("its agent was not ready after {}", format_duration(START_TIMEOUT))
            }
            (Some(words), ..) => words,
            (.., Ok(Ok(status))) => format!("{program} ended with {status}"),
            _ => format!("{program} does not end"),
        })
    }

    /// Sends the binary if the node asks for it, and certifies the guest's key.
    async fn invite(
        &self,
        node: &NodeName,
        input: &mut ChildStdin,
        output: &mut BufReader<ChildStdout>,
    ) -> io::Result<()> {
        let mut message = next_message(output).await?;
        if message == FromGuest::Binary {
            input.write_all(&self.binary.bytes).await?;
            message = next_message(output).await?;
        }
        let FromGuest::Key(key) = message else { return Err(io::ErrorKind::InvalidData.into()) };
        let identity = Identity::agent(node);
        let issued =
            self.authority.issue(CertificateSubject::Member(&identity), &key, self.validity);
        let issued = issued.map_err(io::Error::other)?;
        let invitation = Invitation {
            node: node.clone(),
            addresses: self.addresses.clone(),
            flags: self.flags.clone(),
            certificate: issued.certificate.to_vec(),
            trusted: issued.trusted.iter().map(|ca| ca.to_vec()).collect(),
        };
        input.write_all((serde_json::to_string(&invitation)? + "\n").as_bytes()).await
    }
}

async fn keep_alive(input: &mut ChildStdin) -> io::Result<()> {
    loop {
        sleep(HEARTBEAT).await;
        input.write_all(b"\n").await?;
    }
}

async fn next_line(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut line = Vec::new();
    match stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(String::from_utf8_lossy(&line).trim().into()),
    }
}

async fn next_message(output: &mut BufReader<ChildStdout>) -> io::Result<FromGuest> {
    loop {
        if let Some(message) = FromGuest::in_line(&next_line(output).await?) {
            return Ok(message);
        }
    }
}

/// Drains a stream, and returns its last few lines as one.
async fn last_lines(stream: impl AsyncRead + Unpin) -> String {
    let (mut stream, mut lines) = (BufReader::new(stream), Vec::new());
    while let Ok(line) = next_line(&mut stream).await {
        let line = line.strip_prefix("error: ").unwrap_or(&line);
        lines.extend((!line.is_empty()).then(|| line.to_owned()));
        lines.drain(..lines.len().saturating_sub(LINES_QUOTED));
    }
    lines.join(" ")
}
