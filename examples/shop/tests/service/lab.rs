//! The lab's counts, at its quick size.

use crate::process::command;

#[test]
fn each_defence_shows_in_the_counts() {
    let folder = tempfile::tempdir().unwrap();
    let server = cfg!(feature = "redis").then(test_servers::Server::start);
    let url = server.as_ref().map(|server| server.url()).unwrap_or_default();
    let output = command(folder.path(), &[("REDIS_URL", &url)]).args(["lab", "--quick"]).output();
    let output = output.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));

    // Failed calls, queries, their peak in a second, and the most at once.
    let counts = |label: &str| -> Vec<u64> {
        let line = report.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
        line.split_whitespace().skip(1).take(4).map(|word| word.parse().unwrap()).collect()
    };
    for label in ["with null_ttl", "with cached_batch"] {
        assert_eq!(counts(label), [0, 1, 1, 1], "{report}");
    }
    assert_eq!(counts("with single flight")[..2], [0, 1], "{report}");
    assert!(counts("with a Bloom filter")[1] <= 40 && report.contains("0 rows hidden, 0 evicted"));
    assert!(counts("with the default jitter")[2] <= 20, "{report}");
    assert!(
        counts("with breaker and max_stale")[0] == 0 && report.contains("for 30 s"),
        "{report}"
    );
    if let Some(server) = server {
        assert!(matches!(counts("with max_loads = 8")[..], [0, _, _, 1..=8]), "{report}");
        assert!(report.contains("6.0 MB in Redis"), "{report}");
        assert_eq!(server.keys(), [""; 0], "it leaves nothing behind");
    }
}
