//! Single requests to the hub, and what its answers mean.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::mem::take;
use std::time::Duration;

use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::name::{is_hex, is_plain_word};
use super::retry::Setback;
use super::settings::{self, Token};
use super::{proxy, url};
use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// What the hub says of a file. A plain file server that mirrors it says none of this.
#[derive(Default)]
pub struct Metadata {
    pub commit: Option<String>,
    pub etag: Option<String>,
    pub size: Option<u64>,
}

impl Metadata {
    fn of(response: &Response<Body>) -> Result<Self> {
        let Some(commit) = text(response, "x-repo-commit") else { return Ok(Self::default()) };
        if !is_plain_word(commit) {
            return Err(bad_answer("the server named a commit that is not a hash"));
        }
        // A redirect describes the file in its "linked" headers, and its own body in the plain ones.
        let of_file = |linked, plain| {
            text(response, linked)
                .or_else(|| text(response, plain).filter(|_| response.status().is_success()))
        };
        let etag =
            of_file("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        Ok(Self {
            commit: Some(commit.to_owned()),
            etag: etag.filter(|etag| is_plain_word(etag)).map(String::from),
            size: of_file("x-linked-size", "content-length")
                .and_then(|it| it.parse().ok())
                .filter(|&it| it > 0),
        })
    }

    fn or(self, earlier: Self) -> Self {
        if self.commit.is_some() { self } else { earlier }
    }

    /// The ETag of a large file is its SHA-256.
    pub fn sha256(&self) -> Option<&str> {
        self.etag.as_deref().filter(|etag| is_hex(etag, 64))
    }
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<Token>,
    has_had_answer: Cell<bool>,
}

impl Client {
    /// It gives up on a server that is silent for `patience`.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but keeps the first build short")]
    pub fn new(patience: Duration) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("halfwise/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // ureq's own redirects would pass the token to another port of the same host.
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT.min(patience)))
            .timeout_connect(Some(CONNECT_TIMEOUT.min(patience)))
            .timeout_per_read(Some(patience));
        let (endpoint, token) = (settings::endpoint(), settings::token());
        Self { agent: config.build().into(), endpoint, token, has_had_answer: Cell::new(false) }
    }

    pub fn metadata(&self, path: &str) -> Result<Metadata, Setback> {
        let mut redirected = Metadata::default();
        let mut ask = |method| {
            self.follow(method, path, 0, |redirect| {
                redirected = Metadata::of(redirect)?.or(take(&mut redirected));
                Ok(redirected.etag.is_none())
            })
        };
        let (url, response) = match ask(Method::HEAD)? {
            // Some mirrors, and addresses that are signed for GET, refuse HEAD.
            (_, refused) if matches!(refused.status().as_u16(), 403 | 405 | 501) => ask(Method::GET)?,
            answer => answer,
        };
        match response.status() {
            _ if redirected.etag.is_some() => Ok(redirected),
            StatusCode::OK => Ok(Metadata::of(&response)?.or(redirected)),
            _ => Err(refusal(&url, &response)),
        }
    }

    /// Asks for a file from byte `start` on. The answer's status says whether the server obliged.
    pub fn get(&self, path: &str, start: u64) -> Result<Response<Body>, Setback> {
        let (url, response) = self.follow(Method::GET, path, start, |_| Ok(true))?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if start > 0 => Ok(response),
            _ => Err(refusal(&url, &response)),
        }
    }

    /// Follows each redirect that `should_follow` approves, and gives the last URL with its answer.
    fn follow(
        &self,
        method: Method,
        path: &str,
        start: u64,
        mut should_follow: impl FnMut(&Response<Body>) -> Result<bool>,
    ) -> Result<(String, Response<Body>), Setback> {
        if let Some(switch) = settings::offline_switch() {
            let cause = format!("the cache lacks it or a file that goes with it, and {switch} is set");
            return Err(Error::new(ErrorKind::Io(io::ErrorKind::NotFound), cause).into());
        }
        let mut url = format!("{}{path}", self.endpoint);
        for _ in 0..=MAX_REDIRECTS {
            let token = self.token.as_ref().filter(|_| url::origin(&url) == url::origin(&self.endpoint));
            let mut response = self.send(&method, &url, start, token)?;
            // A log-in that has expired must not lock the user out of public models.
            if response.status() == StatusCode::UNAUTHORIZED && token.is_some_and(|token| token.is_stored) {
                response = self.send(&method, &url, start, None)?;
            }
            match text(&response, "location") {
                Some(location) if response.status().is_redirection() && should_follow(&response)? => {
                    url = url::joined(&url, location);
                }
                _ => return Ok((url, response)),
            }
        }
        let cause = format!("{} redirects more than {MAX_REDIRECTS} times", url::server(&self.endpoint));
        Err(Error::new(ErrorKind::Io(io::ErrorKind::Other), cause).into())
    }

    fn send(
        &self,
        method: &Method,
        url: &str,
        start: u64,
        token: Option<&Token>,
    ) -> Result<Response<Body>, Setback> {
        let Some(uri) =
            url.parse::<Uri>().ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")))
        else {
            let cause = format!("cannot reach {}: the address is no HTTP or HTTPS URL", url::server(url));
            return Err(Error::new(ErrorKind::Io(io::ErrorKind::Other), cause).into());
        };
        let proxy = proxy::for_url(&uri)?;
        let route =
            proxy.as_ref().map(|proxy| format!(" through the proxy {}:{}", proxy.host(), proxy.port()));
        let mut request = Request::builder().method(method).uri(uri);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.secret));
        }
        if start > 0 {
            request = request.header(header::RANGE, format!("bytes={start}-"));
        }
        let unsendable = |_| Error::wrong_value("the access token has a line break or a control character");
        let request =
            self.agent.configure_request(request.body(()).map_err(unsendable)?).proxy(proxy).build();
        let response = self.agent.run(request);
        let place = || format!("{}{}", url::server(url), route.unwrap_or_default());
        let response = response.map_err(|error| self.no_answer(&place(), error))?;
        self.has_had_answer.set(true);
        Ok(response)
    }

    fn no_answer(&self, place: &str, cause: ureq::Error) -> Setback {
        use io::ErrorKind::*;

        let cause = cause.into_io();
        let error = Error::new(ErrorKind::Io(cause.kind()), format!("cannot reach {place}: {cause}"));
        match cause.kind() {
            // A bad certificate, or a password that the proxy refuses.
            InvalidData | InvalidInput | PermissionDenied => Setback::Lasting(error),
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => Setback::Passing(error),
            _ if self.has_had_answer.get() => Setback::Passing(error),
            _ => Setback::Unreachable(error),
        }
    }
}

