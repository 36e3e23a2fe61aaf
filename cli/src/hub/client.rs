//! HTTP requests about one repository: redirects, the token, retries, and what failures mean.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::settings::Settings;
use crate::output;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAYS_MS: [u64; 3] = [200, 600, 1800];
/// Hugging Face counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

pub const GATED_REMEDY: &str = "If it is gated, accept its terms on its page. Then set HF_TOKEN to a token \
                                that may read it (https://huggingface.co/settings/tokens)";

pub enum Failure {
    /// Trying again may help.
    Passing(Error),
    /// As `Passing`, but the attempt got further than any before, so it does not count.
    AfterProgress(Error),
    /// As `Passing`, but the server says how long to wait.
    Postponed(Duration, Error),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

pub fn retry<T>(attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    retry_with(attempt, std::thread::sleep)
}

fn retry_with<T>(
    mut attempt: impl FnMut() -> Result<T, Failure>,
    mut sleep: impl FnMut(Duration),
) -> Result<T> {
    let mut failures = 0;
    loop {
        let (asked, error) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(error)) => (Duration::ZERO, error),
            Err(Failure::Postponed(wait, error)) => (wait, error),
            Err(Failure::AfterProgress(error)) => {
                failures = 0;
                (Duration::ZERO, error)
            }
        };
        let delay = Duration::from_millis(*RETRY_DELAYS_MS.get(failures).ok_or(error)?);
        if asked > delay {
            output::note(format_args!("waiting {} s, as the server asks", asked.as_secs()));
        }
        sleep(delay.max(asked));
        failures += 1;
    }
}

/// Trusts what the system trusts.
pub fn tls() -> TlsConfig {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far less C to build")]
    let cryptography = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(cryptography)
        .build()
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    settings: Settings,
    hub_origin: String,
    pub repository: String,
}

impl Client {
    pub fn new(settings: &Settings, repository: &str) -> Result<Self> {
        let hub_origin = origin(&settings.endpoint).with_context(|| {
            format!("HF_ENDPOINT is `{}`. Set it to a URL that starts with https://", settings.endpoint)
        })?;
        let config = Agent::config_builder()
            .tls_config(tls())
            .proxy(settings.proxy.clone())
            .user_agent(concat!("sconce/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.timeout))
            .http_status_as_error(false)
            // Followed in `get`, because ureq would hand the token to another port of the same host.
            .max_redirects(0);
        let agent = config.build().new_agent();
        Ok(Self { agent, settings: settings.clone(), hub_origin, repository: repository.into() })
    }

    pub fn api_url(&self, path: &str) -> String {
        format!("{}/api/models/{}/{path}", self.settings.endpoint, self.repository)
    }

    pub fn file_url(&self, revision: &str, path: &str) -> String {
        let escape = |byte: u8| match byte {
            b'-' | b'_' | b'.' | b'/' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        };
        let path: String = path.bytes().map(escape).collect();
        format!("{}/{}/resolve/{revision}/{path}", self.settings.endpoint, self.repository)
    }

    /// Asks for `url` from byte `start` on, and up to `end`. The server may answer with the whole of it.
    pub fn get(&self, url: &str, start: u64, end: Option<u64>) -> Result<Response<Body>, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MOST_REDIRECTS {
            let server = origin(&url).context("the hub redirects to an invalid address. Try again later")?;
            let is_hub = server == self.hub_origin;
            let mut request = self.agent.get(&url);
            if let Some(token) = self.settings.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if start > 0 || end.is_some() {
                let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
                request = request.header("range", format!("bytes={start}-{last}"));
            }
            let response = request.call().map_err(|cause| unreachable(&server, &cause))?;
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 206, _) => return Ok(response),
                (300..400, Some(location)) => url = join(&url, location),
                (status, _) => return Err(self.refusal(status, retry_after(&response), &server)),
            }
        }
        Err(anyhow!("the hub redirects without end. Check HF_ENDPOINT and any proxy").into())
    }

    fn refusal(&self, status: u16, wait: Option<Duration>, server: &str) -> Failure {
        let token = if self.settings.token.is_some() { "with your token" } else { "without a token" };
        let passing = |cause: String, remedy: &str| match wait {
            Some(wait) if wait > LONGEST_WAIT => Failure::Lasting(anyhow!(
                "{cause}, and asks to wait {} s, whereas Sconce waits {} s at most. {remedy}",
                wait.as_secs(),
                LONGEST_WAIT.as_secs()
            )),
            Some(wait) => Failure::Postponed(wait, anyhow!("{cause}. {remedy}")),
            None => Failure::Passing(anyhow!("{cause}. {remedy}")),
        };
        match status {
            // To strangers, the hub answers 401 for private and for absent repositories alike.
            401 | 403 if server == self.hub_origin => Failure::Lasting(anyhow!(
                "access is denied {token} (HTTP {status}): the model is gated or private, \
                 or its name is misspelt. {GATED_REMEDY}"
            )),
            404 => Failure::Lasting(anyhow!(
                "not found on {server} (HTTP 404). Check the name; a private model needs HF_TOKEN"
            )),
            429 => passing(
                format!("{server} limits the rate of requests (HTTP 429)"),
                "Try again later, or set HF_TOKEN",
            ),
            408 | 500.. => passing(format!("{server} is failing (HTTP {status})"), "Try again later"),
            _ => Failure::Lasting(anyhow!(
                "{server} refuses the request (HTTP {status}). Check HF_ENDPOINT and any proxy or firewall"
            )),
        }
    }
}

