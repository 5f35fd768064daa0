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
//!     let run = match call.decide(…).await { Done(result) => return result, Refused(_) => …, Run(run) => run };
//!     call.run(run, async move { body }).await
//! }
//! ```

mod background;
mod context;
mod definition;
mod handle;
mod handle_hooks;
mod hooks;
mod instance;
mod instantiation;
mod key;
mod key_part;
mod known;
mod missing_name;
mod misuse;
mod policy;
mod repeat;
mod signature;
mod single;

use cache_policy::Plan;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::Result;

use self::context::Context;
use self::definition::Definition;
pub use self::hooks::Refusable;
use self::key::KeyPlan;
use self::known::KNOWN;
pub use self::misuse::is_in_trait_impl;
use self::policy::Policy;
pub use self::single::{Found, Single};
use crate::argument::{plain_sessions, type_names};
use crate::function::{Function, anchor};
use crate::options::Options;
use crate::portable::Portable;
use crate::syntax::local;

pub fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let options = Options::from_tokens(function.adopt(options), KNOWN)?;
    let root = options.root()?;
    let glue = quote!(#root::__private);
    function.carry_spawns(&glue);
    if let Some(cache) = options.expr("cache") {
        instance::reject_policy(&options)?;
        misuse::reject(&options, &function)?;
        let is_portable = Portable::is_possible(&function);
        if is_portable {
            function.rename_self();
        }
        let context = Context { options: &options, function: &function, root: root.clone(), glue };
        let body = instance::expand(&context, cache, is_portable)?;
        return Ok(function.finish(&root, body));
    }
    misuse::reject(&options, &function)?;
    let policy = Policy::parse(&options, &root)?;
    let copies_arguments = policy.plan.reloads_in_background || options.has("soft_timeout");
    if copies_arguments {
        function.rename_self();
    }
    let context = Context { options: &options, function: &function, root: root.clone(), glue };
    let key = KeyPlan::parse(&context)?;
    let definition = Definition::parse(&context, &policy, &signature::describe(&context, &key)?)?;
    let body = body(&context, &key, &definition, copies_arguments.then_some(policy.plan))?;
    let handle = handle::expand(&context, &key, &definition)?;
    let function = function.finish(&root, body);
    Ok(quote!(#function #handle))
}

/// The new body of a function that has a cache of its own. With a `plan`, it copies the arguments.
fn body(
    context: &Context<'_>,
    key: &KeyPlan<'_>,
    definition: &Definition,
    plan: Option<Plan>,
) -> Result<TokenStream> {
    let Context { options, function, glue, .. } = context;
    let [shape, absence, cache, miss, call, run] =
        ["shape", "absence", "cache", "miss", "call", "run"].map(local);
    let [value, output, closure, refusal] = ["value", "output", "closure", "refusal"].map(local);
    let refusable = Refusable::new(options, function, glue)?;
    let Refusable { argument: fallback, on_refusal, .. } = &refusable;
    let (decide, second_step) = match plan {
        None => {
            let body = function.async_body(glue, &function.rebindings());
            (quote!(decide), repeat::run(function, &body, glue))
        }
        Some(_) if options.has("soft_timeout") => {
            let (copies, body) = background::closure(context, key, true)?;
            let carrier = function.carrier(glue);
            let second_step = quote! {
                #copies
                match #call.run_anywhere(#run, #body, #fallback, #carrier).await {
                    ::core::result::Result::Ok(#output) => return #output,
                    ::core::result::Result::Err(#refusal) => #on_refusal,
                }
            };
            (quote!(decide_anywhere), second_step)
        }
        Some(Plan { keeps_warm, .. }) => {
            let (copies, body) = background::closure(context, key, keeps_warm)?;
            let method = if keeps_warm { quote!(run_or_keep_warm) } else { quote!(run_or_reload) };
            (quote!(decide_or_serve), quote!(#copies return #call.#method(#run, #body).await;))
        }
    };
    let steps = refusable.around(quote! {
        let #run = match #call.#decide(#fallback).await {
            #glue::Step::Done(#output) => return #output,
            #glue::Step::Refused(#refusal) => #on_refusal,
            #glue::Step::Run(#run) => #run,
        };
        #second_step
    });

    let prelude = function.prelude(glue);
    let anchor = anchor(glue);
    let (Definition { declaration, define }, instantiation) =
        (definition, instantiation::mark(context, key));
    let (lookup, sessions) = match key.left_out.is_empty() {
        true => (quote!(lookup), None),
        false => (quote!(lookup_with_others), Some(plain_sessions(&key.left_out, glue))),
    };
    let (others, missing_name) =
        (type_names(key.left_out.iter().copied()), missing_name::check(context));
    let (checks, key_views, key) = (type_checks(context), key.views(context), key.value(context));
    let (valid_if, tags, errors) =
        (hooks::valid_if(context), hooks::tags(context)?, hooks::errors(context));
    Ok(quote! {
        #declaration
        #missing_name
        static __SEAWALL_SITE: #glue::Site<#glue::Owner> = #glue::Site::new();
        #prelude
        let #absence = #glue::value_of(#shape).absence();
        #checks
        let #cache = __SEAWALL_SITE.get(|#closure| #glue::Owner::new(#define #instantiation, #others));
        #valid_if
        let mut #miss = {
            #key_views
            match #cache.#lookup(#key, #sessions) {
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
            );
            #steps
        })
        .await
    })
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
    quote!({ use #glue::value_of; #absence #none #errors })
}
