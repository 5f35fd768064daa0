//! Copies of the arguments, for a body that runs after the call has returned.
//!
//! ```text
//! let (owned_self, owned_name) = (copy(self), copy(name));
//! async move {
//!     let (seawall_self_, name) = (owned_self.get(), owned_name.get());
//!     …the body, with `self` renamed…
//! }
//! ```

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, Ident, Result, Type};

use crate::argument::Argument;
use crate::function::Function;
use crate::rename_self::renamed;
use crate::syntax::{as_borrow, borrows, local, option_of};

/// How an argument is passed, which decides how it is copied.
#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    Borrowed,
    OptionalBorrow,
    Owned,
}

impl Passing {
    /// `None` for a borrow that no copy can stand in for.
    pub fn of(ty: &Type) -> Option<Self> {
        let can_copy =
            |ty| as_borrow(ty).is_some_and(|it| it.mutability.is_none() && !borrows(&it.elem));
        match option_of(ty) {
            _ if can_copy(ty) => Some(Self::Borrowed),
            Some(inner) if can_copy(inner) => Some(Self::OptionalBorrow),
            _ => (!borrows(ty)).then_some(Self::Owned),
        }
    }

    pub fn required_of(argument: &Argument) -> Result<Self> {
        Self::of(&argument.ty).ok_or_else(|| {
            let message = format!(
                "the argument `{}` can't be copied for a load in the background, which \
                 `logical_expire`, `refresh_ahead` and `soft_timeout` need; take it owned, as `&T` or \
                 as `Option<&T>`",
                argument.name(),
            );
            Error::new(argument.name().span(), message)
        })
    }

    /// The argument again, from what has kept it.
    pub fn restore(self, kept: &Ident) -> TokenStream {
        let inner = local("inner");
        match self {
            Self::Borrowed => quote!(#kept.get()),
            Self::OptionalBorrow => quote!(#kept.as_ref().map(|#inner| #inner.get())),
            Self::Owned => quote!(#kept.into_inner()),
        }
    }
}

/// What is done with the owned arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Owned {
    /// The body runs once.
    Moved,
    Repeated,
    /// The caller needs it too.
    Cloned,
}

/// The expression that copies an argument. A missing bound is reported on the argument.
pub fn copy(argument: &Argument, owned: Owned, glue: &TokenStream) -> Result<TokenStream> {
    let (ident, at) = (&argument.ident, Span::mixed_site().located_at(argument.name().span()));
    let call = |function: &str, value: TokenStream| {
        let function = format_ident!("{function}");
        quote!(#glue::#function(#value))
    };
    Ok(match (Passing::required_of(argument)?, owned) {
        (Passing::Borrowed, _) if argument.is_self() => call("copy_receiver", quote!(#ident)),
        (Passing::Borrowed, _) => call("copy_argument", quote!(#ident)),
        (Passing::OptionalBorrow, _) => {
            let inner = Ident::new("inner", at);
            let copy = call("copy_argument", quote!(#inner));
            quote!(#ident.map(|#inner| #copy))
        }
        (Passing::Owned, Owned::Moved | Owned::Repeated) => call("repeat_argument", quote!(#ident)),
        (Passing::Owned, Owned::Cloned) => call("repeat_clone", quote_spanned!(at=> &#ident)),
    })
}

pub fn kept(position: usize) -> Ident {
    local(&format!("kept_{position}"))
}

/// The name that an argument has in a body that runs on copies.
pub fn inner_name(argument: &Argument) -> Ident {
    if argument.is_self() { renamed(&argument.ident) } else { argument.ident.clone() }
}

/// Statements that bind the arguments as the signature did, once they have their inner names.
pub fn rebindings(function: &Function) -> TokenStream {
    let rebind = |argument: &Argument| match argument.is_self() {
        true => {
            let name = inner_name(argument);
            quote!(#[allow(clippy::shadow_same)] let mut #name = #name; let _ = &mut #name;)
        }
        false => argument.rebind(),
    };
    function.arguments.iter().map(rebind).collect()
}

/// The statement that gives a kept argument its inner name.
pub fn restore(argument: &Argument, passing: Passing, kept: &Ident) -> TokenStream {
    let (name, cfgs, value) = (inner_name(argument), argument.cfgs(), passing.restore(kept));
    quote!(#cfgs #[allow(clippy::shadow_unrelated)] let #name = #value;)
}
