//! The dashboard and the alerts, against what the exporter renders. They are tested here, since only
//! a process with Redis and a followed database has every series.

mod files;
mod selector;

use std::collections::BTreeSet;
use std::process::Command;

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};

use self::files::{Dashboard, FOLDER, Query, alerts};
use self::selector::{Selector, names_in};
use super::world::{NAME, World};

once! { queries_name_what_is_exported_and_the_dashboard_shows_all_of_it, }

async fn queries_name_what_is_exported_and_the_dashboard_shows_all_of_it(world: World) {
    let with_buckets = PrometheusBuilder::new().set_buckets(&[0.01, 1.0]).unwrap();
    let pages =
        [render(&world, PrometheusBuilder::new(), 1).await, render(&world, with_buckets, 2).await];
    let exported: Vec<_> =
        pages.iter().flat_map(|page| scrape(page)).flat_map(|it| names_in(&it).0).collect();

    let dashboard = Dashboard::read();
    let (panels, variables) = (dashboard.panel_queries(), dashboard.variable_queries());
    for query in panels.iter().chain(&variables).chain(alerts().iter().map(|it| &it.query)) {
        assert_names_only(query, &exported);
    }
    for page in &pages {
        assert_each_has_data(panels.iter().chain(&variables), page);
    }

    let shown: BTreeSet<_> =
        panels.iter().flat_map(|it| names_in(&it.promql).0).map(|it| it.name).collect();
    let hidden: BTreeSet<_> =
        exported.iter().map(|it| &it.name).filter(|it| !shown.contains(*it)).collect();
    assert!(hidden.is_empty(), "no panel shows {hidden:?}");
}

#[test]
fn each_trouble_raises_its_alert() {
    promtool(&["check", "rules", &format!("{FOLDER}/alerts.yml")]);
    promtool(&["test", "rules", &format!("{FOLDER}/tests/alerts.yml")]);
    let cases = files::read("tests/alerts.yml");
    for name in alerts().iter().map(|it| &it.name) {
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "no case raises {name}");
    }
}

#[test]
fn each_panel_has_a_place_of_its_own_and_says_what_it_shows() {
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in Dashboard::read().panels() {
        let title = &panel["title"];
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{title} has another's id");
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|it| panel["gridPos"][it].as_u64().unwrap());
        let mut own = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
        assert!(x + w <= 24 && own.all(|cell| cells.insert(cell)), "{title} has no room");
        if panel["type"] != "row" {
            assert!(panel["description"].is_string(), "{title} has no description");
            assert!(panel["fieldConfig"]["defaults"]["unit"].is_string(), "{title} has no unit");
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        }
    }
}

/// The page after a load of this key, since only a load makes the series of load times.
async fn render(world: &World, exporter: PrometheusBuilder, key: i64) -> String {
    let recorder = exporter.build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    world.ask(NAME, key).await;
    seawall::publish_metrics();
    recorder.handle().render()
}

/// The page's series, with the labels that Prometheus adds.
fn scrape(page: &str) -> impl Iterator<Item = String> {
    page.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (series, _value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        format!(r#"{name}{{job="shop",instance="one",{labels}"#)
    })
}

fn assert_names_only(Query { promql, shown }: &Query, exported: &[Selector]) {
    let (selectors, grouped_by) = names_in(promql);
    let mut selected = Vec::new();
    for selector in &selectors {
        let series = exported.iter().find(|it| selector.selects(it));
        selected.push(series.unwrap_or_else(|| panic!("{selector:?} is not exported: {promql}")));
    }
    assert!(!selected.is_empty(), "no series is in {promql}");
    for label in grouped_by.iter().chain(shown) {
        assert!(selected.iter().any(|it| it.has(label)), "no series has `{label}` in {promql}");
    }
    for label in shown {
        let is_kept = grouped_by.is_empty() || grouped_by.contains(label);
        assert!(is_kept, "`{label}` is shown, but is not in the result of {promql}");
    }
}

/// Has promtool run each query on the page's series, which all rise.
fn assert_each_has_data<'a>(queries: impl Iterator<Item = &'a Query>, page: &str) {
    let rising = |series| json!({ "series": series, "values": "1+1x5" });
    let has_data = |Query { promql, shown }: &Query| {
        // This drops the results that lack a label which is shown.
        let labelled = shown.iter().map(|it| format!(" unless on ({it}) vector(0)"));
        json!({
            "expr": format!("count(({promql}){}) > bool 0", labelled.collect::<String>()),
            "eval_time": "5m",
            "exp_samples": [{ "labels": "{}", "value": 1 }],
        })
    };
    let test = json!({
        "interval": "1m",
        "input_series": scrape(page).map(rising).collect::<Value>(),
        "promql_expr_test": queries.map(has_data).collect::<Value>(),
    });
    // JSON is YAML too.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "tests": [test] }).to_string()).unwrap();
    promtool(&["test", "rules", file.path().to_str().unwrap()]);
}

fn promtool(arguments: &[&str]) {
    let mut promtool = Command::new(std::env::var("PROMTOOL").unwrap_or("promtool".into()));
    let output = promtool.args(arguments).output().expect("install promtool, or set PROMTOOL");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
