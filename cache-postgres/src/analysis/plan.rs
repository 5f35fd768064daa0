//! Finds a plan's scans, and for each the conditions that a row must meet to matter.

use std::sync::Arc;

use serde::Deserialize;

use super::condition::{Condition, Parser, UNUSED_PARAMETERS};
use crate::lexer::{Token, tokens};

/// These pass on each row or none, whatever the others are. A `Limit` or an `Aggregate` doesn't.
const TRANSPARENT: [&str; 5] = ["Sort", "Incremental Sort", "Materialize", "Memoize", "Result"];
const FILTERED_SCANS: [&str; 4] = ["Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Heap Scan"];
/// Above these, a plan calls a column by its name in the first branch, whichever it came from.
const BRANCHING: [&str; 4] = ["Append", "Merge Append", "SetOp", "Recursive Union"];

#[derive(Deserialize)]
struct Explained {
    #[serde(rename = "Plan")]
    plan: Node,
}

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "Node Type")]
    kind: String,
    #[serde(rename = "Parent Relationship", default)]
    relationship: String,
    #[serde(rename = "Subplan Name", default)]
    subplan_name: String,
    #[serde(rename = "Schema", default)]
    schema: String,
    #[serde(rename = "Relation Name")]
    relation: Option<String>,
    #[serde(rename = "Alias", default)]
    alias: String,
    #[serde(rename = "Join Type", default)]
    join_type: String,
    #[serde(rename = "Index Cond")]
    index_condition: Option<String>,
    #[serde(rename = "Recheck Cond")]
    recheck_condition: Option<String>,
    #[serde(rename = "Join Filter")]
    join_filter: Option<String>,
    #[serde(rename = "Filter")]
    filter: Option<String>,
    #[serde(rename = "Plans", default)]
    children: Vec<Node>,
}

pub(super) struct Scan {
    pub schema: String,
    pub relation: String,
    /// Unique in the plan.
    pub alias: String,
    /// The branch that it is in, at each [`BRANCHING`] node above it.
    pub branches: Vec<usize>,
    pub conditions: Vec<Arc<Condition>>,
}

pub(super) struct Plan {
    pub scans: Vec<Scan>,
    /// Every expression in it.
    pub expressions: Vec<String>,
}

/// What holds for the rows that a node passes on.
#[derive(Default)]
struct Output {
    /// The scans whose rows matter only if they get past whatever filters these.
    scans: Vec<usize>,
    conditions: Vec<Arc<Condition>>,
}

impl Plan {
    pub fn read(json: &str, parameter_types: &[u32], trusts_casts: bool) -> Option<Self> {
        let whole: serde_json::Value = serde_json::from_str(json).ok()?;
        let [Explained { plan }] = <[Explained; 1]>::deserialize(&whole).ok()?;
        let mut parameter_types: Vec<_> = parameter_types.iter().copied().map(Some).collect();
        plan.hide_own_parameters(&mut parameter_types);
        let parser = Parser { parameter_types: &parameter_types, trusts_casts };
        let mut walk = Walk { parser, scans: Vec::new(), branches: Vec::new(), last_branch: 0 };
        walk.visit(&plan);
        let mut expressions = Vec::new();
        collect_texts(&whole, &mut expressions);
        Some(Self { scans: walk.scans, expressions })
    }
}

fn collect_texts(json: &serde_json::Value, texts: &mut Vec<String>) {
    match json {
        serde_json::Value::String(text) => texts.push(text.clone()),
        serde_json::Value::Array(items) => items.iter().for_each(|it| collect_texts(it, texts)),
        serde_json::Value::Object(fields) => {
            fields.values().for_each(|it| collect_texts(it, texts))
        }
        _ => {}
    }
}

impl Node {
    /// For a plan with so many values of its own that their numbers reach the statement's.
    fn hide_own_parameters(&self, types: &mut [Option<u32>]) {
        for token in tokens(&self.subplan_name) {
            if let Token::Parameter(number) = token
                && let Some(place) = number.checked_sub(UNUSED_PARAMETERS + 1)
                && let Some(type_oid) = types.get_mut(place)
            {
                *type_oid = None;
            }
        }
        self.children.iter().for_each(|child| child.hide_own_parameters(types));
    }
}

struct Walk<'a> {
    parser: Parser<'a>,
    scans: Vec<Scan>,
    branches: Vec<usize>,
    last_branch: usize,
}

impl Walk<'_> {
    fn visit(&mut self, node: &Node) -> Output {
        let (mut outer, mut inner) = (Output::default(), Output::default());
        let is_branching = BRANCHING.contains(&node.kind.as_str());
        for child in &node.children {
            let depth = self.branches.len();
            self.last_branch += 1;
            self.branches.extend(is_branching.then_some(self.last_branch));
            let first_scan = self.scans.len();
            match (self.visit(child), child.relationship.as_str()) {
                // Several branches may run it, each with values of its own, but only the first prints it.
                (_, "SubPlan") if !self.branches.is_empty() => {
                    self.scans[first_scan..].iter_mut().for_each(|scan| scan.conditions.clear());
                }
                (output, "Outer") => outer = output,
                (output, "Inner") => inner = output,
                _ => {}
            }
            self.branches.truncate(depth);
        }
        match (&node.relation, node.kind.as_str()) {
            (Some(relation), _) => self.scan(node, relation),
            (None, "Nested Loop") => self.join(node, outer, inner),
            (None, kind) if TRANSPARENT.contains(&kind) => outer,
            _ => Output::default(),
        }
    }

    fn parse<const N: usize>(&self, texts: [&Option<String>; N]) -> Vec<Arc<Condition>> {
        texts.into_iter().flatten().map(|text| Arc::new(self.parser.parse(text))).collect()
    }

    fn scan(&mut self, node: &Node, relation: &str) -> Output {
        let mut output = Output::default();
        if FILTERED_SCANS.contains(&node.kind.as_str()) {
            let texts = [&node.index_condition, &node.recheck_condition, &node.filter];
            output = Output { scans: vec![self.scans.len()], conditions: self.parse(texts) };
        }
        self.scans.push(Scan {
            schema: node.schema.clone(),
            relation: relation.to_owned(),
            alias: node.alias.clone(),
            branches: self.branches.clone(),
            conditions: output.conditions.clone(),
        });
        output
    }

    /// An inner row matters only if it has a match. So does an outer one, unless the join keeps those
    /// that have none. On small tables the planner often leaves the equality to the join.
    fn join(&mut self, node: &Node, mut outer: Output, inner: Output) -> Output {
        let mut matching = self.parse([&node.join_filter]);
        match node.join_type.as_str() {
            "Left" | "Anti" => self.restrict(&inner.scans, &matching),
            kind @ ("Inner" | "Semi") => {
                self.restrict(&inner.scans, &matching);
                matching.extend(inner.conditions);
                self.restrict(&outer.scans, &matching);
                outer.conditions.extend(matching);
                outer.scans.extend(inner.scans.into_iter().filter(|_| kind == "Inner"));
            }
            _ => return Output::default(),
        }
        outer
    }

    fn restrict(&mut self, scans: &[usize], conditions: &[Arc<Condition>]) {
        scans.iter().for_each(|scan| self.scans[*scan].conditions.extend_from_slice(conditions));
    }
}
