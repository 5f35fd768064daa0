use seawall::cached;

#[cached(ttl = "1m")]
async fn introspect(token: &str) -> bool {
    token.is_empty()
}

struct Login {
    password: String,
}

#[cached(ttl = "1m", key = login.password)]
async fn in_a_field(login: &Login) -> bool {
    login.password.is_empty()
}

#[cached(ttl = "1m", hash_key, tags = [format!("key:{api_key}")])]
async fn in_a_tag(api_key: &str) -> bool {
    api_key.is_empty()
}

#[cached(ttl = "1m", hash_key = false)]
async fn chosen(token: &str) -> bool {
    token.is_empty()
}

#[cached(ttl = "1m", skip(token))]
async fn skipped(token: &str, token_id: u64) -> bool {
    token.len() as u64 == token_id
}

fn main() {}
