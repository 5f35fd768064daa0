//! A body that runs on the caller's arguments or on copies of them, as a policy decides at run time.
//!
//! ```text
//! let keeper_0 = borrowed(self).keeper();               // copies `Self` if it can, and else lends it
//! let kind = Movable.with(&keeper_0).with(…);
//! let body = async |seawall_self_: &Self, id: u64| -> R { … };
//! body(self, id)                                        // or body(kept_0.get(), kept_1.into_inner())
//! ```

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Type};

use crate::argument::Argument;
use crate::copies::{self, Passing, inner_name, kept};
use crate::function::Function;
use crate::syntax::{borrows, has_impl_trait, local, without_outer_lifetime};

pub struct Portable<'a> {
    function: &'a Function,
    arguments: Vec<(&'a Argument, Passing)>,
}

fn keeper(position: usize) -> Ident {
    local(&format!("keeper_{position}"))
}

impl<'a> Portable<'a> {
    /// Whether the signature leaves it open that the body can move to a task. The compiler is asked
    /// about the rest, but it can't be asked about lifetimes.
    pub fn is_possible(function: &Function) -> bool {
        let is_static =
            |ty: &Type| !has_impl_trait(ty) && !function.may_borrow_through_generics(ty);
        let can_copy = |it: &Argument| Passing::of(&it.ty).is_some() && is_static(&it.ty);
        function.arguments.iter().all(can_copy)
            && is_static(&function.output)
            && !borrows(&function.output)
            && !function.is_boxed_without_send
    }

    /// Its body must have `self` renamed.
    pub fn new(function: &'a Function) -> Self {
        let with_passing = |it: &'a Argument| (it, Passing::of(&it.ty).unwrap_or(Passing::Owned));
        Self { function, arguments: function.arguments.iter().map(with_passing).collect() }
    }

    /// The arguments with their places, but for one that the caller of this deals with.
    fn others(
        &self,
        except: Option<&Ident>,
    ) -> impl Iterator<Item = (usize, &'a Argument, Passing)> {
        let all =
            self.arguments.iter().enumerate().map(|(place, &(it, passing))| (place, it, passing));
        all.filter(move |(_, it, _)| Some(&it.ident) != except)
    }

    /// Declares the keepers, and `kind`.
    pub fn keepers(&self, glue: &TokenStream, except: Option<&Ident>) -> TokenStream {
        let (kind, some) = (local("kind"), quote!(::core::option::Option::Some));
        let each = self.others(except).map(|(place, argument, passing)| {
            let (keeper, ident, cfgs) = (keeper(place), &argument.ident, argument.cfgs());
            let probe = match passing {
                Passing::Borrowed => quote!(#glue::borrowed(#some(#ident))),
                Passing::OptionalBorrow => quote!(#glue::borrowed(#ident)),
                Passing::Owned => quote!(#glue::owned(#some(&#ident))),
            };
            quote!(#cfgs let #keeper = #probe.keeper(); #cfgs let #kind = #kind.with(&#keeper);)
        });
        quote!(let #kind = #glue::Movable; #(#each)*)
    }

    /// Declares `body`.
    pub fn closure(&self) -> TokenStream {
        let parameters = self.arguments.iter().map(|(argument, _)| {
            let (cfgs, name) = (argument.cfgs(), inner_name(argument));
            let ty = without_outer_lifetime(&argument.ty);
            quote!(#cfgs #[allow(clippy::shadow_unrelated)] #name: #ty)
        });
        let (body, output) = (local("body"), &self.function.output);
        let (rebindings, never) = (copies::rebindings(self.function), local("never"));
        // The closure's return type alone doesn't reach its body in time for a coercion.
        let block = self.function.block_after(&quote! {
            if let ::core::option::Option::Some(#never) = ::core::option::Option::None::<#output> {
                return #never;
            }
            #rebindings
        });
        let [opening, bar] = [quote!(async), quote!(|)].map(|it| self.function.at_body(it));
        quote!(let #body = #opening #bar #(#parameters),* #bar -> #output #block;)
    }

    /// Calls `body` with a value for each argument.
    pub fn call(&self, value: impl Fn(&Argument, Passing) -> TokenStream) -> TokenStream {
        let values = self.arguments.iter().map(|&(argument, passing)| {
            let (cfgs, value) = (argument.cfgs(), value(argument, passing));
            quote!(#cfgs #value)
        });
        let body = local("body");
        quote!(#body(#(#values),*))
    }

    /// The statements that keep the arguments, and those that give them their inner names.
    pub fn keep(
        &self,
        except: Option<&Ident>,
        value: impl Fn(&Argument, Passing) -> TokenStream,
    ) -> (TokenStream, TokenStream) {
        let each = self.others(except).map(|(place, argument, passing)| {
            let (keeper, kept, inner) = (keeper(place), kept(place), local("inner"));
            let (cfgs, value) = (argument.cfgs(), value(argument, passing));
            let keep = match passing {
                Passing::OptionalBorrow => quote!(#value.map(|#inner| #keeper.keep(#inner))),
                Passing::Borrowed | Passing::Owned => quote!(#keeper.keep(#value)),
            };
            (quote!(#cfgs let #kept = #keep;), copies::restore(argument, passing, &kept))
        });
        each.unzip()
    }
}
