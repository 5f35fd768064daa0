//! What the source says of a function's keys: the names and types of their parts, and whether one is a
//! secret.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Expr, GenericParam, Ident, Result};

use super::context::Context;
use super::key::{KeyPlan, Source};
use crate::argument::{Argument, plain_name};
use crate::secrets;

pub struct Part {
    pub name: String,
    types: String,
    cfgs: TokenStream,
}

impl Part {
    fn of_argument(argument: &Argument) -> Self {
        let names: Vec<_> = argument.names.iter().map(plain_name).collect();
        Self { name: names.join(","), types: text(&argument.ty), cfgs: argument.cfgs() }
    }

    /// A part that is computed is named by its expression.
    fn of_expression(part: &Expr, arguments: &[Argument]) -> Self {
        let mut mentioned = arguments.iter().filter(|argument| argument.is_mentioned_in(part));
        match part {
            Expr::Reference(reference) => Self::of_expression(&reference.expr, arguments),
            Expr::Path(path)
                if let Some(only) = mentioned.clone().find(|it| path.path.is_ident(&it.ident)) =>
            {
                Self::of_argument(only)
            }
            _ => {
                let types: Vec<_> = mentioned.by_ref().map(|argument| text(&argument.ty)).collect();
                let name = text(part).split_whitespace().collect();
                Self { name, types: types.join(","), cfgs: TokenStream::new() }
            }
        }
    }
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

pub fn parts(Context { function, .. }: &Context<'_>, key: &KeyPlan<'_>) -> Vec<Part> {
    let parameters = key.parameters.iter().map(|(name, _)| Part {
        name: name.to_string(),
        types: "type".into(),
        cfgs: TokenStream::new(),
    });
    let of_expression = |part| Part::of_expression(part, &function.arguments);
    let parts: Vec<_> = match &key.source {
        Source::Arguments(arguments) => arguments.iter().map(|it| Part::of_argument(it)).collect(),
        Source::Expression(Expr::Tuple(tuple)) => tuple.elems.iter().map(of_expression).collect(),
        Source::Expression(only) => vec![of_expression(only)],
    };
    parameters.chain(parts).collect()
}

/// An expression of the type `&[&str]`.
pub fn names(parts: &[Part]) -> TokenStream {
    let names = parts.iter().map(|Part { name, cfgs, .. }| quote!(#cfgs #name));
    quote!(&[#(#names),*])
}

/// The first name in the key that is a secret's.
pub fn secret(key: &KeyPlan<'_>) -> Option<Ident> {
    match &key.source {
        Source::Arguments(arguments) => {
            arguments.iter().flat_map(|it| &it.names).find_map(secrets::find)
        }
        Source::Expression(key) => secrets::find(key),
    }
}

/// An expression of the engine's type `KeyDescription`.
pub fn describe(context: &Context<'_>, key: &KeyPlan<'_>) -> Result<TokenStream> {
    let Context { options, function, glue, .. } = context;
    let (secret, tags) = (secret(key), options.expr("tags"));
    // A format string may name one too.
    let mentioned = function.arguments.iter().filter(|argument| argument.is_mentioned_in(&tags));
    let in_tags =
        secrets::find(&tags).or(mentioned.flat_map(|it| &it.names).find_map(secrets::find));
    if cfg!(feature = "redis") {
        require_choice(context, secret.as_ref(), in_tags.as_ref())?;
    }
    let (parts, written_type) = (parts(context, key), key.type_text(context));
    let types = match options.ty("key_type") {
        Some(key_type) => text(key_type),
        None => parts.iter().map(|part| part.types.as_str()).collect::<Vec<_>>().join(","),
    };
    let has_type_paths = key.parameters.iter().any(|(_, it)| matches!(it, GenericParam::Type(_)));
    let (names, has_secret, has_secret_tags) = (names(&parts), secret.is_some(), in_tags.is_some());
    Ok(quote! {
        #glue::KeyDescription {
            written_type: #written_type,
            types: #types,
            names: ::core::option::Option::Some(#names),
            has_type_paths: #has_type_paths,
            has_secret: #has_secret,
            has_secret_tags: #has_secret_tags,
        }
    })
}

/// A secret goes to Redis as it is only where the attribute says so.
fn require_choice(
    Context { options, .. }: &Context<'_>,
    in_key: Option<&Ident>,
    in_tags: Option<&Ident>,
) -> Result<()> {
    let choice = options.flag("hash_key");
    if let Some(name) = in_key.filter(|_| choice.is_none() && !options.has("local_only")) {
        let message = format!(
            "`{name}` is named like a secret, and would be part of a key's name in Redis; add `hash_key`. \
             If the cache is deployed, add `hash_key = false` first, which keeps its keys and what was `put`"
        );
        return Err(Error::new(name.span(), message));
    }
    let Some(name) = in_tags.filter(|_| choice != Some(false)) else { return Ok(()) };
    let message = format!(
        "`{name}` is named like a secret, and a tag is never hashed; leave it out of `tags`, or write \
         `hash_key = false` to let it reach Redis as it is"
    );
    options.reject("tags", true, &message)
}
