//! The options that are plain data.
//!
//! Each is read into two places: the expression that the engine evaluates, and a draft that the
//! shared validation checks now. In the draft, a valid value stands in for one that only run time
//! can tell. The engine validates the real one then.

use std::str::FromStr;
use std::time::Duration;

use cache_policy::{Blame, Bloom, Breaker, CodecKind, Plan, Problem, Strategy};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Lit, Result};

use crate::options::{Form, Known, Options, literal, number, unknown};

const SECOND: Duration = Duration::from_secs(1);

const STRATEGIES: [Strategy; 4] =
    [Strategy::Mutex, Strategy::PassThrough, Strategy::LogicalExpire, Strategy::RefreshAhead];

const BLOOM: &[Known] =
    &[("capacity", Form::Expr, " = 1_000_000"), ("error_rate", Form::Expr, " = 0.01")];

const BREAKER: &[Known] = &[
    ("failure_rate", Form::Expr, " = 0.3"),
    ("window", Form::Expr, " = \"60s\""),
    ("open_for", Form::Expr, " = \"30s\""),
    ("min_calls", Form::Expr, " = 20"),
];

pub struct Policy {
    pub plan: Plan,
    pub codec: Option<CodecKind>,
    /// An expression of the type `cache_policy::Options`.
    pub tokens: TokenStream,
}

impl Policy {
    pub fn parse(options: &Options, root: &TokenStream) -> Result<Self> {
        let mut reader = Reader::new(options);
        let draft = cache_policy::Options {
            strategy: strategy(options)?,
            ttl: reader.duration_or("ttl", Duration::MAX - SECOND)?,
            idle: reader.duration_or("idle", Duration::from_nanos(1))?,
            jitter: reader.duration("jitter")?,
            null_ttl: reader.duration("null_ttl")?,
            max_stale: reader.duration("max_stale")?,
            keep_warm: reader.duration("keep_warm")?,
            local_ttl: reader.duration("local_ttl")?,
            load_timeout: reader.duration_or("load_timeout", Duration::MAX)?,
            soft_timeout: reader.duration_or("soft_timeout", Duration::from_nanos(1))?,
            max_wait: reader.duration("max_wait")?,
            capacity: reader.number("capacity", 1),
            max_bytes: reader.size("max_bytes")?,
            version: reader.number("version", 1),
            max_loads: reader.number("max_loads", 1),
            bloom: reader.bloom(root)?,
            breaker: reader.breaker(root)?,
            codec: codec(options)?,
            local_only: options.has("local_only"),
            compress: options.has("compress"),
            hash_key: options.flag("hash_key") == Some(true),
            audit: options.flag("audit").inspect(|audit| reader.add("audit", quote!(#audit))),
            has_weigher: options.has("weigher"),
            has_ttl_from: options.has("ttl_from"),
            has_fallback: options.has("fallback"),
            // The compiler checks these two, since only it knows the return type.
            is_never_absent: false,
            lacks_serde: false,
        };
        draft.validate().map_err(|problem| compile_error(options, problem))?;
        if draft.ttl == Some(Duration::MAX) {
            check_forever(options, &draft)?;
        }
        let lacks_bincode = draft.codec == Some(CodecKind::Bincode) && !cfg!(feature = "bincode");
        options.reject("codec", lacks_bincode, "this needs seawall's feature `bincode`")?;
        let message = "`compress` needs seawall's feature `zstd`";
        options.reject("compress", !cfg!(feature = "zstd"), message)?;

        let variant = format_ident!("{}", format!("{:?}", draft.strategy));
        let cache_policy::Options { local_only, compress, hash_key, .. } = draft;
        let cache_policy::Options { has_weigher, has_ttl_from, has_fallback, .. } = draft;
        let (fields, values) = (reader.names, reader.values);
        let tokens = quote! {
            #root::__private::Options {
                strategy: #root::Strategy::#variant,
                local_only: #local_only,
                compress: #compress,
                hash_key: #hash_key,
                has_weigher: #has_weigher,
                has_ttl_from: #has_ttl_from,
                has_fallback: #has_fallback,
                #(#fields: ::core::option::Option::Some(#values),)*
                ..::core::default::Default::default()
            }
        };
        Ok(Self { plan: draft.strategy.plan(), codec: draft.codec, tokens })
    }
}

/// These are no rules of the builder, where programs may pass `Duration::MAX` with any option.
fn check_forever(options: &Options, draft: &cache_policy::Options) -> Result<()> {
    let message = "a `ttl` of \"forever\" has no end to spread out; remove `jitter`";
    options.reject("jitter", draft.jitter != Some(Duration::ZERO), message)?;
    let keeps_warm = draft.strategy.plan().keeps_warm;
    let message = "`refresh_ahead` reloads a value before it expires, and with a `ttl` of \
                   \"forever\" none does; give `ttl` a length, or remove this";
    options.reject("strategy", keeps_warm && !draft.has_ttl_from, message)?;
    let message = "with a `ttl` of \"forever\", `refresh_ahead` would never let go of a key; add \
                   `keep_warm = \"1h\"`";
    options.reject("strategy", keeps_warm && draft.keep_warm.or(draft.idle).is_none(), message)
}

/// Gives each option's value for the draft, and collects its expression.
struct Reader<'a> {
    options: &'a Options,
    names: Vec<syn::Ident>,
    values: Vec<TokenStream>,
}

impl<'a> Reader<'a> {
    fn new(options: &'a Options) -> Self {
        Self { options, names: Vec::new(), values: Vec::new() }
    }

