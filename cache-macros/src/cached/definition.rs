//! The expression that defines a function's cache. The function, its handle and its declaration
//! each carry a copy, and the engine evaluates the options once.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::spanned::Spanned;
use syn::{Error, Result};

use super::Context;
use super::policy::Policy;
use crate::options::unknown;
use crate::syntax::{local, mentions};

pub struct Definition {
    /// An expression of the engine's type `Function`. It needs `closure` and `absence` in scope.
    pub define: TokenStream,
    /// The item that lists a named cache before `main` runs.
    pub declaration: Option<TokenStream>,
}

impl Definition {
    pub fn parse(context: &Context<'_>, policy: &Policy) -> Result<Self> {
        let Context { options, function, glue, .. } = context;
        let name = options.string("name")?;
        let reserved = |c: char| ":#{}".contains(c) || c.is_whitespace() || c.is_control();
        if let Some(name) = name.filter(|it| it.value().is_empty() || it.value().contains(reserved))
        {
            let message =
                "a name can't be empty or hold `:`, `#`, braces or spaces; use `.` or `_`";
            return Err(Error::new(name.span(), message));
        }
        let (some, none) =
            (quote!(::core::option::Option::Some), quote!(::core::option::Option::None));
        let name_field = name.map_or_else(|| none.clone(), |name| quote!(#some(#name)));
        let function_name = syn::ext::IdentExt::unraw(function.name()).to_string();
        let origin = quote! {
            #glue::Origin {
                name: #name_field,
                function: #function_name,
                location: ::core::concat!(::core::file!(), ":", ::core::line!(), ":", ::core::column!()),
            }
        };

        let policy = &policy.tokens;
        let declaration = name.map(|_| {
            let needs_context = mentions(policy, &format_ident!("Self"))
                || function.generics().any(|(name, _)| mentions(policy, name));
            let options = if needs_context { none } else { quote!(#some(|| #policy)) };
            quote! {
                #glue::inventory::submit! { #glue::Declared { origin: #origin, options: #options } }
            }
        });

        let (closure, absence) = (local("closure"), local("absence"));
        let hooks =
            ["null_if", "cache_if", "ttl_from", "weigher"].into_iter().filter_map(|option| {
                let (method, hook) = (options.name(option)?, options.expr(option)?);
                Some(quote!(.#method(#hook)))
            });
        let (format, has_handle) = (format(context)?, options.has("handle"));
        // A value that lacks the codec's bounds is reported on the return type.
        let mut rules = local("rules");
        rules.set_span(rules.span().located_at(function.value_part().span()));
        let define = quote! {
            #glue::Function::new(
                #origin,
                #closure,
                #has_handle,
                || #policy,
                #absence,
                |#absence| {
                    let #rules = #absence.rules() #(#hooks)*;
                    #format(#rules)
                },
            )
        };
        Ok(Self { define, declaration })
    }
}

/// The function that gives the rules their codec.
fn format(Context { options, glue, .. }: &Context<'_>) -> Result<TokenStream> {
    if options.has("local_only") {
        return Ok(quote!(::core::convert::identity));
    }
    if let Some(codec) = options.ty("codec") {
        return Ok(quote!(#glue::Rules::custom::<#codec>));
    }
    let codec = options.string("codec")?;
    let method = match codec.map(|codec| (codec.value(), codec.span())) {
        None => "json",
        Some((name, _)) if name.trim() == "json" => "json",
        Some((name, _)) if name.trim() == "bincode" => {
            let message = "bincode has no field names, so it needs `version = 1`, \
                           raised whenever the value's shape changes";
            options.reject("codec", !options.has("version"), message)?;
            let message = "this needs seawall's feature `bincode`";
            options.reject("codec", !cfg!(feature = "bincode"), message)?;
            "bincode"
        }
        Some((name, span)) => {
            return Err(unknown("codec", &name, span, ["json", "bincode"].into_iter()));
        }
    };
    let method = format_ident!("{method}");
    Ok(quote!(#glue::Rules::#method))
}
