//! The token for admin actions.

use subtle::ConstantTimeEq;

#[derive(Clone)]
pub enum AdminToken {
    /// By whoever started the shop, so it is never shown.
    Set(String),
    /// Made up at the start, and printed.
    Random(String),
}

impl AdminToken {
    pub fn new(set: Option<&str>) -> Self {
        match set.map(str::trim).filter(|token| !token.is_empty()) {
            Some(token) => Self::Set(token.to_owned()),
            None => Self::Random(uuid::Uuid::new_v4().simple().to_string()),
        }
    }

    pub fn matches(&self, given: &[u8]) -> bool {
        let (Self::Set(token) | Self::Random(token)) = self;
        given.ct_eq(token.as_bytes()).into()
    }

    pub fn printed(&self) -> Option<&str> {
        match self {
            Self::Set(_) => None,
            Self::Random(token) => Some(token),
        }
    }
}
