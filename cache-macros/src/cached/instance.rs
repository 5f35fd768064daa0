//! `#[cached(cache = self.users)]`: the cache is a value, and its builder has set the policy.
//!
//! ```text
//! let miss = match look_up(&self.users, &id) { Ok(value) => return value, Err(miss) => miss };
//! let mut call = miss.call(…);
//! let run = match call.decide(…).await { Done(result) | Refused(result) => return result, Run(run) => run };
//! …the body, on copies of the arguments if the policy needs them and they can be made…
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Result};

use super::context::Context;
use super::key::KeyPlan;
use super::{background, repeat, signature};
use crate::argument::Argument;
use crate::copies::inner_name;
use crate::function::anchor;
use crate::guest::{self, LoadsFor, Secret};
use crate::options::Options;
use crate::portable::Portable;
use crate::syntax::{local, mentions};

/// The options that describe the function, and not its cache.
const OF_FUNCTION: [&str; 4] = ["cache", "skip", "key", "crate"];

pub fn reject_policy(options: &Options) -> Result<()> {
    let is_own = |name: &Ident| {
        OF_FUNCTION.iter().any(|own| name == own)
            || (name == "hash_key" && options.flag("hash_key") == Some(false))
    };
    let Some(name) = options.names().find(|name| !is_own(name)) else {
        return Ok(());
    };
    let fix = match name.to_string().as_str() {
        "handle" => "that cache is the handle; remove `handle`".to_owned(),
        "key_type" => "that cache has the key's type; remove `key_type`".to_owned(),
        "name" => "the name goes on its builder: `Cache::builder(name)`".to_owned(),
        "local_only" => {
            "the builder decides this: start with `Cache::local()`, or end with `.build_local()`"
                .to_owned()
        }
        "codec" => "the builder decides this: end with `.build_bincode()` or `.build_with::<C>()`"
            .to_owned(),
        "audit" => "`audit` goes on its builder: `.audit(false)`".to_owned(),
        "hash_key" | "compress" => format!("`{name}` goes on its builder: `.{name}()`"),
        "tags" | "valid_if" => format!("`{name}` goes on its builder: `.{name}(|key| …)`"),
        "fallback" => {
            "`fallback` goes on its builder: `.fallback(|key, refusal| …)` or `.fallback_error(…)`"
                .to_owned()
        }
        _ => format!("`{name}` goes on its builder: `.{name}(…)`"),
    };
    Err(Error::new(name.span(), format!("with `cache = …`, {fix}")))
}

pub fn secret(options: &Options, key: &KeyPlan<'_>) -> Secret {
    match signature::secret(key) {
        None => Secret::None,
        Some(_) if options.has("hash_key") => Secret::MayBeStored,
        Some(_) => Secret::MustBeHashed,
    }
}

pub fn expand(context: &Context<'_>, cache: &Expr, is_portable: bool) -> Result<TokenStream> {
    let Context { options, function, glue, .. } = context;
    let key = KeyPlan::parse(context)?;
    if let Some((name, _)) = key.parameters.iter().find(|(name, _)| !mentions(cache, name)) {
        let message = format!(
            "every `{name}` would share this cache's entries; have the function call one that is not \
             generic, and put the attribute there"
        );
        options.reject("cache", true, &message)?;
    }
    let key = KeyPlan { parameters: Vec::new(), ..key };
    let [shape, miss, call, kind, run] = ["shape", "miss", "call", "kind", "run"].map(local);
    let [value, output, make_error] = ["value", "output", "make_error"].map(local);
    let fallback = quote!(#miss.fallback(#shape, #make_error));

    let (keepers, second_step) = if is_portable {
        let body = Portable::new(function);
        let (closure, key_check, given) =
            (body.closure(), background::key_check(context, &key)?, local("key_check"));
        let own = |argument: &Argument, _| argument.ident.to_token_stream();
        let (on_arguments, (keep, restore)) = (body.call(own), body.keep(None, own));
        let on_copies = body.call(|argument, _| inner_name(argument).to_token_stream());
        let in_foreground = repeat::run(function, &on_arguments, glue);
        let carrier = function.carrier(glue);
        let second_step = quote! {
            #closure
            let #run = match #run.in_foreground(&#call, #kind.can_move()) {
                ::core::result::Result::Ok(#run) => { #in_foreground }
                ::core::result::Result::Err(#run) => #run,
            };
            #keep
            let #output = move |#given: #glue::KeyCheck| async move { #restore #key_check #on_copies.await };
            #kind.run(&mut #call, #run, #output, #fallback, #carrier).await
        };
        (body.keepers(glue, None), second_step)
    } else {
        let body = function.async_body(glue, &function.rebindings());
        (quote!(let #kind = #glue::Borrowing;), repeat::run(function, &body, glue))
    };

    let name = function.name().to_string();
    let guest = {
        let (own, is_method) =
            (function.name().unraw().to_string(), function.arguments.iter().any(Argument::is_self));
        let loads_for = LoadsFor {
            function: Some(&own),
            key_names: signature::names(&signature::parts(context, &key)),
            secret: secret(options, &key),
            has_place: !is_method,
        };
        guest::site(function, &loads_for, &key.left_out, glue)
    };
    let guest_name = local("guest");
    let (prelude, anchor) = (function.prelude(glue), anchor(glue));
    let (errors, make_own_error) = function.errors_with(&quote!(&#miss.cache), glue);
    let (views, key_views, key) = (function.views(cache), key.views(context), key.value(context));
    // A cache or a key of the wrong type is reported on the option.
    let at = Span::mixed_site().located_at(cache.span());
    let (cache, key) = (quote_spanned!(at=> &(#cache)), quote_spanned!(at=> &*#key));
    Ok(quote! {
        #prelude
        #guest
        let #miss = {
            #views
            #key_views
            match #glue::look_up(#glue::cache_for(#shape, #cache), #guest_name, #key) {
                ::core::result::Result::Ok(#value) => {
                    return #shape.join(::core::result::Result::Ok(#value));
                }
                ::core::result::Result::Err(#miss) => #miss,
            }
        };
        // Boxed, so that the future of a hit is small.
        ::std::boxed::Box::pin(async move {
            #anchor
            #keepers
            #miss.teach(#glue::value_of(#shape).equals(), #glue::value_of(#shape).serde_view());
            let #make_error = #make_own_error;
            let #value = #glue::value_of(#shape).absence().none();
            let mut #call = #miss.call(#shape, #errors, #value, #name, #kind.can_move());
            let #run = match #kind.decide(&mut #call, #fallback).await {
                #glue::Step::Done(#output) | #glue::Step::Refused(#output) => return #output,
                #glue::Step::Run(#run) => #run,
            };
            #second_step
        })
        .await
    })
}
