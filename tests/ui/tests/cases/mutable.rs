use seawall::{cached, invalidates};

#[cached(ttl = "1m")]
async fn next_page(cursor: &mut u64) -> u64 {
    *cursor += 1;
    *cursor
}

#[cached(ttl = "1m", key = cursor.as_deref().copied())]
async fn in_an_expression(cursor: Option<&mut u64>) -> bool {
    cursor.is_some()
}

#[derive(Hash, serde::Serialize)]
struct Pages(u64);

impl Pages {
    #[cached(ttl = "1m")]
    async fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

#[invalidates(tags_from = |id| format!("post:{id}"))]
async fn one_tag() -> u64 {
    1
}

fn main() {}
