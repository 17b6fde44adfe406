//! Time, calls and routes, by operation and by scope.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use super::{Event, Finish, Observer, lock};
use crate::{Result, Route, Routes};

/// A scope within another is shown if it took this share of the time, or needed the host.
const MIN_SHARE_SHOWN: f64 = 0.01;

/// Adds up time, calls and routes, and prints them as two tables.
///
/// The first is by operation, slowest first, with the steps of a decomposition indented below it.
/// The second is by scope, in the order in which they ran. Uploads and downloads are not
/// operations, and are in neither.
#[derive(Debug, Default)]
pub struct Profile(Mutex<Tables>);

#[derive(Debug, Default)]
struct Tables {
    operations: Row,
    scopes: Row,
}

#[derive(Debug, Default)]
struct Row {
    name: String,
    calls: u64,
    time: Duration,
    routes: Routes,
    rows: Vec<Row>,
}

impl Profile {
    /// Whether no operation has run.
    pub fn is_empty(&self) -> bool {
        lock(&self.0).operations.rows.is_empty()
    }
}

impl Observer for Profile {
    fn after(&self, event: &Event<'_>, finish: &Finish) -> Result<()> {
        let Tables { operations, scopes } = &mut *lock(&self.0);
        let parent = event.parents.iter().fold(operations, |row, name| row.child(name));
        let operation = parent.child(event.name());
        operation.add(finish);

        // The time of a step is already in that of its operation, but its route is worth seeing.
        let add = |row: &mut Row| {
            if event.parents.is_empty() { row.add(finish) } else { row.add_route(finish) }
        };
        let mut row = scopes;
        add(row);
        for name in event.scope.split('/').filter(|name| !name.is_empty()) {
            row = row.child(name);
            add(row);
        }
        Ok(())
    }
}

impl Row {
    fn child(&mut self, name: &str) -> &mut Self {
        // The latest is the likeliest.
        let position = self.rows.iter().rposition(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Self { name: name.to_owned(), ..Self::default() });
            self.rows.len() - 1
        });
        &mut self.rows[position]
    }

    fn add(&mut self, finish: &Finish) {
        self.calls += 1;
        self.time += finish.time;
        self.add_route(finish);
    }

    fn add_route(&mut self, finish: &Finish) {
        match finish.route {
            Route::Native => self.routes.native += 1,
            Route::Converted => self.routes.converted += 1,
            Route::Decomposed => self.routes.decomposed += 1,
            _ => self.routes.host += 1,
        }
    }

    /// Appends the rows below this one that `choose` picks, each with its indented name.
    fn list<'a>(
        &'a self,
        depth: usize,
        choose: &impl Fn(&'a Self, usize) -> Vec<&'a Self>,
        lines: &mut Vec<(String, &'a Self)>,
    ) {
        for row in choose(self, depth) {
            lines.push((format!("{}{}", "  ".repeat(depth), row.name), row));
            row.list(depth + 1, choose, lines);
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tables { operations, scopes } = &*lock(&self.0);
        let share = |row: &Row| row.time.as_secs_f64() / scopes.time.as_secs_f64().max(1e-12);

        let mut by_operation = Vec::new();
        let mut by_scope = Vec::new();
        operations.list(0, &|row, _| slowest_first(&row.rows), &mut by_operation);
        by_operation.push(("total".to_owned(), scopes));
        let is_shown = |row: &Row| share(row) >= MIN_SHARE_SHOWN || row.routes.host > 0;
        scopes.list(
            0,
            &|row, depth| row.rows.iter().filter(|row| depth == 0 || is_shown(row)).collect(),
            &mut by_scope,
        );

        let names = by_operation.iter().chain(&by_scope).map(|(name, _)| name.chars().count());
        let width = names.max().unwrap_or(0).max("operation".len());
        for (gap, heading, lines) in [("", "operation", by_operation), ("\n\n", "scope", by_scope)]
        {
            if !lines.is_empty() {
                write!(f, "{gap}{heading:width$}    calls         ms   share  routes")?;
            }
            for (name, row) in lines {
                let milliseconds = row.time.as_secs_f64() * 1e3;
                let percent = share(row) * 100.0;
                let Row { calls, routes, .. } = row;
                write!(
                    f,
                    "\n{name:width$} {calls:8} {milliseconds:10.3} {percent:6.1}%  {routes}"
                )?;
            }
        }
        Ok(())
    }
}

fn slowest_first(rows: &[Row]) -> Vec<&Row> {
    let mut sorted: Vec<_> = rows.iter().collect();
    sorted.sort_by_key(|row| std::cmp::Reverse(row.time));
    sorted
}
