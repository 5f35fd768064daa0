//! `#[cached]`.
//!
//! ```text
//! async fn get(id: u64) -> R { body }
//! ```
//! becomes, in outline,
//! ```text
//! async fn get(id: u64) -> R {
//!     static SITE: Site = …;
//!     let miss = match SITE.get(define).lookup(&id) { Ok(value) => return value, Err(miss) => miss };
//!     let mut call = miss.call(…);
//!     match call.decide(…).await { Done(result) => return result, Refused(_) => …, Run(()) => {} }
//!     call.run(async move { body }).await
//! }
//! ```

mod background;
mod context;
mod definition;
mod handle;
mod handle_hooks;
mod hooks;
mod instantiation;
mod key;
mod policy;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Expr, Result};

use self::context::Context;
use self::definition::Definition;
pub use self::hooks::refusal;
use self::key::KeyPlan;
use self::policy::Policy;
use crate::function::{Function, anchor};
use crate::options::{Form, Known, Options};
use crate::syntax::{has_impl_trait, local};

const KNOWN: &[Known] = &[
    ("ttl", Form::Expr, " = \"20s\""),
    ("idle", Form::Expr, " = \"20m\""),
    ("strategy", Form::Expr, " = \"logical_expire\""),
    ("jitter", Form::Expr, " = \"2s\""),
    ("null_ttl", Form::Expr, " = \"2m\""),
    ("max_stale", Form::Expr, " = \"1h\""),
    ("keep_warm", Form::Expr, " = \"10m\""),
    ("local_ttl", Form::Expr, " = \"10s\""),
    ("local_only", Form::Flag, ""),
    ("capacity", Form::Expr, " = 10_000"),
    ("max_bytes", Form::Expr, " = \"64MiB\""),
    ("weigher", Form::Expr, " = |value| …"),
    ("name", Form::Expr, " = \"shop\""),
    ("version", Form::Expr, " = 2"),
    ("skip", Form::List, "(a, b)"),
    ("key", Form::Expr, " = shop.id"),
    ("key_type", Form::Type, " = u64"),
    ("hash_key", Form::Flag, ""),
    ("handle", Form::Expr, " = cache"),
    ("null_if", Form::Expr, " = |value| …"),
    ("cache_if", Form::Expr, " = |value| …"),
    ("ttl_from", Form::Expr, " = |value| …"),
    ("failure_if", Form::Expr, " = |error| …"),
    ("valid_if", Form::Expr, " = id > 0"),
    ("bloom", Form::List, "(capacity = 1_000_000, error_rate = 0.01)"),
    ("max_loads", Form::Expr, " = 10"),
    ("load_timeout", Form::Expr, " = \"30s\""),
    ("soft_timeout", Form::Expr, " = \"100ms\""),
    ("max_wait", Form::Expr, " = \"1s\""),
    ("breaker", Form::FlagOrList, "(failure_rate = 0.3)"),
    ("fallback", Form::Expr, " = |refusal| …"),
    ("tags", Form::Expr, " = [a, b]"),
    ("codec", Form::Type, " = \"json\""),
    ("compress", Form::Flag, ""),
    ("crate", Form::Expr, " = path"),
];

pub fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let options = Options::from_tokens(options, KNOWN)?;
    if has_impl_trait(function.value_part()) {
        let message = "a cached value's type must be named; replace the `impl Trait`";
        return Err(Error::new_spanned(function.value_part(), message));
    }
    crate::quoted::reject(&options, &function)?;
    let message = "`valid_if` takes an expression over the arguments, as in `valid_if = id > 0`";
    options.reject(
        "valid_if",
        matches!(options.expr("valid_if"), Some(Expr::Closure(_))),
        message,
    )?;
    let root = options.root()?;
    let glue = quote!(#root::__private);
    let policy = Policy::parse(&options, &root)?;
    let copies = match policy.plan.reloads_in_background {
        true => Some(background::copy_arguments(&mut function, policy.plan.keeps_warm, &glue)?),
        false => None,
    };
    let context =
        Context { options: &options, function: &function, root: root.clone(), glue: glue.clone() };
    let key = KeyPlan::parse(&context)?;
    let definition = Definition::parse(&context, &policy, &key.type_text(&context))?;
    let handle = handle::expand(&context, &key, &definition)?;
    let instantiation = instantiation::mark(&context, &key);
    let recheck = background::recheck(&context, &key)?;

    let [shape, absence, miss, call] = ["shape", "absence", "miss", "call"].map(local);
    let (value, output, closure) = (local("value"), local("output"), local("closure"));
    let (prelude, anchor) = (function.prelude(&glue), anchor(&glue));
    let (declaration, define) = (&definition.declaration, &definition.define);
    let (checks, key_views, key) =
        (type_checks(&context), key.views(&context), key.value(&context));
    let (valid_if, tags, errors) =
        (hooks::valid_if(&context), hooks::tags(&context)?, hooks::errors(&context));
    let (fallback, refused) = refusal(&options, &function, &glue);
    let can_reload = copies.is_some();
    let run = match copies {
        Some(background::Copies { outside, inside, rebindings, method }) => {
            let body = function.wrapped_body(&glue, quote!(#inside #recheck #rebindings));
            let given = local("recheck");
            quote!(#outside #call.#method(move |#given: #glue::Recheck| async move { #body }).await)
        }
        None => {
            let body = function.wrapped_body(&glue, function.rebindings());
            quote!(#call.run(::core::pin::pin!(async move { #body })).await)
        }
    };
    let body = quote! {
        #declaration
        static __SEAWALL_SITE: #glue::Site<#glue::Function> = #glue::Site::new();
        #prelude
        let #absence = #glue::value_of(#shape).absence();
        #checks
        #valid_if
        #[allow(clippy::used_underscore_binding)]
        let mut #miss = {
            #key_views
            match __SEAWALL_SITE.get(|#closure| #define #instantiation).lookup(#key) {
                ::core::result::Result::Ok(#value) => {
                    return #shape.join(::core::result::Result::Ok(#value));
                }
                ::core::result::Result::Err(#miss) => #miss,
            }
        };
        // Boxed, so that the future of a hit is small.
        ::std::boxed::Box::pin(async move {
            #anchor
            let mut #call = #miss.call(
                #glue::Returns { shape: #shape, errors: #errors, none: #absence.none() },
                #tags,
                #can_reload,
            );
            match #call.decide(#fallback).await {
                #glue::Step::Done(#output) => return #output,
                #glue::Step::Refused #refused
                #glue::Step::Run(()) => {}
            }
            #run
        })
        .await
    };
    let function = function.finish(&root, body);
    Ok(quote!(#function #handle))
}

/// Checks, each on its option's token, that the return type suits the options.
fn type_checks(Context { options, glue, .. }: &Context<'_>) -> TokenStream {
    let check = |option: &str, call: fn(&TokenStream, proc_macro2::Span) -> TokenStream| {
        let call = call(glue, local("shape").span().located_at(options.name(option)?.span()));
        Some(quote!(let _ = || #call;))
    };
    let absence =
        check("null_ttl", |glue, at| quote_spanned!(at=> #glue::require_absence(value_of(shape))));
    let none = check("bloom", |glue, at| quote_spanned!(at=> #glue::none(value_of(shape))));
    let errors = check("failure_if", |glue, at| quote_spanned!(at=> #glue::require_errors(shape)));
    let absence = absence.filter(|_| !options.has("null_if"));
    quote!({ #[allow(unused_imports)] use #glue::value_of; #absence #none #errors })
}
