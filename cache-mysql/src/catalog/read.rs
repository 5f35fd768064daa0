//! Reads the catalog from `information_schema`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cache_core::database::MOST_KEY_COLUMNS;
use sqlx::MySqlConnection;
use sqlx::mysql::MySqlRow;
use xxhash_rust::xxh3::xxh3_64;

use super::cascades::{self, ForeignKey};
use super::relation::{Body, Catalog, Column, MARKER_TABLE, Name, Relation};
use crate::keys::Class;
use crate::text::{ask, literal, number, text, texts};

/// Each has a `WHERE` and no join, since MariaDB would otherwise open every table on the server.
const QUERIES: [(&str, &str); 7] = [
    ("table_name, table_type, engine FROM information_schema.tables", "table_schema"),
    ("table_name, view_definition FROM information_schema.views", "table_schema"),
    (
        "table_name, column_name, index_name, non_unique, seq_in_index \
         FROM information_schema.statistics",
        "table_schema",
    ),
    (
        "table_name, column_name, ordinal_position, data_type, collation_name, extra, privileges \
         FROM information_schema.columns",
        "table_schema",
    ),
    (
        "table_name, constraint_name, delete_rule, update_rule \
         FROM information_schema.referential_constraints",
        "constraint_schema",
    ),
    (
        "table_name, constraint_name, referenced_table_schema, referenced_table_name, \
         referenced_column_name FROM information_schema.key_column_usage",
        "table_schema",
    ),
    (
        "routine_name, routine_type, routine_definition FROM information_schema.routines",
        "routine_schema",
    ),
];

/// A table's name and a column's or constraint's.
type Member = (String, String);

struct Reading<'a> {
    /// The pool's database, whose tables are shown without its name.
    home: &'a str,
    catalog: Catalog,
    relations: BTreeMap<Name, Relation>,
    foreign_keys: Vec<ForeignKey>,
}

/// That of `home`, of `others`, and of every database from which a cascade reaches these.
pub(crate) async fn read(
    connection: &mut MySqlConnection,
    home: &str,
    others: impl IntoIterator<Item = String>,
) -> sqlx::Result<Catalog> {
    let row = ask(connection, "SELECT @@lower_case_table_names".into()).await?.row()?;
    let catalog = Catalog { folds_names: text(&row, 0)? != "0", ..Catalog::default() };
    let mut reading =
        Reading { home, catalog, relations: BTreeMap::new(), foreign_keys: Vec::new() };
    let mut wanted = Vec::from_iter(others);
    reading.add_database(connection, home).await?;
    loop {
        let parents = reading.foreign_keys.iter().map(|key| &key.parent.0);
        let mut missing = wanted.iter().chain(parents).filter(|it| reading.catalog.lacks(it));
        let Some(database) = missing.next().cloned() else { break };
        reading.add_database(connection, &database).await?;
        wanted.retain(|it| *it != database);
    }
    let Reading { catalog, mut relations, foreign_keys, .. } = reading;
    cascades::link(&mut relations, &foreign_keys);
    let relations = relations.into_iter().map(|(name, it)| (name, Arc::new(it))).collect();
    Ok(Catalog { relations, ..catalog })
}

