//! A batch's keys: each id with the batch's other arguments, in the order of the single function's key.
//!
//! Where that function is found in the source, the compiler checks it all. Otherwise it checks the
//! number of parts, and the engine matches their names.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Error, ExprPath, Ident, Result};

use crate::argument::{Argument, plain_name};
use crate::cached::{Found, Single};
use crate::function::Function;
use crate::guest::{self, LoadsFor, Secret};
use crate::key_arguments;
use crate::options::Options;
use crate::syntax::{local, nameable, owned_type};

pub struct BatchKey<'a> {
    pub options: &'a Options,
    pub function: &'a Function,
    pub handle: Option<&'a ExprPath>,
    /// The argument that holds the ids.
    pub ids: &'a Argument,
    pub glue: &'a TokenStream,
}

impl BatchKey<'_> {
    /// The statements that bind `guest`, and the expression that starts the batch on `cache`.
    pub fn start(&self, cache: &Ident) -> Result<(TokenStream, TokenStream)> {
        let Self { options, function, glue, .. } = *self;
        let (left_out, mut others) = key_arguments::split(options, function)?;
        let message = format!("`{}` holds the keys, so it can't be skipped", self.ids.name());
        options.reject("skip", left_out.iter().any(|it| it.ident == self.ids.ident), &message)?;
        others.retain(|argument| argument.ident != self.ids.ident);

        let found = match (self.handle, options.expr("cache")) {
            (Some(handle), _) if !others.is_empty() => {
                Single::with_handle(function, handle).map_or(Found::None, Found::One)
            }
            (None, Some(cache)) => Single::with_cache(function, cache),
            _ => Found::None,
        };
        let (guest, ids) = (local("guest"), &self.ids.ident);
        let start = match &found {
            _ if others.is_empty() => quote!(#glue::start_batch(#cache, #guest, &#ids[..])),
            Found::One(single) => {
                let (id, parts) = (local("id"), self.ordered_parts(single, &others)?);
                let key = quote_spanned!(cache.span()=> &(#(#parts,)*));
                quote!(#glue::start_ordered_batch(#cache, #guest, &#ids[..], |#id| #glue::owned_key(#key)))
            }
            Found::None | Found::Ambiguous => {
                let others = others.iter().map(|argument| self.named_part(argument));
                quote!(#glue::start_matched_batch([#(#others),*], #cache, #guest, &#ids[..]))
            }
        };
        Ok((self.guest(&found, &left_out), start))
    }

    fn guest(&self, found: &Found, left_out: &[&Argument]) -> TokenStream {
        let own_name = self.function.name().unraw().to_string();
        let mut loads_for = LoadsFor {
            function: None,
            key_names: quote!(&[]),
            secret: Secret::None,
            has_place: false,
        };
        match found {
            Found::One(Single { name, key_names, secret, has_place }) if self.handle.is_none() => {
                loads_for.secret = *secret;
                if !has_place {
                    (loads_for.function, loads_for.key_names) =
                        (Some(name.as_str()), quote!(&[#(#key_names),*]));
                }
            }
            Found::Ambiguous => loads_for.function = Some(&own_name),
            Found::One(_) | Found::None => {}
        }
        guest::site(self.function, &loads_for, left_out, self.glue)
    }

    fn ordered_parts(&self, single: &Single, others: &[&Argument]) -> Result<Vec<TokenStream>> {
        let Single { name: function, key_names, .. } = single;
        let is_for = |argument: &Argument, part: &String| plain_name(argument.name()) == *part;
        if let Some(homeless) =
            others.iter().find(|it| !key_names.iter().any(|part| is_for(it, part)))
        {
            let (name, skip) = (homeless.name(), key_arguments::skip_with(self.options, homeless));
            let message = format!(
                "`{name}` has no place in the key of `{function}`, which is `({})`; write `{skip}` if the \
                 result does not depend on it, or give both functions an argument of that name",
                key_names.join(", "),
            );
            return Err(Error::new(name.span(), message));
        }
        let argument_for = |part| others.iter().find(|argument| is_for(argument, part));
        let open: Vec<_> =
            key_names.iter().filter(|it| argument_for(it).is_none()).cloned().collect();
        if open.len() != 1 {
            let message = format!(
                "the key of `{function}` is `({})`, and this batch must give all parts but one as \
                 arguments of the same names, which leaves the place for `{}`",
                key_names.join(", "),
                self.ids.name(),
            );
            return Err(Error::new(self.ids.name().span(), message));
        }
        let part = |part| match argument_for(part) {
            Some(Argument { ident, .. }) => quote!(&#ident),
            None => quote::ToTokens::to_token_stream(&local("id")),
        };
        Ok(key_names.iter().map(part).collect())
    }

    /// The argument's name, and an owned copy of it.
    fn named_part(&self, argument: &Argument) -> TokenStream {
        let (glue, ident, cfgs) = (self.glue, &argument.ident, argument.cfgs());
        let (name, owned) = (plain_name(argument.name()), nameable(&owned_type(&argument.ty)));
        let at = Span::mixed_site().located_at(argument.name().span());
        let borrowed = quote_spanned!(at=> &#ident);
        quote!(#cfgs (#name, &#glue::owned_part::<#owned, _, _>(#borrowed)))
    }
}
