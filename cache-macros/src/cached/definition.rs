//! The expression that defines a function's cache. The function, its handle and its declaration
//! each carry a copy, and the engine evaluates the options once.

use cache_policy::{CodecKind, is_valid_name};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::spanned::Spanned;
use syn::{Error, Result};

use super::context::Context;
use super::policy::Policy;
use crate::syntax::{local, mentions};

pub struct Definition {
    /// An expression of the engine's type `Function`. It needs `closure` and `absence` in scope.
    pub define: TokenStream,
    /// The item that lists a named cache before `main` runs.
    pub declaration: Option<TokenStream>,
}

impl Definition {
    pub fn parse(context: &Context<'_>, policy: &Policy, keys: &TokenStream) -> Result<Self> {
        let Context { options, function, glue, .. } = context;
        let name = options.string("name")?;
        if let Some(name) = name.filter(|name| !is_valid_name(&name.value())) {
            let message =
                "a name can't be empty or hold `:`, `#`, braces or spaces; use `.` or `_`";
            return Err(Error::new(name.span(), message));
        }
        let (some, none) =
            (quote!(::core::option::Option::Some), quote!(::core::option::Option::None));
        let name_field = name.map_or_else(|| none.clone(), |name| quote!(#some(#name)));
        let function_name = syn::ext::IdentExt::unraw(function.name()).to_string();
        let body = function.body_digest();
        let awaits = function.awaits();
        let origin = quote! {
            #glue::Origin {
                name: #name_field,
                function: #function_name,
                keys: #keys,
                module: ::core::module_path!(),
                body: #body,
                awaits: #awaits,
                location: ::core::concat!(::core::file!(), ":", ::core::line!(), ":", ::core::column!()),
            }
        };

        let (codec, policy) = (policy.codec, &policy.tokens);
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
        let (format, has_handle) = (format(context, codec), options.has("handle"));
        // A value that lacks the codec's bounds is reported on the return type.
        let mut values = local("values");
        values.set_span(values.span().located_at(function.value_part().span()));
        let size = options.name("max_bytes").map(|option| {
            if options.has("weigher") {
                return quote!(let #values = #values.weighs_bytes(););
            }
            let mut argument = values.clone();
            argument.set_span(values.span().located_at(option.span()));
            quote!(let #values = #glue::ValueHooks::sized_by_serde(#argument);)
        });
        let define = quote! {
            #glue::Function::new(
                #origin,
                (#closure, { enum Item {} ::core::any::type_name::<Item>() }),
                #has_handle,
                || #policy,
                #absence,
                |#absence| {
                    let #values = #absence.value_hooks() #(#hooks)*;
                    #size
                    #values.learn(#glue::values_of(&#values).equals(), #glue::values_of(&#values).serde_view());
                    #format(#values)
                },
            )
        };
        Ok(Self { define, declaration })
    }
}

/// The function that gives the value hooks their codec.
fn format(Context { options, glue, .. }: &Context<'_>, codec: Option<CodecKind>) -> TokenStream {
    let custom = options.ty("codec");
    match codec {
        None if options.has("local_only") => quote!(::core::convert::identity),
        None | Some(CodecKind::Json) => quote!(#glue::ValueHooks::json),
        Some(CodecKind::Bincode) => quote!(#glue::ValueHooks::bincode),
        Some(CodecKind::Custom) => quote!(#glue::ValueHooks::custom::<#custom>),
    }
}
