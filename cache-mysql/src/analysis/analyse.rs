//! Takes one statement through the steps of an analysis.

use super::result::Analysis;
use super::walk::Walker;
use crate::catalog::Catalog;
use crate::session::Session;

pub(crate) fn analyse(sql: &str, catalog: &Catalog, session: &Session) -> Analysis {
    let mut walker = Walker::new(catalog, session.has_escapes());
    walker.text(sql, &session.database);
    let mut analysis = walker.analysis;
    if analysis.obstacle.is_some() {
        analysis.scans.iter_mut().for_each(|scan| scan.bounds.clear());
    }
    analysis
}
