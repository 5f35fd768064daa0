//! Random queries, and the relations that they read from.

use super::joins::Block;
use super::schema::{Shape, TABLES, kind_of};
use super::values::Kind;
use super::writer::{Source, Writer};

impl Writer<'_> {
    pub fn query(&self) -> String {
        match self.dice.below(100) {
            0..14 => self.with_expression(&[], 1, || self.select()),
            14..20 => self.relation(self.any_shape(), &[], 1),
            _ => self.select(),
        }
    }

    fn select(&self) -> String {
        let joins = self.dice.pick(&[0, 0, 1, 1, 1, 2]);
        let Block { sql, sources } = match self.dice.below(100) {
            0..2 => self.block_on_crowd(),
            2..50 => self.joined_block(&[], joins, 0),
            50..94 => self.joined_block(&[], joins, 1),
            _ => self.joined_block(&[], joins.min(1), 2),
        };
        let source = self.dice.pick(&sources);
        let (name, payload) = (&source.name, source.payload());
        let mut columns: Vec<_> = sources.iter().map(Source::payload).collect();
        let places = (1..=columns.len()).map(|it| it.to_string()).collect::<Vec<_>>().join(", ");
        let mut rest = String::new();
        match self.dice.below(100) {
            0..5 => columns = vec!["COUNT(*)".into(), format!("SUM({payload})")],
            5..9 => {
                columns = vec![format!("{name}.a"), format!("SUM({payload})")];
                rest = format!(" GROUP BY {name}.a{}", self.dice.pick(&["", " WITH ROLLUP"]));
            }
            9..14 => rest = format!(" ORDER BY {places} LIMIT 2"),
            14..18 => columns[0].insert_str(0, "DISTINCT "),
            18..23 => columns = vec!["*".into()],
            23..27 => columns.push(format!("{name}.*")),
            27..39 => columns.push(self.scalar(&sources, 0)),
            39..42 => columns.push(self.scalar(&[], 0)),
            42..47 => columns.push(self.sublink(&sources, 0)),
            47..50 => columns.push(format!("SUM({payload}) OVER ()")),
            // `WHERE` means the column by this name, and `HAVING` the alias.
            50..62 => {
                let alias = self.key_name(&source, Kind::Integer);
                columns.push(format!("{} AS {alias}", self.integer_key(&self.dice.pick(&sources))));
                if self.dice.percent(40) {
                    rest = format!(" HAVING {alias} = {}", self.integer());
                }
            }
            _ => columns.push(format!("{name}.{}", self.dice.pick(source.shape))),
        }
        format!("SELECT{}{} {sql}{rest}", self.gap(), columns.join(", "))
    }

    /// The columns of `shape`, from any of `sources`. Where equal rows are merged or counted off,
    /// they must look the same, so `is_merged` makes text binary.
    fn columns(&self, shape: Shape, sources: &[Source], is_merged: bool) -> String {
        let column = |name: &&str| {
            let (source, kind) = (self.dice.pick(sources), kind_of(name));
            let (column, loose) = (self.key(&source, kind), self.schema.collations[0]);
            let expression = match (kind, self.dice.below(100)) {
                _ if ["n", "v"].contains(name) => source.payload(),
                (Kind::Integer, 0..4) => format!("COALESCE({column}, 2)"),
                (Kind::Integer, 4..6) => "2".into(),
                (Kind::Integer, _) => column,
                _ if !source.shape.contains(name) => "_binary'a'".into(),
                _ if is_merged => format!("UNHEX(HEX({column}))"),
                (Kind::Text, 0..10) => format!("CONVERT({column} USING utf8mb4) COLLATE {loose}"),
                _ => column,
            };
            format!("{expression} AS {name}")
        };
        shape.iter().map(column).collect::<Vec<_>>().join(", ")
    }

    /// A query with the columns of `shape`.
    pub fn relation(&self, shape: Shape, outer: &[Source], depth: usize) -> String {
        let select = |is_merged, Block { sql, sources }| {
            format!("{} {sql}", self.columns(shape, &sources, is_merged))
        };
        let body = || self.body(outer, depth);
        let places = (1..=shape.len()).rev().map(|it| it.to_string()).collect::<Vec<_>>();
        let limit =
            format!("ORDER BY {} LIMIT {}", places.join(", "), self.dice.pick(&["4", "1, 4"]));
        match self.dice.below(100) {
            0..30 => format!("SELECT {}", select(false, body())),
            30..38 => {
                let Block { sql, sources } = body();
                match sources.iter().find(|it| it.shape == shape) {
                    Some(_) if sources.len() == 1 => format!("SELECT * {sql}"),
                    Some(source) => format!("SELECT {}.* {sql}", source.name),
                    None => format!("SELECT {}", select(false, Block { sql, sources })),
                }
            }
            38..46 => format!("SELECT {} {limit}", select(true, body())),
            46..49 => format!("(SELECT {}) {limit}", select(true, body())),
            49..55 => format!("SELECT DISTINCT {}", select(true, body())),
            55..68 => format!(
                "SELECT {} {} SELECT {}",
                select(true, self.block(outer, depth)),
                self.dice.pick(&[
                    "UNION",
                    "UNION",
                    "UNION ALL",
                    "UNION ALL",
                    "INTERSECT",
                    "EXCEPT"
                ]),
                select(true, self.block(outer, depth))
            ),
            68..90 => self.summary(shape, body()),
            _ => self.with_expression(outer, depth, || format!("SELECT {}", select(false, body()))),
        }
    }

    /// Each of its rows is made from several.
    fn summary(&self, shape: Shape, Block { sql, sources }: Block) -> String {
        let source = self.dice.pick(&sources);
        let (id, payload) = (format!("{}.{}", source.name, source.shape[0]), source.payload());
        let a = format!("{}.a", source.name);
        let (id, a, sum, rest) = match self.dice.below(7) {
            0..3 => {
                let rest = format!(" GROUP BY {a}{}", self.dice.pick(&["", "", " WITH ROLLUP"]));
                (format!("MAX({id})"), a, format!("SUM({payload})"), rest)
            }
            3 => (format!("MIN({id})"), format!("MAX({a})"), "COUNT(*)".into(), String::new()),
            4 => (id, a, format!("RANK() OVER (ORDER BY {payload})"), String::new()),
            _ => (id, a.clone(), format!("SUM({payload}) OVER (PARTITION BY {a})"), String::new()),
        };
        let column = |name: &&str| match *name {
            "id" | "k" => format!("{id} AS {name}"),
            "a" => format!("{a} AS a"),
            "n" | "v" => format!("{sum} AS {name}"),
            "b" => "1 AS b".into(),
            _ => format!("_binary'a' AS {name}"),
        };
        format!("SELECT {} {sql}{rest}", shape.iter().map(column).collect::<Vec<_>>().join(", "))
    }

    /// `rest` may read the expression, which often hides a table.
    fn with_expression(&self, outer: &[Source], depth: usize, rest: impl Fn() -> String) -> String {
        let (table, shape) = self.dice.pick(&TABLES);
        let in_scope = self.expressions.borrow().len();
        let hides = in_scope == 0 && !table.contains('.') && self.dice.percent(50);
        let expression =
            Source { name: if hides { table.into() } else { format!("w{in_scope}") }, shape };
        let (name, columns) = (&expression.name, self.column_list(shape));
        let with = match self.dice.percent(25) {
            true => format!("RECURSIVE {name}{columns} AS ({})", self.recursion(&expression)),
            false => {
                let outer = if self.schema.is_mariadb { &[] } else { outer };
                let relation = self.relation(shape, outer, depth.saturating_sub(1));
                format!("{name}{columns} AS ({relation})")
            }
        };
        self.unread_expressions.borrow_mut().push(expression.clone());
        self.expressions.borrow_mut().push(expression);
        let rest = rest();
        self.expressions.borrow_mut().pop();
        format!("WITH {with} {rest}")
    }

    fn recursion(&self, expression: &Source) -> String {
        let (table, source) = self.table();
        let columns = self.columns(expression.shape, std::slice::from_ref(&source), true);
        format!(
            "SELECT {columns} FROM {table} WHERE {} UNION SELECT {columns} FROM {} JOIN {table} ON {}",
            self.filter(&source),
            expression.name,
            self.link(&source, std::slice::from_ref(expression))
        )
    }
}
