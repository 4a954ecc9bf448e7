//! Records every raw answer, for `farmctl devices --capture`. It is off in any other worker.

use gpufarm_pipe::RawAnswers;
use parking_lot::Mutex;

static RECORDING: Mutex<Option<RawAnswers>> = Mutex::new(None);

fn recording() -> parking_lot::MutexGuard<'static, Option<RawAnswers>> {
    RECORDING.lock()
}

pub fn start() {
    *recording() = Some(RawAnswers::default());
}

pub fn record(add: impl FnOnce(&mut RawAnswers)) {
    recording().as_mut().map(add);
}

pub fn so_far() -> RawAnswers {
    recording().clone().unwrap_or_default()
}