impl Reading<'_> {
    async fn add_database(
        &mut self,
        connection: &mut MySqlConnection,
        database: &str,
    ) -> sqlx::Result<()> {
        let name = literal(database);
        let queries =
            QUERIES.map(|(query, column)| format!("SELECT {query} WHERE {column} = {name}"));
        let mut answers = ask(connection, queries.join(";")).await?;
        self.catalog.databases.insert(self.catalog.fold(database));
        let mut relations = self.relations_in(database, &answers.rows()?)?;
        for row in answers.rows()? {
            let [name, query] = texts(&row)?;
            relations.entry(name).and_modify(|view| view.body = Body::View(query));
        }
        let ranks = ranks_in(&answers.rows()?)?;
        add_columns(&mut relations, &answers.rows()?, &ranks)?;
        self.add_foreign_keys(database, &answers.rows()?, &answers.rows()?)?;
        for row in answers.rows()? {
            let [name, kind, body] = texts(&row)?;
            if kind == "FUNCTION" {
                let name = (self.catalog.fold(database), name.to_lowercase());
                self.catalog.functions.insert(name, body);
            }
        }
        for (name, mut relation) in relations {
            let name = self.catalog.name(database, &name);
            relation.id = digest(&name, &relation);
            self.relations.insert(name, relation);
        }
        Ok(())
    }

    fn relations_in(
        &self,
        database: &str,
        rows: &[MySqlRow],
    ) -> sqlx::Result<HashMap<String, Relation>> {
        let mut relations = HashMap::new();
        for row in rows {
            let [name, kind, engine] = texts(row)?;
            let shown =
                if database == self.home { name.clone() } else { format!("{database}.{name}") };
            let body = match (kind.as_str(), engine.as_str()) {
                _ if name == MARKER_TABLE => continue,
                ("BASE TABLE", "InnoDB") => Body::Table,
                ("VIEW", _) => Body::View(String::new()),
                _ => Body::Unreported(format!(
                    "{shown:?} is no plain InnoDB table; give it ENGINE = InnoDB and no system \
                     versioning, or to leave it to the `ttl`, {}",
                    cache_sql::Doubt::UNTRACKED
                )),
            };
            let database = database.to_owned();
            relations.insert(
                name.clone(),
                Relation { database, name, shown, body, ..Relation::default() },
            );
        }
        Ok(relations)
    }

    /// Only those that cascade. MariaDB hides the rules from a user who may only read, so there all do.
    fn add_foreign_keys(
        &mut self,
        database: &str,
        rules: &[MySqlRow],
        columns: &[MySqlRow],
    ) -> sqlx::Result<()> {
        let mut cascading = HashMap::<Member, _>::new();
        for row in rules {
            let [table, key, on_delete, on_update] = texts(row)?;
            let cascades = |rule: String| !matches!(rule.as_str(), "RESTRICT" | "NO ACTION");
            cascading.insert((table, key), (cascades(on_delete), cascades(on_update)));
        }
        for row in columns {
            let [table, key, parent_database, parent, column] = texts(row)?;
            let child = self.catalog.name(database, &table);
            let (on_delete, on_update) = *cascading.get(&(table, key)).unwrap_or(&(true, true));
            if !parent.is_empty() && (on_delete || on_update) {
                let parent = self.catalog.name(&parent_database, &parent);
                self.foreign_keys.push(ForeignKey { child, parent, column, on_delete, on_update });
            }
        }
        Ok(())
    }
}

/// Each indexed column's rank, as `BoundColumn` defines it.
fn ranks_in(rows: &[MySqlRow]) -> sqlx::Result<HashMap<Member, u8>> {
    let parts: Vec<[String; 5]> = rows.iter().map(texts).collect::<sqlx::Result<_>>()?;
    let mut lengths = HashMap::<_, usize>::new();
    for [table, _, index, ..] in &parts {
        *lengths.entry((table, index)).or_default() += 1;
    }
    let mut ranks = HashMap::new();
    for [table, column, index, is_repeated, place] in &parts {
        let place: usize = number(place)?;
        let ends_unique = is_repeated == "0" && lengths.get(&(table, index)) == Some(&place);
        let rank = if ends_unique { u8::from(place > 1) } else { 2 };
        let best = ranks.entry((table.clone(), column.clone())).or_insert(rank);
        *best = rank.min(*best);
    }
    Ok(ranks)
}

fn add_columns(
    relations: &mut HashMap<String, Relation>,
    rows: &[MySqlRow],
    ranks: &HashMap<Member, u8>,
) -> sqlx::Result<()> {
    for row in rows {
        let [table, name, position, data_type, collation, extra, privileges] = texts(row)?;
        let Some(relation) = relations.get_mut(&table) else { continue };
        // The binlog need not have a virtual column's value.
        let class = Class::of_column(&data_type, &collation).filter(|_| !extra.contains("VIRTUAL"));
        let rank = ranks.get(&(table, name.clone())).copied();
        relation.columns.push(Column {
            name: name.into(),
            position: number::<usize>(&position)?.saturating_sub(1),
            class,
            collation: collation.into(),
            key_place: class.and(rank).map(|_| 0),
            rank: rank.unwrap_or(u8::MAX),
            is_invisible: extra.contains("INVISIBLE"),
            is_readable: privileges.contains("select"),
        });
    }
    for relation in relations.values_mut() {
        relation.columns.sort_by_key(|column| column.position);
        let keys = relation.columns.iter_mut().filter(|column| column.key_place.is_some());
        for (place, column) in keys.enumerate() {
            column.key_place = (place < MOST_KEY_COLUMNS).then_some(place);
        }
    }
    Ok(())
}

/// Of all that decides how its rows are hashed. Records have it, so it is the same in every release.
fn digest((database, table): &Name, relation: &Relation) -> u64 {
    let mut parts = vec![database.clone(), table.clone()];
    if let Body::View(query) = &relation.body {
        parts.push(query.clone());
    }
    for Column { name, position, class, collation, .. } in relation.key_columns() {
        let width = if let Some(Class::Integer(width)) = class { *width } else { 0 };
        parts.push(format!("{position} {width} {collation} {name}"));
    }
    xxh3_64(parts.join("\0").as_bytes())
}
