//! The page's files, which are built into the program.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";

const FILES: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/page.js", SCRIPT, include_str!("../page/main.js")),
    ("/page/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/page/caches.js", SCRIPT, include_str!("../page/caches.js")),
    ("/page/drills.js", SCRIPT, include_str!("../page/drills.js")),
    ("/page/experiments.js", SCRIPT, include_str!("../page/experiments.js")),
    ("/page/health.js", SCRIPT, include_str!("../page/health.js")),
    ("/page/lookup.js", SCRIPT, include_str!("../page/lookup.js")),
    ("/page/profile.js", SCRIPT, include_str!("../page/profile.js")),
    ("/page/text.js", SCRIPT, include_str!("../page/text.js")),
    ("/page/token.js", SCRIPT, include_str!("../page/token.js")),
    ("/page/traffic.js", SCRIPT, include_str!("../page/traffic.js")),
    ("/page/warning.js", SCRIPT, include_str!("../page/warning.js")),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers =
            [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-cache")];
        router.route(path, get((headers, text)))
    })
}
