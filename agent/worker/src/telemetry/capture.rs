//! Records every raw answer, for `farmctl devices --capture`. It is off in any other worker.

use std::sync::{Mutex, PoisonError};

use gpufarm_pipe::RawAnswers;

static RECORDING: Mutex<Option<RawAnswers>> = Mutex::new(None);

fn recording() -> std::sync::MutexGuard<'static, Option<RawAnswers>> {
    RECORDING.lock().unwrap_or_else(PoisonError::into_inner)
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
