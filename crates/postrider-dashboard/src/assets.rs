//! The page and what it loads. Its addresses are relative, so it works wherever it is mounted.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($type:literal: $($name:literal)+;)+) => {
        [$($((concat!("/", $name), $type, include_str!(concat!("../assets/", $name)))),+),+]
    };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let assets = assets! {
        "text/html; charset=utf-8": "index.html";
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "app.js" "api.js" "chart.js" "dom.js" "history.js" "message.js"
            "overview.js" "queue.js" "routing.js" "workers.js";
    };
    assets.into_iter().fold(
        Router::new().route("/", get(enter)),
        |router, (path, kind, content)| {
            router.route(path, get(async move || ([(CONTENT_TYPE, kind)], content)))
        },
    )
}

/// The mount point may lack a slash at its end, and the page's addresses need one.
async fn enter(OriginalUri(uri): OriginalUri) -> Redirect {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => Redirect::temporary("./index.html"),
        last => Redirect::temporary(&format!("./{last}/index.html")),
    }
}

pub async fn harden(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
