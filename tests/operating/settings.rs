//! The settings of the audit and the budget.

use seawall::{Config, Mode};

use crate::support::secs;

#[tokio::test]
async fn settings_that_make_no_sense_are_refused() {
    let config = || Config::new().mode(Mode::Memory);
    for (config, cause) in [
        (config().audit(5.0), "from 0 to 1"),
        (config().audit(f64::NAN), "from 0 to 1"),
        (config().audit_grace(secs(0)), "more than zero"),
        (config().max_bytes(256), "at least 64 KiB"),
    ] {
        let started = seawall::testing::Process::start(config.into_settings().unwrap(), 0).await;
        assert!(started.err().unwrap().to_string().contains(cause), "{cause}");
    }
}

/// It runs itself again, since a test can't change its own environment.
#[tokio::test]
async fn the_variables_work_as_people_type_them() {
    if let Ok(expected) = std::env::var("EXPECTED") {
        let found = format!("{:?} {:?}", Config::from_env(), seawall::budget());
        return assert!(found.contains(&expected));
    }
    for (name, value, expected) in [
        ("SEAWALL_AUDIT", "\"0.1 %\"\r\n", "audit: 0.001"),
        ("SEAWALL_AUDIT", "1", "one in a hundred"),
        ("SEAWALL_MAX_BYTES", " 256 mib", "max_bytes: Some(268435456)"),
        ("SEAWALL_MAX_BYTES", "268435456", "max_bytes: Some(268435456)"),
        ("SEAWALL_MAX_BYTES", "256", "has no unit"),
        ("SEAWALL_AUDIT", "on", "Budget { max_bytes: 4194304,"),
    ] {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.arg("the_variables_work").envs([
            ("SEAWALL_MAX_BYTES", "4MiB"),
            (name, value),
            ("EXPECTED", expected),
        ]);
        let output = test.env("SEAWALL_BACKEND", "memory").output().unwrap().stdout;
        assert!(String::from_utf8(output).unwrap().contains("1 passed"), "{name}={value}");
    }
}
