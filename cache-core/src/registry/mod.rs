//! Which caches the program has, and how generated code finds its own.

mod define;
mod definition;
mod function;
mod names;

pub use self::define::{Declared, Origin};
pub(crate) use self::define::{
    check_names, define_built, define_function, define_unnamed, definitions, hide_declared_secrets,
    shared_definition,
};
pub(crate) use self::definition::Definition;
pub use self::definition::KeyDescription;
pub use self::function::Function;
