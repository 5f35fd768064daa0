//! Which names say that they hold a secret.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::Ident;

const WORDS: [&str; 17] = [
    "apikey",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "otp",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "pwd",
    "secrets",
    "secret",
    "token",
];

const PAIRS: [(&str, &str); 11] = [
    ("access", "key"),
    ("api", "key"),
    ("api", "keys"),
    ("auth", "code"),
    ("auth", "header"),
    ("auth", "key"),
    ("license", "key"),
    ("private", "key"),
    ("session", "id"),
    ("session", "key"),
    ("signing", "key"),
];

/// A name that ends in one of these is only about a secret, as `token_id` is.
const ABOUT: [&str; 8] = ["address", "count", "id", "kind", "len", "name", "symbol", "type"];

fn is_secret(name: &str) -> bool {
    let name = name.trim_start_matches("r#").to_lowercase();
    let words: Vec<_> = name.split('_').filter(|word| !word.is_empty()).collect();
    let pairs = || words.array_windows().map(|&[first, second]| (first, second));
    let is_named =
        words.iter().any(|word| WORDS.contains(word)) || pairs().any(|it| PAIRS.contains(&it));
    let is_about = words.last().is_some_and(|last| ABOUT.contains(last));
    is_named && (!is_about || pairs().next_back().is_some_and(|last| PAIRS.contains(&last)))
}

/// The first name in `tokens` that is a secret's, such as an argument or one of its fields.
pub fn find(tokens: &impl ToTokens) -> Option<Ident> {
    tokens.to_token_stream().into_iter().find_map(|token| match token {
        // A name in capitals is a type or a constant.
        TokenTree::Ident(name) => Some(name).filter(|name| {
            let text = name.to_string();
            !text.starts_with(char::is_uppercase) && is_secret(&text)
        }),
        TokenTree::Group(group) => find(&group.stream()),
        TokenTree::Literal(_) | TokenTree::Punct(_) => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_whether_it_is_a_secret() {
        let secrets = "token _token r#token refresh_token password new_password api_key x_api_key \
                       client_secret secret_key session_id jwt";
        for name in secrets.split(' ') {
            assert!(is_secret(name), "{name}");
        }
        for name in "key id token_id api_key_id secret_name max_tokens secretary author".split(' ')
        {
            assert!(!is_secret(name), "{name}");
        }
    }
}
