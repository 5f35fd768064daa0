//! The functions that a statement calls, itself or through views, policies and other functions.

use std::collections::BTreeSet;

use cache_core::database::Depth;
use cache_sql::{Changes, Doubt, SessionChange};
use serde::Deserialize;
use sqlx::PgConnection;

use super::relation::{Column, Relation};
use crate::doubts;
use crate::error::Error;
use crate::lexer::{Token, tokens};

/// A plan prints no expression that follows one of these words.
const UNSHOWN_AFTER: &str = "limit offset fetch values rows range groups tablesample";
/// These stand between a table's name and a parenthesis, and are no alias.
const NO_ALIAS: &str =
    "on using where and or not in join having limit offset union intersect except";

/// The server's own functions that read the state of a connection start with one of these.
const READ_SESSION: &str = "currval lastval current_query inet_client_ txid_ pg_backend_pid \
                            pg_current_xact pg_advisory pg_try_advisory pg_my_temp pg_listening \
                            pg_show_all_settings pg_cursor pg_prepared_statement cursor_to_xml";
/// Those that read a table or a catalog, or change something.
const HIDE_READS: &str = "pg_ has_ lo_ loread to_reg nextval setval ts_stat ts_rewrite query_to_xml \
                          table_to_xml schema_to_xml database_to_xml obj_description col_description \
                          shobj_description row_security_active format_type";
const HARMLESS: &str = "pg_sleep pg_typeof pg_size_ pg_column_size pg_input_ pg_collation_for";

/// What a function could reach that reads a setting: any policy, and any view that calls
/// `current_setting`, whose two forms have these oids.
const SETTINGS_IN_REACH: &str = "SELECT pg_get_expr(polqual, polrelid) FROM pg_policy \
     WHERE polqual IS NOT NULL AND row_security_active(polrelid) UNION ALL \
     SELECT pg_get_viewdef(ev_class) FROM pg_rewrite WHERE oid >= 16384 AND rulename = '_RETURN' \
     AND ev_action::text ~ ':funcid (2077|3294) '";

/// A user's function, or an operator or a cast that stands for one.
#[derive(Deserialize)]
struct Routine {
    name: String,
    is_call: bool,
    volatility: char,
    /// Whether it is immutable, and written in C or part of an extension. Or it is part of one that
    /// is known to read no table.
    is_trusted: bool,
    can_be_inlined: bool,
    body: String,
}

#[derive(Deserialize)]
struct Found {
    routines: Vec<Routine>,
    names_loose_collation: bool,
}

#[derive(Default)]
pub(super) struct Calls {
    /// The statement, and all the SQL that it leads to.
    texts: Vec<Vec<Token>>,
    called: BTreeSet<String>,
    /// Those that run when the statement does, where a plan can't show what they read.
    run: BTreeSet<String>,
    words: BTreeSet<String>,
    /// The names in views, policies and functions.
    pub stored_names: BTreeSet<String>,
    routines: Vec<Routine>,
    /// Whether it calls a user's function that has arguments, trusted or not, and could be inlined.
    may_inline: bool,
    pub names_loose_collation: bool,
}

fn starts_with_any(name: &str, list: &str) -> bool {
    list.split_whitespace().any(|start| name.starts_with(start))
}

fn calls_in(text: &[Token]) -> impl Iterator<Item = &str> {
    text.array_windows().filter(|[_, next]| next.is("(")).filter_map(|[name, _]| name.name())
}

/// The parts of a text that a plan leaves out, and perhaps more.
fn unshown_parts(text: &[Token]) -> impl Iterator<Item = &Token> {
    let (mut depth, mut since) = (0, None);
    text.iter().filter(move |token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        since = since.filter(|since| depth >= *since);
        since = since.or(token.is_any(UNSHOWN_AFTER).then_some(depth));
        since.is_some()
    })
}

