//! The one test suite that every Postrider transport passes.
//!
//! It works through the public API. A transport joins it with a test that has `harness = false`:
//!
//! ```no_run
//! use postrider_conformance::{Suite, Target};
//!
//! fn main() -> std::process::ExitCode {
//!     Suite::new().target(Target::new("memory", Some("memory://".into()))).run()
//! }
//! ```
//!
//! For a transport that `postrider::connect` does not know, add [`Target::connect_with`].

mod cases;
mod child;
mod fixture;
mod probe;
mod suite;
mod tap;

pub use cases::{Job, job, jobs, recorder};
pub use fixture::{Fixture, eventually, soon};
pub use probe::Probe;
pub use suite::{Suite, Target};
pub use tap::Defect;
