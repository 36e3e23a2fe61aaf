//! Who may call: the checks of host, origin and API key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sconce_protocols::error::{ApiError, Result};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::App;
use crate::answer::IGNORED_FIELDS;

/// Who is calling.
#[derive(Clone, Copy)]
pub struct Client {
    /// Each key has its own, so that neither `cached_tokens` nor timing tells it what another has sent.
    pub cache_scope: u64,
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.trim_end_matches('/').eq_ignore_ascii_case(name))
}

/// Keeps out other sites' pages, which a browser on this machine would otherwise let in.
pub async fn check_site(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let host = text(headers, header::HOST);
    // A site can point its own name at this machine, and is then its own origin.
    if let Some(host) = host.filter(|host| !is_our_host(&app.options.allowed_hosts, host)) {
        let message = format!("this server does not answer to `{host}`. Use localhost, or add --allow-host");
        return Err(ApiError::new(StatusCode::FORBIDDEN, "host_not_allowed", message));
    }
    // Without CORS a page cannot read the reply, but its plain POST would still run.
    if let Some(origin) = text(headers, header::ORIGIN) {
        let is_ours = origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host)
            || text(headers, "sec-fetch-site") == Some("same-origin");
        if !is_ours && !is_listed(&app.options.cors_origins, origin) {
            let message = format!("pages from `{origin}` may not call this server. Allow them with --cors");
            return Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message));
        }
    }
    Ok(next.run(request).await)
}

fn is_our_host(allowed: &[String], host: &str) -> bool {
    let authority = host.parse::<Authority>();
    let name = authority.as_ref().map_or(host, Authority::host).to_ascii_lowercase();
    name.rsplit('.').next() == Some("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || is_listed(allowed, &name)
}

pub async fn check_key(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let keys = &app.options.api_keys;
    let bearer = text(headers, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, key)| key.trim());
    let find = |given: &str| keys.iter().position(|key| key.as_bytes().ct_eq(given.as_bytes()).into());
    let known = bearer.into_iter().chain(text(headers, "x-api-key")).find_map(find);
    if let Some(index) = known.or(keys.is_empty().then_some(0)) {
        request.extensions_mut().insert(Client { cache_scope: index as u64 });
        return Ok(next.run(request).await);
    }
    let message =
        "the API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))
}

pub fn cors(origins: &[String]) -> CorsLayer {
    let origins = origins.to_vec();
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            origin.to_str().is_ok_and(|origin| is_listed(&origins, origin))
        }))
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([IGNORED_FIELDS, header::RETRY_AFTER])
}
