//! Reads `name`, `name = value` and `name(…)` against a table of what an attribute knows.

use std::str::FromStr;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{
    Error, Expr, ExprAssign, ExprLit, ExprPath, Ident, Lit, LitBool, LitStr, Path, Result, Token,
    Type, parenthesized, token,
};

use crate::peers;

const NAME_A_VALUE: &str =
    "a cache that is a value is named with `cache = …`, as in `cache = self.users`";

/// How an option is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Flag,
    /// A flag that may be given `= false`.
    FlagOrBool,
    Expr,
    /// A type, or a string that names a built-in one.
    Type,
    List,
    FlagOrList,
}

/// An option's name, its form, and an example for messages.
pub type Known = (&'static str, Form, &'static str);

enum Value {
    None,
    Bool(bool),
    Expr(Box<Expr>),
    Type(Box<Type>),
    List(TokenStream),
}

pub struct Options(Vec<(Ident, Value)>);

impl Options {
    pub fn from_tokens(tokens: TokenStream, known: &[Known]) -> Result<Self> {
        (|input: ParseStream<'_>| Self::parse(input, known, false)).parse2(tokens)
    }

    /// Reads the handle's path, if there is one before the options.
    pub fn with_handle(tokens: TokenStream, known: &[Known]) -> Result<(Option<ExprPath>, Self)> {
        let parse = |input: ParseStream<'_>| {
            let ahead = input.fork();
            let is_flag = |path: &ExprPath| {
                known.iter().any(|(name, form, _)| *form == Form::Flag && path.path.is_ident(name))
            };
            let has_handle =
                ahead.parse().is_ok_and(|path| !is_flag(&path)) && !ahead.peek(Token![=]);
            let handle = has_handle.then(|| input.parse()).transpose()?;
            if has_handle && input.peek(Token![.]) {
                return Err(Error::new_spanned(handle, NAME_A_VALUE));
            } else if has_handle && !input.is_empty() && input.parse::<Token![,]>().is_err() {
                return Err(
                    input.error("expected `,` after the handle, which takes no parentheses")
                );
            }
            let options = Self::parse(input, known, handle.is_none())?;
            let message = "`cache = …` takes the place of the handle; remove one";
            options.reject("cache", handle.is_some(), message)?;
            Ok((handle, options))
        };
        parse.parse2(tokens)
    }

    fn parse(input: ParseStream<'_>, known: &[Known], takes_handle: bool) -> Result<Self> {
        let mut options = Self(Vec::new());
        while !input.is_empty() {
            if input.peek(LitStr) && known.iter().any(|(name, ..)| *name == "name") {
                let name: LitStr = input.parse()?;
                return Err(Error::new(name.span(), format!("write `name = {:?}`", name.value())));
            }
            let name = Ident::parse_any(input)
                .map_err(|error| Error::new(error.span(), "expected an option's name"))?;
            let Some(&(text, form, example)) = known.iter().find(|(text, ..)| name == text) else {
                return Err(unknown_option(&name, input, known, takes_handle));
            };
            if options.name(text).is_some() {
                return Err(Error::new(
                    name.span(),
                    format!("`{name}` is given twice; remove one"),
                ));
            }
            let value = parse_value(input, form)?.ok_or_else(|| {
                Error::new(name.span(), format!("write this option as `{name}{example}`"))
            })?;
            options.0.push((name, value));
            if !input.is_empty() && input.parse::<Token![,]>().is_err() {
                return Err(input.error("expected `,` between options"));
            }
        }
        Ok(options)
    }

    fn value(&self, option: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| name == option).map(|(_, value)| value)
    }

    /// The option's own token, if it was given.
    pub fn name(&self, option: &str) -> Option<&Ident> {
        self.names().find(|name| *name == option)
    }

    pub fn names(&self) -> impl Iterator<Item = &Ident> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn has(&self, option: &str) -> bool {
        self.name(option).is_some()
    }

    pub fn flag(&self, option: &str) -> Option<bool> {
        self.value(option).map(|value| !matches!(value, Value::Bool(false)))
    }

    pub fn expr(&self, option: &str) -> Option<&Expr> {
        match self.value(option)? {
            Value::Expr(expr) => Some(expr),
            _ => None,
        }
    }

    pub fn ty(&self, option: &str) -> Option<&Type> {
        match self.value(option)? {
            Value::Type(ty) => Some(ty),
            _ => None,
        }
    }

    pub fn list(&self, option: &str) -> Option<TokenStream> {
        Some(match self.value(option)? {
            Value::List(tokens) => tokens.clone(),
            _ => TokenStream::new(),
        })
    }

    /// The values in `option(a = 1, b = 2)`.
    pub fn parts(&self, option: &str) -> Vec<Expr> {
        let list = Punctuated::<ExprAssign, Token![,]>::parse_terminated;
        let parts = list.parse2(self.list(option).unwrap_or_default()).unwrap_or_default();
        parts.into_iter().map(|part| *part.right).collect()
    }

    pub fn string(&self, option: &str) -> Result<Option<&LitStr>> {
        self.expr(option).map(|expr| string_of(expr, option)).transpose()
    }

    /// The elements of `option = [a, b]`.
    pub fn array(&self, option: &str) -> Result<Vec<&Expr>> {
        match self.expr(option) {
            None => Ok(Vec::new()),
            Some(Expr::Array(array)) => Ok(array.elems.iter().collect()),
            Some(other) => Err(Error::new_spanned(other, format!("write `{option} = [a, b]`"))),
        }
    }

    /// Fails on `option`'s token if it was given and `wrong` holds.
    pub fn reject(&self, option: &str, wrong: bool, message: &str) -> Result<()> {
        match self.name(option) {
            Some(name) if wrong => Err(Error::new(name.span(), message)),
            _ => Ok(()),
        }
    }

    /// The path of the `seawall` crate.
    pub fn root(&self) -> Result<TokenStream> {
        match self.expr("crate") {
            None => Ok(quote!(::seawall)),
            Some(Expr::Path(path)) => Ok(path.to_token_stream()),
            Some(other) => Ok(string_of(other, "crate")?.parse::<Path>()?.into_token_stream()),
        }
    }
}