/// The first argument of each call of `function`, where that is a literal.
fn settings_named<'a>(
    text: &'a [Token],
    function: &'a str,
) -> impl Iterator<Item = Option<String>> {
    let calls = (0..text.len()).filter(move |at| text[*at].name() == Some(function));
    calls.map(|at| match &text[at + 1..] {
        [_, Token::Text(name), end, ..] if end.is_any(", )") => Some(name.to_lowercase()),
        [_, Token::Text(name), cast, _, end, ..] if cast.is("::") && end.is_any(", )") => {
            Some(name.to_lowercase())
        }
        _ => None,
    })
}

impl Calls {
    /// Adds the statement itself, with the SQL of the views and policies that it uses.
    pub async fn add_statement(
        &mut self,
        connection: &mut PgConnection,
        sql: &str,
        mut stored: Vec<String>,
    ) -> Result<(), Error> {
        let text: Vec<_> = tokens(sql).collect();
        self.note_as_run(&unshown_parts(&text).cloned().collect::<Vec<_>>());
        stored.extend(self.look_up(connection, vec![text]).await?);
        self.add_sources(connection, stored).await
    }

    /// Adds SQL that the database keeps. The planner may put a function's body in place of its call.
    pub async fn add_sources(
        &mut self,
        connection: &mut PgConnection,
        mut sources: Vec<String>,
    ) -> Result<(), Error> {
        while !sources.is_empty() {
            let texts: Vec<Vec<_>> = sources.iter().map(|sql| tokens(sql).collect()).collect();
            self.stored_names
                .extend(texts.iter().flatten().filter_map(Token::name).map(str::to_owned));
            for text in &texts {
                self.note_as_run(&unshown_parts(text).cloned().collect::<Vec<_>>());
            }
            sources = self.look_up(connection, texts).await?;
        }
        Ok(())
    }

    /// Adds a plan's expressions, whose calls all run.
    pub async fn add_plan(
        &mut self,
        connection: &mut PgConnection,
        expressions: &[String],
    ) -> Result<(), Error> {
        let texts: Vec<Vec<_>> = expressions.iter().map(|sql| tokens(sql).collect()).collect();
        texts.iter().for_each(|text| self.note_as_run(text));
        let bodies = self.look_up(connection, texts).await?;
        self.add_sources(connection, bodies).await?;
        // A value that is shared for a second could still reach another tenant.
        if self.hidden().next().is_some() {
            let query = sqlx::query_scalar(SETTINGS_IN_REACH).persistent(false);
            let texts = query.fetch_all(&mut *connection).await?;
            let run = self.run.clone();
            self.add_sources(connection, texts).await?;
            self.run = run;
        }
        Ok(())
    }

    fn note_as_run(&mut self, text: &[Token]) {
        self.run.extend(calls_in(text).map(str::to_owned));
    }

    /// Returns the bodies of the routines that are new.
    async fn look_up(
        &mut self,
        connection: &mut PgConnection,
        texts: Vec<Vec<Token>>,
    ) -> Result<Vec<String>, Error> {
        let calls = texts.iter().flat_map(|text| calls_in(text)).map(str::to_owned);
        let calls: Vec<_> = calls.filter(|name| self.called.insert(name.clone())).collect();
        let words = texts.iter().flatten().filter_map(|token| match token {
            Token::Word(word) | Token::Quoted(word) | Token::Symbol(word) => Some(word.clone()),
            _ => None,
        });
        let words: Vec<_> = words.filter(|word| self.words.insert(word.clone())).collect();
        self.texts.extend(texts);

        let query = sqlx::query_scalar(include_str!("../sql/routines.sql")).persistent(false);
        let json: String = query.bind(calls).bind(words).fetch_one(connection).await?;
        let mut found: Found =
            serde_json::from_str(&json).map_err(|_| Error::unreadable("the catalog"))?;
        self.names_loose_collation |= found.names_loose_collation;
        self.may_inline |= found.routines.iter().any(|it| it.is_call && it.can_be_inlined);
        found.routines.retain(|routine| !routine.is_trusted);
        let bodies = found.routines.iter().map(|routine| routine.body.clone()).collect();
        self.routines.extend(found.routines);
        Ok(bodies)
    }

