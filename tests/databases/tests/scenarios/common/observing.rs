//! What `explain` and the metrics show.

use metrics_exporter_prometheus::PrometheusBuilder;

use super::dialect;
use super::world::{EMAIL, World, answers};

with_redis! { explain_shows_a_keys_rows_and_tables, }
once! { metrics_show_lag_changes_statements_and_resets, }

const COUNTED: &str =
    concat!("SELECT concat(count(*), '') FROM shops, owners o WHERE o.id = ", parameter!());

async fn explain_shows_a_keys_rows_and_tables(world: World) {
    world.ask(COUNTED, 1).await;
    let explain = async || answers().explain(&(&world.db, COUNTED, 1)).await.to_string();
    let text = explain().await;
    assert!(text.contains("rows of owners by id #") && text.contains("table shops"), "{text}");
    assert!(text.contains("backend: fresh"), "{text}");
    world.write("DELETE FROM shops WHERE id = 3").await;
    let text = explain().await;
    assert!(text.contains("table shops (changed)") && text.contains("a call loads"), "{text}");
}

async fn metrics_show_lag_changes_statements_and_resets(world: World) {
    world.ask(EMAIL, 1).await;
    world.ask(COUNTED, 1).await;
    world.write("DELETE FROM shops WHERE id = 3").await;
    let resets = world.db.stats().resets;
    world.write("CREATE VIEW v AS SELECT 1").await;
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, seawall::publish_metrics);
    let text = recorder.handle().render();
    let label = format!("database=\"{}\"", world.database);
    for series in [
        format!("changes_total{{{label}}} {}", 1 + dialect::CHANGES_AT_A_NEW_VIEW),
        format!("resets_total{{{label}}} {}", resets + dialect::RESETS_AT_A_NEW_VIEW),
        format!("failed_polls_total{{{label}}} 0"),
        format!("statements_total{{{label},followed=\"rows\"}} 1"),
        format!("statements_total{{{label},followed=\"table\"}} 1"),
        format!("statements_total{{{label},followed=\"none\"}} 0"),
        format!("lag_seconds{{{label}}} "),
        format!("max_lag_seconds{{{label}}} "),
    ] {
        assert!(text.contains(&format!("seawall_database_{series}")), "{series}\n{text}");
    }
}