/// Given in seconds, or as a date. A date is compared with the server's own, as our clock may differ.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    if let Ok(seconds) = header(response, "retry-after")?.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = |name| httpdate::parse_http_date(header(response, name)?).ok();
    let wait = date("retry-after")?.duration_since(date("date").unwrap_or_else(SystemTime::now)).ok()?;
    Some(Duration::from_secs(wait.as_secs_f64().ceil() as u64))
}

fn unreachable(server: &str, cause: &ureq::Error) -> Failure {
    if cause.to_string().contains("certificate") {
        return Failure::Lasting(anyhow!(
            "cannot trust {server} ({cause}). Check the clock. Behind a proxy that inspects traffic, \
             add its certificate to the system's store, or name it in SSL_CERT_FILE"
        ));
    }
    let error = anyhow!(
        "cannot reach {server} ({cause}). Check the network, HTTPS_PROXY and HF_ENDPOINT; \
         offline, only local files and the models in `sconce list` work"
    );
    match cause {
        // The user has waited long enough already.
        ureq::Error::Timeout(_) => Failure::Lasting(error),
        _ => Failure::Passing(error),
    }
}

pub fn cut_off(cause: impl std::fmt::Display) -> Error {
    anyhow!("the connection was cut ({cause}). Run the command again: the download resumes where it stopped")
}

/// Refuses a body that begins with `head` if it is a web page.
pub fn refuse_web_page(head: &[u8]) -> Result<(), Failure> {
    let head = head[..head.len().min(256)].trim_ascii_start().to_ascii_lowercase();
    if [&b"<!doctype html"[..], b"<html"].iter().any(|start| head.starts_with(start)) {
        return Err(Failure::Passing(anyhow!(
            "the server sent a web page (HTML) instead. Sign in to the network if it asks for that, \
             and check HF_ENDPOINT and any proxy"
        )));
    }
    Ok(())
}

/// Where in a file of `size` bytes the answer to a request from `start` on begins: there, or at 0.
pub fn start_of(response: &Response<Body>, start: u64, size: u64) -> Result<u64, Failure> {
    let (first, total) = if response.status() == 206 {
        let range = header(response, "content-range").and_then(|range| range.strip_prefix("bytes "));
        let number = |index| range?.split(['-', '/']).nth(index)?.parse().ok();
        (number(0), number(2))
    } else {
        (Some(0), response.body().content_length())
    };
    first.filter(|first| [0, start].contains(first) && total.is_none_or(|total| total == size)).ok_or_else(|| {
        Failure::Passing(anyhow!(
            "the server sent something other than the file's {size} bytes. Check HF_ENDPOINT and any proxy"
        ))
    })
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port of a web address.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{scheme}://{}{port}", uri.host()?.to_ascii_lowercase()))
}

/// The address that `link` means on the page at `base`.
pub fn join(base: &str, link: &str) -> String {
    let up_to = |mark| base.split(mark).next().unwrap_or(base);
    match link.as_bytes() {
        _ if origin(link).is_some() => link.into(),
        [b'/', b'/', ..] => format!("{}:{link}", up_to(':')),
        [b'/', ..] => format!("{}{link}", origin(base).unwrap_or_default()),
        [b'?', ..] => format!("{}{link}", up_to('?')),
        _ => format!("{}/{link}", up_to('?').rsplit_once('/').map_or(base, |(folder, _)| folder)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |value: &str| {
            let response = Response::builder().header("date", "Sun, 06 Nov 1994 08:49:00 GMT");
            let response = response.header("retry-after", value).body(Body::builder().data("")).unwrap();
            retry_after(&response).map(|wait| wait.as_secs())
        };
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(37));
        assert_eq!(["Sun, 06 Nov 1994 08:00:00 GMT", "soon", "-5"].map(seconds), [None; 3]);
    }

    #[test]
    fn it_waits_as_long_as_it_is_asked_to_but_not_for_ever() {
        let mut asked = [40, 0, 7, 9].into_iter();
        let mut slept = vec![];
        let attempt = || Err(Failure::Postponed(Duration::from_secs(asked.next().unwrap()), anyhow!("busy")));
        let outcome: Result<()> = retry_with(attempt, |pause| slept.push(pause.as_millis()));
        assert_eq!((outcome.unwrap_err().to_string(), slept), ("busy".into(), vec![40_000, 600, 7000]));
    }
}
