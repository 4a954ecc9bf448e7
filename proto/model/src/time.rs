//! Points in time, and durations as people type and read them.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// Milliseconds since the Unix epoch, by the coordinator's clock: nodes' clocks are never trusted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The time that has passed since `earlier`, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Whether it is later than `now` by more than two coordinators' clocks may differ. It was then
    /// read from a wrong clock, and says nothing of when anything happened.
    pub fn is_ahead_of(self, now: Self) -> bool {
        self.since(now) > Duration::from_secs(60)
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(millis(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_9999: u64 = 253_402_300_799_000;
        let time = UNIX_EPOCH + Duration::from_millis(self.0.min(END_OF_9999));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

/// Reads `90s`, `5m`, `1h 30m` or `7d`. Ten years is the most, so that sums cannot overflow.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    const MAX: Duration = Duration::from_secs(10 * 366 * 86_400);
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= MAX => Ok(duration),
        Ok(_) => Err(Invalid::new("duration", text, "ten years is the most")),
        Err(_) => Err(Invalid::new("duration", text, "give a unit, as in 90s, 5m, 12h or 7d")),
    }
}

/// Reads a date, an RFC 3339 time, or a duration that `relative` turns into a time. All are UTC.
pub fn parse_time(
    text: &str,
    relative: impl FnOnce(Duration) -> Timestamp,
) -> Result<Timestamp, Invalid> {
    let absolute = |text: &str| humantime::parse_rfc3339_weak(text).ok().map(Timestamp::from);
    let time = absolute(text.trim()).or_else(|| absolute(&format!("{} 00:00:00", text.trim())));
    time.or_else(|| parse_duration(text).ok().map(relative)).ok_or_else(|| {
        Invalid::new("time", text, "write it as in 14d, 2027-01-31 or 2027-01-31T12:00:00Z")
    })
}

/// Writes a duration to about two figures: `340ms`, `4.2s`, `3m 5s`, `2d 4h`.
pub fn format_duration(duration: Duration) -> String {
    let pair = |major: u64, major_unit: &str, minor: u64, minor_unit: &str| match minor {
        0 => format!("{major}{major_unit}"),
        _ => format!("{major}{major_unit} {minor}{minor_unit}"),
    };
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 if duration.subsec_millis() >= 50 => format!("{:.1}s", duration.as_secs_f64()),
        s @ 1..60 => format!("{s}s"),
        s @ 60..3600 => pair(s / 60, "m", s % 60, "s"),
        s @ 3600..86_400 => pair(s / 3600, "h", s / 60 % 60, "m"),
        s => pair(s / 86_400, "d", s / 3600 % 24, "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back_as_written() {
        for text in ["340ms", "4.2s", "5s", "3m 5s", "2h", "2d 4h"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn a_time_is_a_date_or_a_distance_from_now() {
        let read =
            |text| parse_time(text, |ago| Timestamp(86_400_000) - ago).map(|time| time.to_string());
        assert_eq!(read("2027-01-31").unwrap(), "2027-01-31T00:00:00Z");
        assert_eq!(read("2027-01-31T12:00:00Z").unwrap(), "2027-01-31T12:00:00Z");
        assert_eq!(read("1h").unwrap(), "1970-01-01T23:00:00Z");
        assert!(read("01/02/2027").is_err());
    }

    #[test]
    fn a_bare_number_asks_for_a_unit() {
        assert!(parse_duration("30").unwrap_err().to_string().contains("give a unit"));
    }

    #[test]
    fn the_farthest_time_still_prints() {
        assert_eq!(Timestamp(u64::MAX).to_string(), "9999-12-31T23:59:59Z");
    }
}
