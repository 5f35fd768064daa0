//! How much a run has proved. An answer that was just loaded, or is empty anyway, proves little.

use seawall::postgres::DatabaseStats;

#[derive(Debug, Default)]
pub struct Counts {
    comparisons: u64,
    hits: u64,
    hits_with_rows: u64,
    /// Hits of queries that depend on no whole table.
    hits_by_rows: u64,
    statements_by_rows: u64,
    statements_by_table: u64,
    statements_private: u64,
}

impl Counts {
    pub fn add_comparison(&mut self, is_hit: bool, is_empty: bool, is_by_rows: bool) {
        self.comparisons += 1;
        self.hits += u64::from(is_hit);
        self.hits_with_rows += u64::from(is_hit && !is_empty);
        self.hits_by_rows += u64::from(is_hit && is_by_rows);
    }

    pub fn add_statements(&mut self, stats: &DatabaseStats) {
        self.statements_by_rows += stats.statements_by_rows;
        self.statements_by_table += stats.statements_by_table;
        self.statements_private += stats.statements_private;
    }

    /// A cache that stored nothing, or followed only whole tables, would never be wrong.
    pub fn assert_enough_was_cached(&self) {
        assert!(self.hits * 3 > self.comparisons * 2, "too few hits: {self:?}");
        assert!(self.hits_with_rows * 5 > self.hits, "too many empty answers: {self:?}");
        assert!(self.hits_by_rows * 2 > self.hits, "too few hits follow rows: {self:?}");
        let statements = self.statements_by_rows + self.statements_by_table;
        assert!(self.statements_by_rows * 5 > statements, "too few follow rows: {self:?}");
        assert!(self.statements_private * 5 < statements, "too few are stored: {self:?}");
    }
}