pub fn text<'a>(response: &'a Response<Body>, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

pub fn bad_answer(cause: impl Display) -> Error {
    Error::new(ErrorKind::Io(io::ErrorKind::InvalidData), cause)
}

fn refusal(url: &str, response: &Response<Body>) -> Setback {
    let status = response.status();
    let error = |kind, advice: &str| {
        Error::new(ErrorKind::Io(kind), format!("{} answered {status}{advice}", url::server(url)))
    };
    match (status.as_u16(), requested_wait(response)) {
        (404, _) => error(io::ErrorKind::NotFound, "; there is no such repository, revision or file").into(),
        (401 | 403, _) => {
            let advice = "; check the name, and set HF_TOKEN or log in if the repository is private";
            error(io::ErrorKind::PermissionDenied, advice).into()
        }
        (408 | 429 | 500.., Some(seconds)) => Setback::Busy(
            error(io::ErrorKind::Other, &format!("; try again in {seconds} seconds")),
            Duration::from_secs(seconds),
        ),
        (408 | 429 | 500.., None) => Setback::Passing(error(io::ErrorKind::Other, "")),
        _ => error(io::ErrorKind::Other, "").into(),
    }
}

/// In seconds. The hub says `RateLimit: "resolvers";r=0;t=55` when no requests remain for that long.
fn requested_wait(response: &Response<Body>) -> Option<u64> {
    let fields = text(response, "ratelimit").unwrap_or_default().split([';', ',']);
    let field = |name| fields.clone().find_map(|field| field.trim().strip_prefix(name));
    field("t=").filter(|_| field("r=") == Some("0")).or_else(|| text(response, "retry-after"))?.parse().ok()
}
