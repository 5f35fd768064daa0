//! The attributes of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! Each attribute parses, validates and expands. The code that it writes only calls the engine.

mod argument;
mod async_trait;
mod batch;
mod batch_key;
mod cached;
mod copies;
mod duration;
mod function;
mod guest;
mod invalidates;
mod key_arguments;
mod named_cache;
mod options;
mod peers;
mod portable;
mod quoted;
mod rename_self;
mod secrets;
mod spawns;
mod surroundings;
mod syntax;

use proc_macro::TokenStream;
use proc_macro2::{TokenStream as Tokens, TokenTree};
use quote::{ToTokens, quote};

use crate::function::Function;

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn cached(options: TokenStream, item: TokenStream) -> TokenStream {
    run("cached", cached::expand, options.into(), item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn cached_batch(options: TokenStream, item: TokenStream) -> TokenStream {
    run("cached_batch", batch::expand, options.into(), item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn invalidates(options: TokenStream, item: TokenStream) -> TokenStream {
    run("invalidates", invalidates::expand, options.into(), item.into()).into()
}

type Expand = fn(Tokens, Function) -> syn::Result<Tokens>;

fn run(attribute: &'static str, expand: Expand, options: Tokens, item: Tokens) -> Tokens {
    let tokens: Vec<_> = options.clone().into_iter().collect();
    let handle = tokens.array_windows().find_map(|window| match window {
        [TokenTree::Ident(option), _, TokenTree::Ident(name)] if option == "handle" => {
            Some((option, name))
        }
        _ => None,
    });
    let handle = handle.filter(|_| attribute == "cached");
    if let Some((option, _)) = handle.filter(|_| cached::is_in_trait_impl()) {
        let message = "a trait impl has no room for a `handle`; keep a `Cache` in a field and name it \
                       with `cache = …`, as in `#[cached(cache = self.users)]`, or call an inherent method";
        let error = syn::Error::new(option.span(), message).into_compile_error();
        return quote!(#item #error);
    }
    let function = Function::parse(attribute, options.clone(), item.clone());
    let error = match function.and_then(|function| expand(options, function)) {
        Ok(expansion) => return expansion,
        Err(error) => error.into_compile_error(),
    };
    // The item stays, and a handle gets the error as its type, so that their uses add no errors.
    match (handle, syn::parse2::<syn::ImplItemFn>(item.clone())) {
        (Some((_, handle)), Ok(function)) => {
            let visibility = function.vis.to_token_stream();
            quote!(#item #visibility fn #handle() -> [(); #error] { loop {} })
        }
        _ => quote!(#item #error),
    }
}
