//! Whether a cache's loads read a followed database.
//!
//! A value that is put, and a Bloom filter's "no", come from no statement. Nothing would end them when
//! a row changes, so a cache that follows rows uses neither.

use std::sync::atomic::Ordering::Relaxed;

use super::cache::Engine;
use super::report::Trouble;
use crate::follow;
use crate::scope::Action;

impl Engine {
    #[inline]
    pub fn follows_rows(&self) -> bool {
        cfg!(feature = "databases") && self.has_read_rows.load(Relaxed)
    }

    /// No load has shown yet whether it does.
    #[inline]
    fn may_follow_rows(&self) -> bool {
        cfg!(feature = "databases")
            && !self.has_loaded.load(Relaxed)
            && follow::has_any(self.process.id)
    }

    /// Notes a value that was loaded, here or in another process.
    #[inline]
    pub fn note_row_use(&self, has_read_rows: bool) {
        if !cfg!(feature = "databases") {
            return;
        }
        if has_read_rows && !self.follows_rows() {
            self.begin_following_rows();
        }
        if !self.has_loaded.load(Relaxed) {
            self.has_loaded.store(true, Relaxed);
        }
    }

    #[cold]
    fn begin_following_rows(&self) {
        self.has_read_rows.store(true, Relaxed);
        for entry in self.local.entries(|entry| entry.meta.is_put()) {
            let key = entry.key().to_key();
            self.local.remove_if(&key, |entry| entry.meta.is_put());
            self.process.sources.apply(&self.scope.prefix, &Action::Remove(self.public_key(&key)));
        }
        if self.policy.bloom.is_some() {
            let message = "`bloom` is not used, since the cache follows a database, whose new rows the \
                           filter would hide; absences are still cached for `null_ttl`";
            self.report.warn(Trouble::IgnoredOption, message);
        }
    }

    #[inline]
    pub fn may_use_filter(&self) -> bool {
        self.scope.filter_key.is_some() && !self.follows_rows() && !self.may_follow_rows()
    }

    /// Whether a `put` may store its value. A cache with `idle`, or with no body that could run a
    /// statement, may have no other way to get it, and so is given the benefit of the doubt.
    pub fn takes_puts(&self) -> bool {
        let is_in_doubt = self.may_query && self.policy.idle.is_none() && self.may_follow_rows();
        let message = match () {
            () if self.follows_rows() => {
                "a `put` only invalidates its key, since the cache follows a database, and no \
                 statement tells which rows that value is from"
            }
            () if is_in_doubt => {
                "a `put` only invalidates its key, until a load has shown that the function reads no \
                 followed database"
            }
            () => return true,
        };
        self.report.warn(Trouble::IgnoredOption, message);
        false
    }
}
