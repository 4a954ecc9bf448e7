//! Fills in a reading, and keeps the reason for each gauge that could not be read.

use std::thread::sleep;
use std::time::Duration;

use gpufarm_model::{BoardReading, Gauge, Unread};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Why a source gave no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// The hardware has no such sensor or counter.
    Unsupported,
    Unread(Unread),
}

impl Miss {
    pub const FAILED: Self = Self::Unread(Unread::Failed);
    pub const MISSING: Self = Self::Unread(Unread::Missing);
    pub const UNKNOWN_FORMAT: Self = Self::Unread(Unread::UnknownFormat);
}

pub type Answer<T> = Result<T, Miss>;

/// Asks again after a failure, since one alone proves nothing.
pub fn with_retry<T, E: Copy + Into<Miss>>(mut ask: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    match ask() {
        Err(error) if error.into() == Miss::FAILED => {
            sleep(RETRY_PAUSE);
            ask()
        }
        answer => answer,
    }
}

pub struct Sheet<'a>(pub &'a mut BoardReading);

impl Sheet<'_> {
    pub fn put(&mut self, gauge: Gauge, answer: Answer<impl Into<f64>>) {
        match answer.map(Into::into) {
            Ok(value) if value.is_finite() => self.0.gauges.insert(gauge, value),
            Ok(_) => _ = self.0.unread.insert(gauge, Unread::UnknownFormat),
            Err(Miss::Unread(why)) => _ = self.0.unread.insert(gauge, why),
            Err(Miss::Unsupported) => {}
        }
    }

    /// For a gauge that no verdict needs, or that is left out unless it is set.
    pub fn note(&mut self, gauge: Gauge, value: Option<impl Into<f64>>) {
        let value = value.map(Into::into).filter(|&value| value > 0.0);
        self.put(gauge, value.ok_or(Miss::Unsupported));
    }
}