    /// The names of those whose reads no plan shows. An operator is known only by its symbol, so an
    /// immutable one is taken at its word.
    pub fn hidden(&self) -> impl Iterator<Item = &String> {
        let is_hidden = |it: &&Routine| match it.is_call {
            true => self.run.contains(&it.name),
            false => it.volatility != 'i',
        };
        let built_in = self.run.iter().filter(|name| {
            starts_with_any(name, HIDE_READS)
                && !starts_with_any(name, HARMLESS)
                && !self.routines.iter().any(|routine| routine.name == **name)
        });
        self.routines.iter().filter(is_hidden).map(|routine| &routine.name).chain(built_in)
    }

    /// Whether the planner may have run a function that reads a table, and left only its result.
    pub fn may_have_folded_reads(&self) -> bool {
        let reads = |it: &Routine| tokens(&it.body).any(|word| word.is_any("from table execute"));
        self.routines.iter().any(|it| it.volatility == 'i') && self.routines.iter().any(reads)
    }

    /// Whether a value may have passed through another type with no word of that in the plan: as an
    /// argument of an inlined function, as a column that a join merges, or as a branch of a `CASE`.
    pub fn may_hide_casts(&self, relations: &[Relation]) -> bool {
        let has = |words| self.texts.iter().flatten().any(|token| token.is_any(words));
        let mut columns = relations.iter().flat_map(|relation| &relation.columns);
        let has_lossy_type = columns.any(Column::is_lossy)
            || has("bpchar char character real float float4 float8 double");
        self.may_inline || (has_lossy_type && has("using natural case"))
    }

    /// Whether the table has an alias with a list of columns, which a plan then calls by those names.
    pub fn may_rename_columns_of(&self, table: &str) -> bool {
        let is_renaming = |after: &[Token]| {
            let mut words = after.iter().skip_while(|token| token.is_any(") * as"));
            words.next().is_some_and(|alias| alias.name().is_some() && !alias.is_any(NO_ALIAS))
                && words.next().is_some_and(|next| next.is("("))
        };
        self.texts.iter().any(|text| {
            (0..text.len()).any(|at| text[at].name() == Some(table) && is_renaming(&text[at + 1..]))
        })
    }

    pub fn changes(&self) -> Changes {
        let may_write = self.routines.iter().any(|routine| routine.volatility == 'v');
        let own_text = self.texts.first().into_iter();
        let sets = own_text.flat_map(|text| settings_named(text, "set_config")).flatten().collect();
        Changes {
            writes: may_write.then_some(Depth::Definitions),
            session: self
                .called
                .contains("set_config")
                .then_some(SessionChange { resets: false, sets }),
        }
    }

    /// The state of its session that it reads, apart from the settings in `known`.
    pub fn session_doubts(&self, known: &[(String, String)]) -> Vec<Doubt> {
        let named = self.texts.iter().flat_map(|text| settings_named(text, "current_setting"));
        let is_known = |name: &String| known.iter().any(|(known, _)| known == name);
        let mut unknown: BTreeSet<_> =
            named.filter(|it| !it.as_ref().is_some_and(is_known)).collect();
        // A function can run SQL that it has in a string.
        let is_in_string = |routine: &Routine| {
            tokens(&routine.body)
                .any(|it| matches!(it, Token::Text(sql) if sql.to_lowercase().contains("current_setting")))
        };
        unknown.extend(self.routines.iter().any(is_in_string).then_some(None));
        let functions = self.called.iter().filter(|name| starts_with_any(name, READ_SESSION));
        let functions = functions.cloned().map(Doubt::ReadsSession);
        unknown.into_iter().map(doubts::reads_setting).chain(functions).collect()
    }
}
