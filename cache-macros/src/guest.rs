//! What a function tells a cache that its attribute doesn't define: one with `cache = …`, or a batch.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::argument::{Argument, plain_sessions, type_names};
use crate::function::Function;
use crate::syntax::local;

/// The engine's type of that name.
#[derive(Clone, Copy, Debug)]
pub enum Secret {
    None,
    MayBeStored,
    MustBeHashed,
}

/// The function whose values it loads.
pub struct LoadsFor<'a> {
    /// `None` for whichever owns the cache.
    pub function: Option<&'a str>,
    /// An expression of the type `&[&str]`.
    pub key_names: TokenStream,
    pub secret: Secret,
    /// Whether that is the annotated function, and may need its place to be told from another.
    pub has_place: bool,
}

/// The statements that bind `guest`.
pub fn site(
    function: &Function,
    loads_for: &LoadsFor<'_>,
    left_out: &[&Argument],
    glue: &TokenStream,
) -> TokenStream {
    let optional = |value: Option<TokenStream>| match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    };
    let (name, body, key_names) =
        (function.name().to_string(), function.body_digest(), &loads_for.key_names);
    let place = optional(loads_for.has_place.then(|| {
        quote!((::core::module_path!(), ::core::concat!(::core::line!(), ":", ::core::column!()), #body))
    }));
    let single = optional(loads_for.function.map(|name| quote!(#name)));
    let secret = format_ident!("{}", format!("{:?}", loads_for.secret));
    let ([guest, closure, source], others) =
        (["guest", "closure", "source"].map(local), type_names(left_out.iter().copied()));
    let sessions = plain_sessions(left_out, glue);
    quote! {
        let #guest = {
            static __SEAWALL_GUEST: #glue::Site<#glue::Guest> = #glue::Site::new();
            __SEAWALL_GUEST.get(|#closure| {
                let #source = #glue::GuestSource {
                    name: #name,
                    loads_for: #single,
                    key_names: #key_names,
                    place: #place,
                    secret: #glue::Secret::#secret,
                };
                #glue::Guest::new(#closure, #source, #others)
            })
            .handed(#sessions)
        };
    }
}
