//! What the parts of the expansion share.

use proc_macro2::TokenStream;

use crate::function::Function;
use crate::options::Options;

pub struct Context<'a> {
    pub options: &'a Options,
    pub function: &'a Function,
    /// The path of the `seawall` crate.
    pub root: TokenStream,
    /// The path of its hidden module.
    pub glue: TokenStream,
}
