//! Dependencies that a body names itself, since its statements don't pass through a `Db`.

use std::sync::Arc;

use cache_core::database::RowHash;
use cache_sql::dialect::{KeyValue, TableRows};
use sqlx::{AssertSqlSafe, Connection, Executor};

use crate::analysis::{Class, Relation, describe_relations};
use crate::database::Postgres;
use crate::definitions::Definitions;
use crate::error::{Error, code};
use crate::lexer::{identifier, literal};

impl Postgres {
    /// With no `key`, all rows of the table and its heirs.
    pub(crate) async fn declared_rows(
        &self,
        table: &str,
        key: Option<KeyValue<'_, sqlx::Postgres>>,
    ) -> Result<Vec<TableRows>, Error> {
        let definitions = self.definitions();
        let mut declared = Vec::new();
        for relation in self.named(&definitions, table).await?.iter() {
            let id = definitions.tables.get(&relation.root).filter(|_| relation.is_watched);
            let id = id.ok_or_else(|| Error::NotWatched(relation.shown.clone()))?;
            let rows = match &key {
                Some(key) => self.hash(relation, key).await?,
                None => None,
            };
            declared.push(TableRows { table: *id, rows });
        }
        Ok(declared)
    }

    /// The table and its heirs. A partitioned one counts as watched if all of its partitions are.
    async fn named(
        &self,
        definitions: &Definitions,
        name: &str,
    ) -> Result<Arc<Vec<Relation>>, Error> {
        let name = name.to_owned();
        if let Some(known) = definitions.named.get(&name, name.len()) {
            return Ok(known);
        }
        let oids = format!(
            "SELECT coalesce(p.relid, member)::oid FROM seawall.with_heirs(seawall.table_named({})) member \
             LEFT JOIN pg_partition_tree(member) p ON true",
            literal(&name)
        );
        let mut connection = self.side_connection().await?;
        // Those who have waited for the connection find it done.
        if let Some(known) = definitions.named.get(&name, name.len()) {
            return Ok(known);
        }
        let mut transaction = connection.begin().await?;
        let path = literal(&self.surroundings.session.search_path);
        transaction
            .execute(AssertSqlSafe(format!(
                "SELECT set_config('search_path', {path}, true), set_config('jit', 'off', true)"
            )))
            .await?;
        let mut relations = match describe_relations(&mut transaction, &oids).await {
            Err(Error::Database(error)) if code::of(&error) == code::NO_SUCH_TABLE => {
                return Err(Error::NoSuchTable(name));
            }
            Err(Error::Database(error)) => {
                return Err(Error::of_own_schema(
                    error,
                    &identifier(&self.surroundings.session.role),
                ));
            }
            other => other?,
        };
        transaction.rollback().await?;
        relations.sort_by_key(|relation| (relation.root, relation.is_watched));
        relations.dedup_by_key(|relation| relation.root);
        let length = name.len();
        Ok(definitions.named.insert(name, length, relations))
    }

    /// `None` unless the column is a key, and the value has a type that compares as the column's.
    async fn hash(
        &self,
        table: &Relation,
        key: &KeyValue<'_, sqlx::Postgres>,
    ) -> Result<Option<Vec<RowHash>>, Error> {
        let name = key.column.trim();
        let column = table.column(key.column).or_else(|| table.column(name));
        let column =
            column.or_else(|| table.column(&name.to_ascii_lowercase())).ok_or_else(|| {
                Error::NoSuchColumn { table: table.shown.clone(), column: key.column.to_owned() }
            })?;
        let type_oid = key.type_info.as_ref().and_then(|it| Some(it.oid()?.0));
        let given = type_oid.and_then(Class::of_type).filter(|it| Some(it.0) == column.class());
        let Some(((class, is_array), place)) = given.zip(table.key_place(column)) else {
            return Ok(None);
        };
        // The driver keeps a prepared statement by its text, with the type that it first had.
        let sql = format!(
            "/* seawall {type_oid:?} */ SELECT {} FROM unnest({}) v WHERE v IS NOT NULL",
            class.hash_sql("v", place),
            if is_array { "$1" } else { "ARRAY[$1]" }
        );
        let query = sqlx::query_scalar_with(AssertSqlSafe(sql), key.arguments.clone());
        // Loads that wait here may hold all of the pool's connections.
        let mut connection = match self.subscription.pool.try_acquire() {
            Some(connection) => connection,
            None => self.side_connection().await?,
        };
        let hashes: Vec<i64> = query.fetch_all(&mut *connection).await?;
        Ok(Some(hashes.into_iter().map(i64::cast_unsigned).collect()))
    }
}
