//! Zipf keys.

/// `count` keys below `keys`, each as likely as the inverse of its rank.
pub fn skewed(keys: u64, count: usize, seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (((keys + 1) as f64).powf(random.f64()) as u64).clamp(1, keys) - 1).collect()
}
