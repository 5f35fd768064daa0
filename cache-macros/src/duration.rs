//! Durations: a string that is checked now, or an expression that is evaluated once.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Lit, Result};

use crate::options::{Options, literal};

const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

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
            Some(Lit::Str(text)) => parse(option, &text.value()),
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

fn parse(option: &str, text: &str) -> std::result::Result<Duration, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("forever") {
        return match option {
            "max_stale" => Ok(Duration::MAX),
            _ => Err("only `max_stale` can be \"forever\"; give a length, as in \"30d\"".into()),
        };
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months; write `m` or `months`".into());
    }
    if text != "0" && text.parse::<f64>().is_ok() {
        return Err(format!("this duration has no unit; for seconds, write \"{text}s\""));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(span) if span <= LONGEST => Ok(span),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(format!("`{option}` is too long; the limit is 100 years"))
        }
        Err(_) => Err(format!(
            "{text:?} is not a duration; write one as \"250ms\", \"20s\" or \"1h 30m\""
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["2m", "2 m", " 2min ", "2 Minutes", "120S", "1m 60s", "0.5m 90 sec", "2m\r\n"]
        {
            assert_eq!(parse("ttl", text), Ok(Duration::from_secs(120)), "{text:?}");
        }
        assert_eq!(parse("max_stale", "Forever"), Ok(Duration::MAX));
    }

    #[test]
    fn doubtful_durations_name_their_cause() {
        let causes = [
            ("2M", "minutes or months"),
            ("20", "no unit"),
            ("", "not a duration"),
            ("-5s", "not a duration"),
            ("1,5s", "not a duration"),
            ("forever", "only `max_stale`"),
            ("101years", "too long"),
            ("99999999999999999999s", "too long"),
        ];
        for (text, cause) in causes {
            assert!(parse("ttl", text).unwrap_err().contains(cause), "{text:?}");
        }
    }
}
