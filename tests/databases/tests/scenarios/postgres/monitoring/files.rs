//! Reads the folder `monitoring`.

use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring");

pub struct Query {
    pub promql: String,
    /// The labels that its legend, its variable or its alert's text takes from the result.
    pub shown: Vec<String>,
}

pub fn read(file: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{file}")).unwrap()
}

pub struct Dashboard(Value);

impl Dashboard {
    pub fn read() -> Self {
        Self(serde_json::from_str(&read("dashboard.json")).unwrap())
    }

    /// The rows too, and the panels inside one that is collapsed.
    pub fn panels(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["panels"]).flat_map(|it| items(&it["panels"]).chain([it]))
    }

    pub fn panel_queries(&self) -> Vec<Query> {
        let query = |target: &Value| Query {
            promql: self.fill_in(text(&target["expr"])),
            shown: between(text(&target["legendFormat"]), "{{", "}}"),
        };
        self.panels().flat_map(|panel| items(&panel["targets"])).map(query).collect()
    }

    pub fn variable_queries(&self) -> Vec<Query> {
        let query = |variable: &Value| {
            let call = text(&variable["query"]).strip_prefix("label_values(").unwrap();
            let (series, label) = call.strip_suffix(')').unwrap().rsplit_once(", ").unwrap();
            Query { promql: self.fill_in(series), shown: vec![label.into()] }
        };
        self.query_variables().map(query).collect()
    }

    fn query_variables(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["templating"]["list"]).filter(|it| it["type"] == "query")
    }

    /// As Grafana does with "All" chosen everywhere.
    fn fill_in(&self, query: &str) -> String {
        let mut query = query.replace("$__rate_interval", "5m").replace("$__range", "5m");
        for variable in self.query_variables() {
            let name = format!("\"${}\"", text(&variable["name"]));
            query = query.replace(&name, &variable["allValue"].to_string());
        }
        assert!(!query.contains('$'), "an unknown variable is in {query}");
        query
    }
}

pub struct Alert {
    pub name: String,
    pub query: Query,
}

pub fn alerts() -> Vec<Alert> {
    let alert = |rule: Yaml| {
        let text = |field: &Yaml| field.as_str().unwrap_or_else(|| panic!("{rule:?}")).to_owned();
        let notes =
            text(&rule["annotations"]["summary"]) + &text(&rule["annotations"]["description"]);
        let query = Query { promql: text(&rule["expr"]), shown: between(&notes, "$labels.", "}}") };
        Alert { name: text(&rule["alert"]), query }
    };
    let file = YamlLoader::load_from_str(&read("alerts.yml")).unwrap().remove(0);
    file["groups"].clone().into_iter().flat_map(|group| group["rules"].clone()).map(alert).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn between(text: &str, start: &str, end: &str) -> Vec<String> {
    text.split(start).skip(1).map(|it| it.split_once(end).unwrap().0.trim().into()).collect()
}