    fn add(&mut self, option: &str, value: TokenStream) {
        self.names.push(format_ident!("{option}"));
        self.values.push(value);
    }

    fn duration(&mut self, option: &str) -> Result<Option<Duration>> {
        self.duration_or(option, SECOND)
    }

    fn duration_or(&mut self, option: &str, stand_in: Duration) -> Result<Option<Duration>> {
        Ok(self.options.duration(option)?.map(|span| {
            self.add(option, span.tokens);
            span.value.unwrap_or(stand_in)
        }))
    }

    fn number<N: FromStr>(&mut self, option: &str, stand_in: N) -> Option<N> {
        let expr = self.options.expr(option)?;
        self.add(option, quote!(#expr));
        Some(number(expr).unwrap_or(stand_in))
    }

    /// A string with a unit, or an expression that gives bytes.
    fn size(&mut self, option: &str) -> Result<Option<u64>> {
        let text = match self.options.expr(option).and_then(literal) {
            Some(Lit::Str(text)) => text,
            Some(other) if !matches!(other.suffix(), "" | "u64") => {
                let message =
                    format!("a size with a unit is a string: `{option} = \"{}\"`", quote!(#other));
                return Err(Error::new(other.span(), message));
            }
            _ => return Ok(self.number(option, u64::MAX)),
        };
        let bytes =
            cache_policy::parse_size(&text.value()).map_err(|why| Error::new(text.span(), why))?;
        self.add(option, quote!(#bytes));
        Ok(Some(bytes))
    }

    fn bloom(&mut self, root: &TokenStream) -> Result<Option<Bloom>> {
        let Some(list) = self.options.list("bloom") else {
            return Ok(None);
        };
        let inner = Options::from_tokens(list, BLOOM)?;
        let message = "`bloom` needs the number of keys, as in `bloom(capacity = 1_000_000)`";
        self.options.reject("bloom", !inner.has("capacity"), message)?;
        let (capacity, error_rate) = (inner.expr("capacity"), inner.expr("error_rate"));
        let rate = error_rate.map_or_else(|| quote!(0.01), |rate| quote!(#rate));
        self.add("bloom", quote!(#root::Bloom::new(#capacity, #rate)));
        // The stand-ins make the smallest filter, so that they never break the limit on its size.
        let error_rate = error_rate.map_or(0.01, |rate| number(rate).unwrap_or(0.99));
        Ok(Some(Bloom::new(capacity.and_then(number).unwrap_or(1), error_rate)))
    }

    fn breaker(&mut self, root: &TokenStream) -> Result<Option<Breaker>> {
        let Some(list) = self.options.list("breaker") else {
            return Ok(None);
        };
        let inner = Options::from_tokens(list, BREAKER)?;
        let (mut reader, default) = (Reader::new(&inner), Breaker::default());
        let breaker = default
            .failure_rate(reader.number("failure_rate", 1.0).unwrap_or(default.failure_rate))
            .window(reader.duration("window")?.unwrap_or(default.window))
            .open_for(reader.duration("open_for")?.unwrap_or(default.open_for))
            .min_calls(reader.number("min_calls", 1).unwrap_or(default.min_calls));
        let (setters, values) = (reader.names, reader.values);
        let default = quote!(<#root::Breaker as ::core::default::Default>::default());
        self.add("breaker", quote!(#default #(.#setters(#values))*));
        Ok(Some(breaker))
    }
}

fn strategy(options: &Options) -> Result<Strategy> {
    let Some(given) = options.string("strategy")? else {
        return Ok(Strategy::default());
    };
    let (text, names) = (given.value(), STRATEGIES.into_iter().map(Strategy::as_str));
    let found = STRATEGIES.into_iter().find(|strategy| strategy.as_str() == text.trim());
    found.ok_or_else(|| unknown("strategy", &text, given.span(), names))
}

fn codec(options: &Options) -> Result<Option<CodecKind>> {
    if options.ty("codec").is_some() {
        return Ok(Some(CodecKind::Custom));
    }
    let parse = |given: &syn::LitStr| match given.value().trim() {
        "json" => Ok(CodecKind::Json),
        "bincode" => Ok(CodecKind::Bincode),
        other => Err(unknown("codec", other, given.span(), ["json", "bincode"].into_iter())),
    };
    options.string("codec")?.map(parse).transpose()
}

/// Puts a broken rule on the tokens that break it.
fn compile_error(options: &Options, Problem { blame, message }: Problem) -> Error {
    match blame {
        Blame::Option(option) => match options.name(option) {
            Some(name) => Error::new(name.span(), message),
            None => {
                let message = format!("{message}, as in `#[cached({option} = \"20s\")]`");
                Error::new(Span::call_site(), message)
            }
        },
        Blame::Value(option) => Error::new_spanned(options.expr(option), message),
        Blame::Part(option, part) => {
            let known = if option == "bloom" { BLOOM } else { BREAKER };
            match Options::from_tokens(options.list(option).unwrap_or_default(), known) {
                Ok(inner) => Error::new_spanned(inner.expr(part), message),
                Err(error) => error,
            }
        }
    }
}
