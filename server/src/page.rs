//! The chat page, built into the binary.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use axum::routing::get;

/// The browser itself refuses to load anything from elsewhere, or to parse a string as HTML.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'self'; form-action 'none'; \
                      frame-ancestors 'self'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/page/", $name), $media_type, include_str!(concat!("../page/", $name)))),+),+]
    };
}

pub(crate) fn router() -> Router {
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css": "layout.css", "message.css";
        "text/javascript": "app.js", "attachments.js", "chats.js", "composer.js", "database.js", "dom.js", "drafts.js", "http.js", "local.js",
            "main.js", "migration.js", "picker.js", "problems.js", "replies.js", "settings.js", "sidebar.js", "thread.js",
            "transfer.js", "tree.js", "turn.js";
        "text/javascript": "markup.js", "markup-nodes.js", "markup-plain.js", "markup-selection.js";
        "text/css": "markup.css";
    };
    files.into_iter().fold(Router::new().route("/", get(index)), |router, (path, media_type, text)| {
        router.route(path, get(move || async move { respond(media_type, text) }))
    })
}

/// Mounted at `/llm`, the page's own addresses must start from `/llm/`.
async fn index(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    let mount = uri.path().rsplit('/').next().unwrap_or_default().replace('"', "%22");
    let base = if mount.is_empty() { "./".to_owned() } else { format!("./{mount}/") };
    respond("text/html", include_str!("../page/index.html").replacen("./", &base, 1))
}

fn respond(media_type: &str, body: impl IntoResponse) -> axum::response::Response {
    let headers = [
        (CONTENT_TYPE, &*format!("{media_type}; charset=utf-8")),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, body).into_response()
}
