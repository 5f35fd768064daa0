//! Every rule about options. The macro and the builder both call [`Options::validate`].

use std::time::Duration;

use self::Blame::{Option as Named, Part, Value};
use crate::options::{CodecKind, Options};
use crate::policy::DEFAULT_LOAD_TIMEOUT;
use crate::strategy::Strategy;

/// Less would hold almost nothing, and is most likely a size that lacks its unit.
const SMALLEST_MAX_BYTES: u64 = 1024;

/// A broken rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Where a compile error points.
    pub blame: Blame,
    /// What is wrong, and the fix.
    pub message: &'static str,
}

/// The part of an attribute that breaks a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// An option that is missing, or that contradicts another.
    Option(&'static str),
    /// An option's value.
    Value(&'static str),
    /// A value inside an option's parentheses, as `Part("bloom", "capacity")`.
    Part(&'static str, &'static str),
}

/// Whether it is broken, what to blame, and the message.
type Rule = (bool, Blame, &'static str);

fn check(rules: impl IntoIterator<Item = Rule>) -> Result<(), Problem> {
    match rules.into_iter().find(|(is_broken, ..)| *is_broken) {
        Some((_, blame, message)) => Err(Problem { blame, message }),
        None => Ok(()),
    }
}

impl Options {
    /// Finds the first rule that is broken.
    pub fn validate(&self) -> Result<(), Problem> {
        self.check_ranges()?;
        self.check_order()?;
        self.check_bloom()?;
        self.check_breaker()?;
        self.check_combinations()
    }

    #[rustfmt::skip]
    fn check_ranges(&self) -> Result<(), Problem> {
        let zero = Some(Duration::ZERO);
        check([
            (self.ttl.is_none(), Named("ttl"), "`ttl` is required"),
            (self.ttl == zero, Value("ttl"), "`ttl` must be longer than zero"),
            (self.load_timeout == zero, Value("load_timeout"),
                "`load_timeout` must be longer than zero"),
            (self.idle == zero, Value("idle"), "`idle` must be longer than zero"),
            (self.soft_timeout == zero, Value("soft_timeout"),
                "`soft_timeout` must be longer than zero"),
            (self.keep_warm == zero, Value("keep_warm"), "`keep_warm` must be longer than zero"),
            (self.capacity == Some(0), Value("capacity"), "`capacity` must be at least 1"),
            (self.max_bytes.is_some_and(|bytes| bytes < SMALLEST_MAX_BYTES), Value("max_bytes"),
                "`max_bytes` must be at least 1 KiB; it is a number of bytes, or a size with a unit"),
            (self.max_loads == Some(0), Value("max_loads"), "`max_loads` must be at least 1"),
        ])
    }

    #[rustfmt::skip]
    fn check_order(&self) -> Result<(), Problem> {
        let load_timeout = self.load_timeout.unwrap_or(DEFAULT_LOAD_TIMEOUT);
        check([
            (self.idle.is_some() && self.idle >= self.ttl, Named("idle"),
                "`ttl` ends an entry before this `idle` can; shorten `idle`, or lengthen `ttl`, \
                 which may be \"forever\""),
            (self.soft_timeout >= Some(load_timeout), Named("soft_timeout"),
                "`load_timeout`, 30s by default, cancels a load before this `soft_timeout` ends; \
                 shorten `soft_timeout`, or lengthen `load_timeout`"),
        ])
    }

    #[rustfmt::skip]
    fn check_bloom(&self) -> Result<(), Problem> {
        let Some(bloom) = self.bloom else { return Ok(()) };
        let is_share = bloom.error_rate > 0.0 && bloom.error_rate < 1.0;
        check([
            (bloom.capacity == 0, Part("bloom", "capacity"),
                "the `capacity` of `bloom` must be at least 1"),
            (!is_share, Part("bloom", "error_rate"),
                "`error_rate` must be a share between 0 and 1, such as 0.01 for 1%"),
            (bloom.bits().is_none(), Named("bloom"),
                "this `bloom` needs over 256 MiB; lower its `capacity`, or raise its `error_rate`"),
        ])
    }

    #[rustfmt::skip]
    fn check_breaker(&self) -> Result<(), Problem> {
        let Some(breaker) = self.breaker else { return Ok(()) };
        let is_share = breaker.failure_rate > 0.0 && breaker.failure_rate <= 1.0;
        let part = |name| Part("breaker", name);
        check([
            (!is_share, part("failure_rate"),
                "`failure_rate` must be a share above 0 and at most 1, such as 0.3 for 30%"),
            (breaker.window.is_zero(), part("window"), "`window` must be longer than zero"),
            (breaker.open_for.is_zero(), part("open_for"), "`open_for` must be longer than zero"),
            (breaker.min_calls == 0, part("min_calls"), "`min_calls` must be at least 1"),
        ])
    }

    #[rustfmt::skip]
    fn check_combinations(&self) -> Result<(), Problem> {
        let never_stale = self.max_stale == Some(Duration::ZERO);
        let keeps_stale = self.max_stale.is_some() && !never_stale;
        check([
            (self.keep_warm.is_some() && !self.strategy.plan().keeps_warm, Named("keep_warm"),
                "`keep_warm` needs `strategy = \"refresh_ahead\"`"),
            (never_stale && self.strategy == Strategy::LogicalExpire, Named("max_stale"),
                "`logical_expire` serves stale values; remove this, or use the strategy `mutex`"),
            (keeps_stale && self.has_ttl_from, Named("max_stale"),
                "a value with `ttl_from` is never served stale; remove `max_stale`"),
            (self.max_bytes.is_some() && self.capacity.is_some(), Named("capacity"),
                "`max_bytes` takes the place of `capacity`; remove one"),
            (self.max_bytes.is_some() && self.lacks_serde && !self.has_weigher, Named("max_bytes"),
                "without serde, `max_bytes` needs a `weigher` that gives a value's size in bytes"),
            (self.local_only && self.local_ttl.is_some(), Named("local_ttl"),
                "`local_ttl` is about Redis, which `local_only` rules out; remove one"),
            (self.local_only && self.codec.is_some(), Named("codec"),
                "`codec` is about Redis, which `local_only` rules out; remove one"),
            (self.local_only && self.compress, Named("compress"),
                "`compress` is about Redis, which `local_only` rules out; remove one"),
            (self.max_wait.is_some() && !self.has_fallback, Named("max_wait"),
                "`max_wait` refuses calls; add `fallback = |refusal| …` for them"),
            (self.breaker.is_some() && !self.has_fallback, Named("breaker"),
                "`breaker` refuses calls; add `fallback = |refusal| …` for them"),
            (self.codec == Some(CodecKind::Bincode) && self.version.is_none(), Named("codec"),
                "bincode has no field names, so it needs `version = 1`, \
                 raised whenever the value's shape changes"),
            (self.null_ttl.is_some() && self.is_never_absent, Named("null_ttl"),
                "`null_ttl` needs an `Option` or `null_if` to recognise an absence"),
        ])
    }
}

/// Whether `name` can stand between colons in a key: as a cache's name or as the namespace.
pub fn is_valid_name(name: &str) -> bool {
    let reserved = |c: char| ":#{}".contains(c) || c.is_whitespace() || c.is_control();
    !name.is_empty() && !name.contains(reserved)
}
