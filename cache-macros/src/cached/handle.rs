//! `handle = name`: the function that returns the cache, with its key and value types.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{AttrStyle, Error, Expr, Result, Type, parse_quote};

use super::context::Context;
use super::definition::Definition;
use super::handle_hooks;
use super::key::{KeyPlan, Source};
use crate::argument::Argument;
use crate::syntax::{
    arguments_of, expect_as_allow, local, option_of, owned_type, replaced, with_static_lifetimes,
};

pub fn expand(
    context: &Context<'_>,
    key: &KeyPlan<'_>,
    definition: &Definition,
) -> Result<Option<TokenStream>> {
    let Context { options, function, root, glue } = context;
    let name = match options.expr("handle") {
        None => return Ok(None),
        Some(Expr::Path(path)) if let Some(name) = path.path.get_ident() => name,
        Some(other) => {
            return Err(Error::new_spanned(other, "`handle` takes a bare name: `handle = cache`"));
        }
    };
    let arguments = key_arguments(context, key);
    let is_generic = |argument: &&Argument| function.depends_on_generics(&argument.ty);
    let generic_key = !options.has("key") && arguments.iter().any(is_generic);
    let message = "a handle has one key type and one value type, but this function is generic; \
                   have it call a function that is not, and put the attribute there";
    options.reject("handle", generic_key || !key.parameters.is_empty(), message)?;

    let arguments_type: Type = match &arguments[..] {
        [only] => owned_type(&only.ty),
        several => {
            let parts = several.iter().map(|argument| owned_type(&argument.ty));
            parse_quote!((#(#parts,)*))
        }
    };
    let key_type = options.ty("key_type").unwrap_or(&arguments_type);
    let value_type = value_type(context);
    let hooks = handle_hooks::expand(context, &arguments, key_type)?;

    // Its types are the function's, so the lints that the user allows there apply here too.
    let mut allowed = function.item.attrs.clone();
    allowed.iter_mut().for_each(expect_as_allow);
    allowed.retain(|it| it.path().is_ident("allow") && matches!(it.style, AttrStyle::Outer));
    let (visibility, define) = (&function.item.vis, &definition.define);
    let (absence, closure) = (local("absence"), local("closure"));
    let doc = format!("The cache behind `{}`.", function.name());
    Ok(Some(quote! {
        #[doc = #doc]
        #[must_use]
        #(#allowed)*
        #visibility fn #name() -> &'static #root::Cache<#key_type, #value_type> {
            use #glue::fallbacks::*;
            static __SEAWALL_HANDLE: #glue::Handle = #glue::Handle::new();
            let #absence = #glue::Probe::<#value_type>::new().absence();
            __SEAWALL_HANDLE.get(|#closure| {
                #hooks.into_cache(#define)
            })
        }
    }))
}

/// The arguments that the key is made of, in order. A `key` that computes has none.
fn key_arguments<'a>(context: &Context<'a>, key: &KeyPlan<'a>) -> Vec<&'a Argument> {
    let named = |part: &Expr| {
        let Expr::Path(path) = part else { return None };
        context.function.arguments.iter().find(|argument| path.path.is_ident(&argument.ident))
    };
    let arguments = match &key.source {
        Source::Arguments(arguments) => Some(arguments.clone()),
        Source::Expression(Expr::Tuple(tuple)) => tuple.elems.iter().map(named).collect(),
        Source::Expression(only) => named(only).map(|argument| vec![argument]),
    };
    arguments.unwrap_or_default()
}

/// The return type without its `Result`. Behind an alias, a constant of the type selects it.
fn value_type(Context { function, glue, .. }: &Context<'_>) -> Type {
    let output = with_static_lifetimes(function.value_part());
    if function.spelled_result().is_some() || option_of(&output).is_some() {
        return output;
    }
    if arguments_of(&output, "Result").is_some() {
        return parse_quote!(<#output as #glue::ValueOf<true>>::Value);
    }
    // A constant in a type can't mention `Self`, which does not decide the answer.
    let probed = replaced(&output, |part| arguments_of(part, "Self").map(|_| parse_quote!(())));
    parse_quote! {
        <#output as #glue::ValueOf<{
            use #glue::NotResult as _;
            #glue::Probe::<#probed>::IS_RESULT
        }>>::Value
    }
}
