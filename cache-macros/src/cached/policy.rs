//! The options that are plain data, checked against each other.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Result};

use crate::options::{Form, Known, Options, number, unknown};

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    Foreground,
    LogicalExpire,
    RefreshAhead,
}

const STRATEGIES: [(&str, &str, Strategy); 4] = [
    ("mutex", "Mutex", Strategy::Foreground),
    ("pass_through", "PassThrough", Strategy::Foreground),
    ("logical_expire", "LogicalExpire", Strategy::LogicalExpire),
    ("refresh_ahead", "RefreshAhead", Strategy::RefreshAhead),
];

const BLOOM: &[Known] =
    &[("capacity", Form::Expr, " = 1_000_000"), ("error_rate", Form::Expr, " = 0.01")];

const BREAKER: &[Known] = &[
    ("failure_rate", Form::Expr, " = 0.3"),
    ("window", Form::Expr, " = \"60s\""),
    ("open_for", Form::Expr, " = \"30s\""),
    ("min_calls", Form::Expr, " = 20"),
];

pub struct Policy {
    pub strategy: Strategy,
    /// An expression of the engine's type `Options`.
    pub tokens: TokenStream,
}

impl Policy {
    pub fn parse(options: &Options, root: &TokenStream) -> Result<Self> {
        let (variant, strategy) = strategy(options)?;
        if !options.has("ttl") {
            let message = "`ttl` is required, as in `#[cached(ttl = \"20s\")]`";
            return Err(Error::new(Span::call_site(), message));
        }
        let mut given = Vec::new();
        for option in ["ttl", "load_timeout", "keep_warm"] {
            given.extend(options.positive_duration(option)?.map(|span| (option, span.tokens)));
        }
        for option in ["jitter", "null_ttl", "max_stale", "local_ttl", "max_wait"] {
            given.extend(options.duration(option)?.map(|span| (option, span.tokens)));
        }
        given.extend(options.expr("version").map(|version| ("version", quote!(#version))));
        for option in ["capacity", "max_loads"] {
            given.extend(count(options, option)?.map(|count| (option, count)));
        }
        given.extend(bloom(options, root)?.map(|bloom| ("bloom", bloom)));
        given.extend(breaker(options, root)?.map(|breaker| ("breaker", breaker)));
        check_combinations(options, strategy)?;

        let variant = format_ident!("{variant}");
        let fields = given.iter().map(|(option, _)| format_ident!("{option}"));
        let values = given.iter().map(|(_, value)| value);
        let [local_only, weighted, compress] =
            ["local_only", "weigher", "compress"].map(|option| options.has(option));
        let tokens = quote! {
            #root::__private::Options {
                strategy: #root::Strategy::#variant,
                local_only: #local_only,
                weighted: #weighted,
                compress: #compress,
                #(#fields: ::core::option::Option::Some(#values),)*
                ..::core::default::Default::default()
            }
        };
        Ok(Self { strategy, tokens })
    }
}

fn strategy(options: &Options) -> Result<(&'static str, Strategy)> {
    let Some(given) = options.string("strategy")? else {
        return Ok(("Mutex", Strategy::Foreground));
    };
    let text = given.value();
    match STRATEGIES.iter().find(|(name, ..)| *name == text.trim()) {
        Some(&(_, variant, strategy)) => Ok((variant, strategy)),
        None => Err(unknown("strategy", &text, given.span(), STRATEGIES.iter().map(|it| it.0))),
    }
}

fn check_combinations(options: &Options, strategy: Strategy) -> Result<()> {
    let message = "`keep_warm` needs `strategy = \"refresh_ahead\"`";
    options.reject("keep_warm", strategy != Strategy::RefreshAhead, message)?;
    let never_stale = options.duration("max_stale")?.is_some_and(|span| span.is_zero);
    let message = "`logical_expire` serves stale values; remove this, or use the strategy `mutex`";
    options.reject("max_stale", never_stale && strategy == Strategy::LogicalExpire, message)?;
    let message = "a value with `ttl_from` is never served stale; remove `max_stale`";
    options.reject("max_stale", !never_stale && options.has("ttl_from"), message)?;
    for option in ["local_ttl", "codec", "compress"] {
        let message =
            format!("`{option}` is about Redis, which `local_only` rules out; remove one");
        options.reject(option, options.has("local_only"), &message)?;
    }
    for option in ["max_wait", "breaker"] {
        let message = format!("`{option}` refuses calls; add `fallback = |refusal| …` for them");
        options.reject(option, !options.has("fallback"), &message)?;
    }
    options.reject("compress", !cfg!(feature = "zstd"), "`compress` needs seawall's feature `zstd`")
}

/// A number that is written out must pass `is_valid`.
fn checked(
    options: &Options,
    option: &str,
    is_valid: fn(f64) -> bool,
    rule: &str,
) -> Result<Option<TokenStream>> {
    match options.expr(option) {
        Some(expr) if number(expr).is_some_and(|number| !is_valid(number)) => {
            Err(Error::new_spanned(expr, format!("`{option}` must be {rule}")))
        }
        expr => Ok(expr.map(|expr| quote!(#expr))),
    }
}

fn count(options: &Options, option: &str) -> Result<Option<TokenStream>> {
    checked(options, option, |count| count >= 1.0, "at least 1")
}

fn bloom(options: &Options, root: &TokenStream) -> Result<Option<TokenStream>> {
    let Some(list) = options.list("bloom") else {
        return Ok(None);
    };
    let inner = Options::from_tokens(list, BLOOM)?;
    let message = "`bloom` needs the number of keys, as in `bloom(capacity = 1_000_000)`";
    options.reject("bloom", !inner.has("capacity"), message)?;
    let capacity = count(&inner, "capacity")?;
    let rule = "a share between 0 and 1, such as 0.01 for 1%";
    let error_rate = checked(&inner, "error_rate", |rate| rate > 0.0 && rate < 1.0, rule)?;
    let error_rate = error_rate.unwrap_or_else(|| quote!(0.01));
    Ok(Some(quote!(#root::Bloom::new(#capacity, #error_rate))))
}

fn breaker(options: &Options, root: &TokenStream) -> Result<Option<TokenStream>> {
    let Some(list) = options.list("breaker") else {
        return Ok(None);
    };
    let inner = Options::from_tokens(list, BREAKER)?;
    let rule = "a share above 0 and at most 1, such as 0.3 for 30%";
    let rate = checked(&inner, "failure_rate", |rate| rate > 0.0 && rate <= 1.0, rule)?.into_iter();
    let window = inner.positive_duration("window")?.map(|span| span.tokens).into_iter();
    let open_for = inner.positive_duration("open_for")?.map(|span| span.tokens).into_iter();
    let min_calls = count(&inner, "min_calls")?.into_iter();
    Ok(Some(quote! {
        <#root::Breaker as ::core::default::Default>::default()
            #(.failure_rate(#rate))*
            #(.window(#window))*
            #(.open_for(#open_for))*
            #(.min_calls(#min_calls))*
    }))
}