/// `None` if it is written in another form.
fn parse_value(input: ParseStream<'_>, form: Form) -> Result<Option<Value>> {
    let at_end = |input: ParseStream<'_>| input.is_empty() || input.peek(Token![,]);
    Ok(Some(match form {
        Form::Flag | Form::FlagOrBool | Form::FlagOrList if at_end(input) => Value::None,
        Form::FlagOrBool if input.parse::<Token![=]>().is_ok() && input.peek(LitBool) => {
            Value::Bool(input.parse::<LitBool>()?.value)
        }
        Form::List | Form::FlagOrList if input.peek(token::Paren) => {
            let content;
            parenthesized!(content in input);
            Value::List(content.parse()?)
        }
        Form::Expr | Form::Type if input.parse::<Token![=]>().is_ok() && !at_end(input) => {
            match form == Form::Expr || input.peek(LitStr) {
                true => Value::Expr(Box::new(ungrouped(input.parse()?))),
                false => Value::Type(input.parse()?),
            }
        }
        _ => return Ok(None),
    }))
}

/// Sees through the invisible group around a `macro_rules!` argument.
fn ungrouped(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungrouped(*group.expr),
        other => other,
    }
}

pub fn literal(expr: &Expr) -> Option<&Lit> {
    match expr {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

/// The value of a number that is written out.
pub fn number<N: FromStr>(expr: &Expr) -> Option<N> {
    match literal(expr)? {
        Lit::Int(int) => int.base10_digits().parse().ok(),
        Lit::Float(float) => float.base10_digits().parse().ok(),
        _ => None,
    }
}

fn string_of<'a>(expr: &'a Expr, option: &str) -> Result<&'a LitStr> {
    match literal(expr) {
        Some(Lit::Str(text)) => Ok(text),
        _ => {
            let message = format!("`{option}` takes a string: `{option} = \"{}\"`", quote!(#expr));
            Err(Error::new_spanned(expr, message))
        }
    }
}

/// The error for an option that is none of `known`. `input` is what follows its name.
fn unknown_option(
    name: &Ident,
    input: ParseStream<'_>,
    known: &[Known],
    takes_handle: bool,
) -> Error {
    let (text, names) = (name.to_string(), known.iter().map(|(text, ..)| *text));
    let is_like = |option: &str| strsim::damerau_levenshtein(&text, option) <= 1;
    let is_bare = input.is_empty() || input.peek(Token![,]) || input.peek(Token![::]);
    let message = match peers::advice(&text) {
        _ if takes_handle && text == "handle" => {
            "the handle comes first, by itself: `(Self::cache, …)`".to_owned()
        }
        _ if input.peek(Token![.]) => NAME_A_VALUE.to_owned(),
        Some(advice) => format!("`{text}` is another library's option; {advice}"),
        None if takes_handle && is_bare && !names.clone().any(is_like) => {
            "the handle comes first, before the options: `(Self::cache, …)`".to_owned()
        }
        None => return unknown("option", &text, name.span(), names),
    };
    Error::new(name.span(), message)
}

/// The error for a name that is none of `known`, with the nearest of them.
pub fn unknown<'a>(
    what: &str,
    given: &str,
    span: Span,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Error {
    let likeness = |name: &str| match strsim::damerau_levenshtein(given, name) {
        0 | 1 => 1.0,
        _ => strsim::jaro_winkler(&given.to_lowercase(), name),
    };
    let nearest = known.clone().max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
    let hint = match nearest {
        Some(name) if likeness(name) > 0.75 => format!("did you mean `{name}`?"),
        Some(_) => format!("expected one of `{}`", known.collect::<Vec<_>>().join("`, `")),
        None => "there are none".to_owned(),
    };
    Error::new(span, format!("unknown {what} `{given}`; {hint}"))
}
