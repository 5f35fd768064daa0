//! How often each rule had something to forbid. A run in which one never does proves nothing.

#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub own_writes: u64,
    pub backend_reads: u64,
    pub heard_notices: u64,
    pub local_ttl: u64,
    pub single_loads: u64,
    /// Those of the first four that were of a derived value.
    pub derived_reads: u64,
    /// Those of the first four that only the repeats after an unseen commit can satisfy.
    pub after_unseen_commits: u64,
    /// Those of the first four that forbade an absence after a `key_from` write was cut off.
    pub after_cut_off_inserts: u64,
    /// Reads that had to reflect an invalidation which a server had lost.
    pub after_rollbacks: u64,
    /// Those of them whose invalidation was made by a process that has died.
    pub after_rollbacks_by_witnesses: u64,
    pub provisional_reads: u64,
    pub reads_of_own_writes_in_transactions: u64,
    /// Reads of a row that had gone idle.
    pub idle_reads: u64,
    /// Those of `single_loads` whose entry only reads kept from going idle.
    pub extended_loads: u64,
    pub refreshes: u64,
    /// Reads that showed their entry to be fresh in the last quarter of its `ttl`.
    pub near_ttl: u64,
    /// Reads of a stored derived value that an input's `ttl_from` ends before its own `ttl` does.
    pub under_deadline: u64,
    /// Reads of a stored value that went without an input.
    pub lacking_input: u64,
    /// Copies served past `local_ttl` in an outage, by what allowed each.
    pub old_copies: OldCopies,
    /// Reloads of a copy in an outage.
    pub reloads: u64,
    /// Loads in an outage that took the last of `max_loads`.
    pub loads_at_limit: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct OldCopies {
    pub put: u64,
    pub just_loaded: u64,
    pub reload_failed: u64,
    pub reload_was_overtaken: u64,
    pub reload_was_slow: u64,
    pub reloaded_in_last_outage: u64,
    pub no_permit: u64,
}
