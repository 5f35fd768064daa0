//! Real processes on a real Redis.

mod defaults;
mod drills;
mod revocations;
mod set_up;
mod single_flight;
mod soak;
mod worker;
