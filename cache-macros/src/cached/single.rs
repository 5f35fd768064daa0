//! Finds a batch's single function among the functions around it.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Expr, ExprPath};

use super::context::Context;
use super::key::KeyPlan;
use super::{instance, known, signature};
use crate::argument::Argument;
use crate::function::Function;
use crate::guest::Secret;
use crate::options::Options;
use crate::surroundings::{Cached, Surroundings};

/// What a batch needs to know of its single function.
pub struct Single {
    pub name: String,
    /// What it calls the parts of its key.
    pub key_names: Vec<String>,
    pub secret: Secret,
    /// Whether its place in the file is part of what tells it from other functions.
    pub has_place: bool,
}

/// What was found for a batch with `cache = …`.
pub enum Found {
    One(Single),
    None,
    /// Several use its cache, and its name picks none of them.
    Ambiguous,
}

impl Single {
    /// The one that defines this handle.
    pub fn with_handle(batch: &Function, handle: &ExprPath) -> Option<Self> {
        let Surroundings { own, cached, .. } = Surroundings::of(batch.name())?;
        let segments: Vec<_> = handle.path.segments.iter().map(|it| it.ident.to_string()).collect();
        let (implementor, handle) = match &segments[..] {
            [handle] => (None, handle),
            [ty, handle] if ty == "Self" => (Some((own.implementor?.0, None)), handle),
            [ty, handle] => (Some((ty.clone(), None)), handle),
            _ => return None,
        };
        let beside = cached.iter().filter(|it| it.place.implementor == implementor);
        let mut found = beside.filter_map(|it| Self::read(it, "handle", handle));
        // There may be one for each `cfg`.
        found.next().filter(|_| found.next().is_none())
    }

    /// The one that has the same `cache = …`. Of several, it is the one that the batch is named after,
    /// as `names` and `many_names` are after `name`.
    pub fn with_cache(batch: &Function, cache: &Expr) -> Found {
        let Some(Surroundings { own, cached, .. }) = Surroundings::of(batch.name()) else {
            return Found::None;
        };
        let beside = cached.iter().filter(|it| it.place.implementor == own.implementor);
        let mut found: Vec<_> =
            beside.filter_map(|it| Self::read(it, "cache", &text(cache))).collect();
        if found.len() > 1 {
            let batch = batch.name().to_string();
            found.retain(|single| batch.contains(&single.name));
            found.sort_by_key(|single| single.name.len());
            let is_clear = |longest: &Self| found.iter().all(|it| longest.name.contains(&it.name));
            if !found.last().is_some_and(is_clear) {
                return Found::Ambiguous;
            }
        }
        found.pop().map_or(Found::None, Found::One)
    }

    /// `None` unless its `option` is `wanted`.
    fn read(cached: &Cached, option: &str, wanted: &str) -> Option<Self> {
        let options = Options::from_tokens(cached.options.clone(), known::KNOWN).ok()?;
        options.expr(option).filter(|given| text(given) == wanted)?;
        let function =
            Function::parse("cached", cached.options.clone(), cached.item.clone()).ok()?;
        let (root, glue) = (TokenStream::new(), TokenStream::new());
        let context = Context { options: &options, function: &function, root, glue };
        let key = KeyPlan { parameters: Vec::new(), ..KeyPlan::parse(&context).ok()? };
        let is_method = function.arguments.iter().any(Argument::is_self);
        // Which of its arguments there are is not known here.
        function.arguments.iter().all(|argument| argument.cfgs().is_empty()).then(|| Self {
            name: function.name().unraw().to_string(),
            key_names: signature::parts(&context, &key).into_iter().map(|part| part.name).collect(),
            secret: instance::secret(&options, &key),
            has_place: cached.place.is_in_block && !is_method,
        })
    }
}

fn text(expr: &Expr) -> String {
    expr.to_token_stream().to_string().split_whitespace().collect()
}
