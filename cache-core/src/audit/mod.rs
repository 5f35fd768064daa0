//! Runs the body again for some hits, and reports an entry that is wrong.
//!
//! ```text
//! Hit::pick ─▶ Audit::begin ─▶ Audit::run ─▶ Audit::finish ─▶ verdict::await_verdict ─▶ report, mend
//!                              └── again ──┘                   (a task, after the grace)
//! ```
//!
//! An entry that differs becomes a **suspect**, and is watched for invalidations from then on. It is a
//! **mismatch** if the evidence is conclusive (`suspects/`), and none comes within the grace. A **strict**
//! audit, which is a test's, takes all of these steps in its caller, and panics.

mod compared;
mod hit;
mod report;
mod rerun;
mod runs;
mod verdict;

pub(crate) use self::hit::Hit;
pub(crate) use self::runs::{Audit, found};
