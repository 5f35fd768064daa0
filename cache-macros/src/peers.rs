//! The options of `cached`, moka and Spring, and what to write for each.

/// Their names, in lower case and without `_`, and the advice.
#[rustfmt::skip]
const ADVICE: &[(&[&str], &str)] = &[
    (&["time", "ttlsecs", "ttlmillis", "ttlduration", "timetolive", "expireafterwrite"],
        "write `ttl`, as in `ttl = \"60s\"`"),
    (&["timetoidle", "tti", "timerefresh", "refresh", "expireafteraccess"],
        "write `idle`, as in `idle = \"20m\"`, beside a `ttl` that may be \"forever\""),
    (&["unbound"], "write `ttl = \"forever\"`, and a `capacity` that is large enough"),
    (&["expires", "expireafter"], "write `ttl_from = |value| …`"),
    (&["refreshafterwrite"], "write `strategy = \"logical_expire\"` or `\"refresh_ahead\"`"),
    (&["size", "maxsize", "maxcapacity", "maximumsize"], "write `capacity`, as in `capacity = 10_000`"),
    (&["maximumweight"], "write `capacity` with a `weigher`, or `max_bytes`"),
    (&["resultfallback"], "write `max_stale = \"1h\"`, which serves the old value when a load fails"),
    (&["result", "cacheerr"], "remove it: a `Result` is recognised by its type, and errors are never cached"),
    (&["option", "cachenone"], "a `None` is cached for `null_ttl`; for not at all, write `null_ttl = \"0s\"`"),
    (&["sync", "syncwrites", "syncwritesbuckets", "synclock", "unsyncreads"],
        "remove it: one caller loads each key, as the default `strategy = \"mutex\"` has it"),
    (&["convert", "keygenerator"], "write `key = …` with no quotes, or leave arguments out with `skip(…)`"),
    (&["withcachedflag"], "remove it, and call the function inside `seawall::observe`"),
    (&["forcerefresh"], "remove it, and call the function inside `seawall::refresh`"),
    (&["condition"], "remove it, and call the function inside `seawall::bypass` where it is false"),
    (&["unless"], "write `cache_if = |value| …`, with the opposite test"),
    (&["ty", "type", "create", "cachemanager", "cacheresolver"],
        "make the cache with `Cache::builder`, and name it with `cache = …`"),
    (&["inimpl"], "remove it, since methods need no option; see `skip(self)` and `cache = self.users`"),
    (&["value", "cachenames", "cacheprefixblock"], "write `name`, as in `name = \"shop\"`"),
    (&["companions", "companionsvis"], "write `handle = cache`, for a function that returns the cache"),
    (&["redis", "maperror"], "remove it: the feature `redis` chooses Redis, whose errors never reach a caller"),
    (&["allentries", "invalidateall"], "write `all`, in `#[invalidates]`"),
    (&["supportinvalidationclosures"], "give entries `tags = […]`, and call `seawall::invalidate_tag`"),
    (&["beforeinvocation"], "remove it: `#[invalidates]` acts after the body, however that ends"),
    (&["disk", "diskdir", "durable", "evictionlistener", "asyncevictionlistener"],
        "Seawall has no equivalent"),
    (&["initialcapacity", "evictionpolicy", "shards"], "remove it: the local tier needs no tuning"),
];

/// For an option that is spelt in snake case or in camel case.
pub fn advice(option: &str) -> Option<&'static str> {
    let plain = option.trim_start_matches("r#").replace('_', "").to_lowercase();
    ADVICE.iter().find(|(names, _)| names.contains(&plain.as_str())).map(|(_, advice)| *advice)
}
