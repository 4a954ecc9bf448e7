//! Pure readers of what is stored: a node's health, its qualification, and whether to drain it.

pub mod alerts;
pub mod charts;
pub mod check;
pub mod drain;
pub mod health;
pub mod qualify;
