//! Durations: a string that is checked now, or an expression that is evaluated once.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Lit, Result};

use crate::options::{Options, literal};

pub struct Span {
    /// An expression of type `Duration`.
    pub tokens: TokenStream,
    /// `None` if only run time can tell.
    pub value: Option<Duration>,
}

impl Options {
    pub fn duration(&self, option: &str) -> Result<Option<Span>> {
        let Some(expr) = self.expr(option) else {
            return Ok(None);
        };
        let parsed = match literal(expr) {
            None => {
                let typed = quote_spanned!(expr.span()=> ::core::time::Duration);
                let tokens = quote!(::core::convert::identity::<#typed>(#expr));
                return Ok(Some(Span { tokens, value: None }));
            }
            Some(Lit::Str(text)) => cache_policy::parse_duration(option, &text.value()),
            Some(other) => {
                let written = quote!(#other).to_string();
                let unit = if other.suffix().is_empty() { "s" } else { "" };
                Err(format!("a duration is a string with a unit: `{option} = \"{written}{unit}\"`"))
            }
        };
        let span = parsed.map_err(|message| Error::new_spanned(expr, message))?;
        let (seconds, nanos) = (span.as_secs(), span.subsec_nanos());
        Ok(Some(Span {
            tokens: quote!(::core::time::Duration::new(#seconds, #nanos)),
            value: Some(span),
        }))
    }

    pub fn positive_duration(&self, option: &str) -> Result<Option<Span>> {
        match self.duration(option)? {
            Some(span) if span.value == Some(Duration::ZERO) => {
                let message = format!("`{option}` must be longer than zero");
                Err(Error::new_spanned(self.expr(option), message))
            }
            span => Ok(span),
        }
    }
}
