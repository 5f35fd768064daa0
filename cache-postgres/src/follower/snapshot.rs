//! Which transactions had ended at some moment, as `pg_snapshot` has it.

use cache_core::database::Stamp;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Snapshot {
    /// `xmin:xmax:xip,…`, in digits that have been checked.
    pub text: String,
    /// No transaction with this id or a higher one had ended.
    pub horizon: u64,
    open: Vec<u64>,
}

impl Snapshot {
    pub fn parse(text: &str) -> Option<Self> {
        let [oldest, horizon, open] = text.split(':').collect::<Vec<_>>()[..] else { return None };
        oldest.parse::<u64>().ok()?;
        let open = open.split_terminator(',').map(|id| id.parse().ok()).collect::<Option<_>>()?;
        Some(Self { text: text.to_owned(), horizon: horizon.parse().ok()?, open })
    }

    /// The number of transactions that had ended, so it rises with each.
    pub fn position(&self) -> u64 {
        self.horizon.saturating_sub(self.open.len() as u64)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp::new(self.position(), self.horizon, self.open.clone())
    }
}
