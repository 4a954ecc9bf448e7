//! Reads a worker's pipe: one JSON value a line, in bounded memory whatever comes.

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Holds the largest observation for each device of the largest node.
const MAX_LINE_BYTES: usize = 16 << 20;

pub struct Lines<R> {
    pipe: BufReader<R>,
    line: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R) -> Self {
        Self { pipe: BufReader::new(pipe), line: Vec::new() }
    }

    /// The next message, or nothing once the pipe has ended or makes no sense. Cancel safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        let room = MAX_LINE_BYTES.saturating_sub(self.line.len()) as u64;
        (&mut self.pipe).take(room).read_until(b'\n', &mut self.line).await.ok()?;
        serde_json::from_slice(&std::mem::take(&mut self.line)).ok()
    }
}

#[cfg(test)]
mod tests {
    use gpufarm_pipe::Progress;
    use proptest::prelude::*;

    use super::*;

    /// The reasons in the messages that are read before the first that is not.
    fn reasons(pipe: impl AsyncRead + Unpin) -> Vec<String> {
        let (mut lines, mut reasons) = (Lines::new(pipe), Vec::new());
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            while let Some(Progress::Unavailable { why, .. }) = lines.next().await {
                reasons.push(why);
            }
        });
        reasons
    }

    #[test]
    fn a_line_that_never_ends_is_given_up() {
        assert!(reasons(tokio::io::repeat(b'x')).is_empty());
    }

    proptest! {
        #[test]
        fn whole_messages_are_read_and_a_torn_one_is_not(
            sent in prop::collection::vec("(?s).{0,20}", 1..6),
            lost in 2..30_usize,
            noise in prop::collection::vec(prop_oneof![0..b' ', 128..=u8::MAX], 0..20),
        ) {
            let line = |why: &String| {
                let message = Progress::Unavailable { device: 0, why: why.clone() };
                serde_json::to_string(&message).unwrap() + "\n"
            };
            let whole = String::from_iter(sent.iter().map(line)).into_bytes();
            prop_assert_eq!(&reasons(&whole[..]), &sent);
            let torn = whole[..whole.len() - lost].chain(&noise[..]);
            prop_assert_eq!(&reasons(torn), &sent[..sent.len() - 1]);
        }
    }
}
