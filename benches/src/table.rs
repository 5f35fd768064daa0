//! Interleaved measurements, and their Markdown.

/// One figure for each round.
#[derive(Clone)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// The ratio within each round, which a machine's slow spells disturb least.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    /// The difference within each round.
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect())
    }

    fn quartile(&self, quarter: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() * quarter / 4]
    }

    pub fn median(&self) -> f64 {
        self.quartile(2)
    }

    /// The median, and the quartiles in brackets.
    pub fn text(&self) -> String {
        let decimals = match self.median() {
            ..10.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        let [low, median, high] = [1, 2, 3].map(|quarter| self.quartile(quarter));
        format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
    }
}

/// Measures each contender once in each round, so that noise falls on all alike. The result has,
/// for each of the figures that a measurement gives, each contender's samples.
pub fn interleave<T: Copy>(
    rounds: u16,
    contenders: &[T],
    mut measure: impl FnMut(T) -> Vec<f64>,
) -> Vec<Vec<Samples>> {
    let round = |_| contenders.iter().map(|contender| measure(*contender)).collect();
    let rounds: Vec<Vec<Vec<f64>>> = (0..rounds).map(round).collect();
    let samples = |figure: usize, contender: usize| {
        Samples(rounds.iter().map(|round| round[contender][figure]).collect())
    };
    let figure = |figure| (0..contenders.len()).map(|it| samples(figure, it)).collect();
    (0..rounds[0][0].len()).map(figure).collect()
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |\n|---|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(title: &str, cells: &[Samples]) {
    println!("| {title} | {} |", cells.iter().map(Samples::text).collect::<Vec<_>>().join(" | "));
}

/// A count with commas, as in 1,200.
pub fn grouped(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1_000), count % 1_000),
    }
}
