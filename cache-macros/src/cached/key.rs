//! Which arguments make the key.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Expr, GenericParam, Ident, Lit, Result, Type};

use super::context::Context;
use super::key_part;
use crate::argument::Argument;
use crate::key_arguments;
use crate::options::literal;
use crate::syntax::{borrowed_key, mentions};

pub enum Source<'a> {
    Arguments(Vec<&'a Argument>),
    Expression(&'a Expr),
}

pub struct KeyPlan<'a> {
    pub source: Source<'a>,
    /// The type and const parameters that decide the result, where instantiations share a cache.
    pub parameters: Vec<(&'a Ident, &'a GenericParam)>,
    pub left_out: Vec<&'a Argument>,
}

impl<'a> KeyPlan<'a> {
    pub fn parse(context: &Context<'a>) -> Result<Self> {
        let &Context { options, function, .. } = context;
        let message = "`key` replaces all of the arguments; remove `skip`";
        options.reject("skip", options.has("key"), message)?;
        let message = "a fixed text gives every call the same entry; write an expression over the \
                       arguments, or `skip` them";
        let is_text = matches!(options.expr("key").and_then(literal), Some(Lit::Str(_)));
        options.reject("key", is_text, message)?;
        options.reject("key_type", !options.has("key"), "`key_type` goes with `key = …`")?;
        let message = "with `handle`, `key` needs its type, as in `key_type = u64`";
        options.reject("key", options.has("handle") && !options.has("key_type"), message)?;

        let (left_out, kept) = key_arguments::split(options, function)?;
        let shares_cache = ["name", "handle", "cache"].iter().any(|option| options.has(option));
        let parameters = function.generics().filter(|(name, _)| {
            let is_left_out = left_out.iter().any(|argument| mentions(&argument.ty, name));
            shares_cache && (mentions(function.value_part(), name) || !is_left_out)
        });
        Ok(Self {
            parameters: parameters.collect(),
            source: options.expr("key").map_or(Source::Arguments(kept), Source::Expression),
            left_out,
        })
    }

    pub fn views(&self, context: &Context<'_>) -> TokenStream {
        match self.source {
            Source::Expression(key) => context.function.views(key),
            Source::Arguments(_) => TokenStream::new(),
        }
    }

    /// The key's type as it is written, for invalidation by name. `_` stands for what isn't, and
    /// `type` for the path of a type parameter.
    pub fn type_text(&self, Context { options, .. }: &Context<'_>) -> String {
        let text = |ty: &Type| ty.to_token_stream().to_string();
        let marks = self.parameters.iter().map(|(_, parameter)| match parameter {
            GenericParam::Const(_) => "_".to_owned(),
            _ => "type".to_owned(),
        });
        let mut parts: Vec<_> = marks.collect();
        match (&self.source, options.ty("key_type")) {
            (Source::Arguments(arguments), _)
                if arguments.iter().all(|it| it.cfgs().is_empty()) =>
            {
                parts.extend(arguments.iter().map(|argument| text(&argument.ty)));
            }
            (Source::Arguments(_), _) => return "_".to_owned(),
            (Source::Expression(_), Some(ty)) => parts.push(text(ty)),
            (Source::Expression(Expr::Tuple(tuple)), None) => {
                parts.push(format!("({})", "_,".repeat(tuple.elems.len())));
            }
            (Source::Expression(_), None) => parts.push("_".to_owned()),
        }
        if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(",")) }
    }

    /// A reference to the key.
    pub fn value(&self, context: &Context<'_>) -> TokenStream {
        self.value_with(context, |key| key)
    }

    /// As [`KeyPlan::value`], where `adapt` rewrites the option `key`.
    pub fn value_with(
        &self,
        context @ Context { options, glue, .. }: &Context<'_>,
        adapt: fn(TokenStream) -> TokenStream,
    ) -> TokenStream {
        let parameters = self.parameters.iter().map(|(name, parameter)| match parameter {
            GenericParam::Const(_) => quote!(#name),
            _ => quote!(::core::any::type_name::<#name>()),
        });
        let mut parts: Vec<_> = parameters.collect();
        let mut conditional = false;
        match &self.source {
            Source::Arguments(arguments) => {
                conditional = arguments.iter().any(|argument| !argument.cfgs().is_empty());
                parts.extend(
                    arguments
                        .iter()
                        .map(|argument| key_part::of_argument(context, argument, arguments)),
                );
            }
            Source::Expression(key) => {
                let (at, key) = (key.span(), adapt(borrowed_key(key)));
                let hints = ("`{Self}` can't be a key", "a key must be `Serialize` and `Hash`");
                parts.push(match options.ty("key_type") {
                    Some(ty) => quote!(#glue::key_of_type::<#ty, _, _>(#key)),
                    None => key_part::checked(&key, at, hints, glue),
                });
            }
        }
        match &parts[..] {
            [only] if !conditional => quote!(&#only),
            _ => quote!(&(#(#parts,)*)),
        }
    }
}
