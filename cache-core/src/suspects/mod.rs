//! What the audit of one cache remembers: the entries that have differed from their body, and what it
//! has learnt of that body. It runs nothing.

mod auditor;
mod evidence;

pub(crate) use self::auditor::{Auditor, Suspect};
pub(crate) use self::evidence::{Evidence, Found, SPAN, Sighting, TICK};
