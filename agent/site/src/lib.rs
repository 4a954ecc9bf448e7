//! The site's own tests: commands that a file on the node declares as `site/NAME`. This crate
//! reads the declaration and judges the output. A worker runs the command.

mod declaration;
mod judge;
mod report;
mod template;
#[cfg(test)]
mod tests;

pub use declaration::SiteTest;
pub use judge::Transcript;
pub use template::Placeholder;
