//! Files of a Hugging Face repository, downloaded once and kept.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use halfwise_graph::{Bytes, map_open};
use halfwise_kernels::halt;
use ureq::http::{Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::files::write_atomically;
use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A mirror may fetch a whole file before it sends the first byte.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(300);

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's path in its repository.
    pub file: &'a str,
    /// Bytes so far. The first report for each file has 0.
    pub received: u64,
    /// The file's size, if the server gave it.
    pub total: Option<u64>,
}

pub(crate) struct Repository {
    /// `owner/repo`
    name: String,
    folder: PathBuf,
}

impl Repository {
    pub fn new(name: &str) -> Result<Self> {
        let home = std::env::var_os("HF_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home.or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")));
        let home =
            home.ok_or_else(|| Error::wrong_value("there is no home folder for downloads: set HF_HOME"))?;
        Ok(Self { name: name.to_owned(), folder: home.join("halfwise").join(name) })
    }

    /// Where `file` is, or will be once fetched.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// Downloads `file` unless it is cached. It is kept only if it passes `check`, which catches
    /// the log-in page of a proxy, and a cut-off answer from a server that sends no length.
    pub fn fetch(
        &self,
        file: &str,
        progress: &mut dyn FnMut(Download),
        check: &dyn Fn(Bytes) -> Result<(), String>,
    ) -> Result<PathBuf> {
        let name = format!("hf:{}/{file}", self.name);
        if !is_plain_path(&name["hf:".len()..]) {
            return Err(Error::wrong_value(format!("{name} is not a path inside a repository")));
        }
        let path = self.path(file);
        if !path.is_file() {
            let failed = |error: Error| error.context(format!("cannot download {name}"));
            let body = self.request(file).map_err(failed)?;
            let folder = path.parent().expect("the path ends in a file name");
            fs::create_dir_all(folder).map_err(|error| failed(Error::io(folder, &error)))?;
            write_atomically(&path, |partial| {
                let total = body.content_length();
                receive(body, partial, &mut |received| progress(Download { file, received, total }))?;
                check(map_open(partial).map_err(io::Error::other)?).map_err(|cause| {
                    io::Error::new(
                        io::ErrorKind::InvalidData,
                        format!("the server sent a broken file: {cause}"),
                    )
                })
            })
            .map_err(|error| failed(Error::new(ErrorKind::Io(error.kind()), error)))?;
        }
        Ok(path)
    }

    fn request(&self, file: &str) -> Result<Body> {
        if setting("HF_HUB_OFFLINE")
            .is_some_and(|on| ["1", "on", "yes", "true"].contains(&&*on.to_lowercase()))
        {
            let cause = "it is not in the cache, and HF_HUB_OFFLINE is set";
            return Err(Error::new(ErrorKind::Io(io::ErrorKind::NotFound), cause));
        }
        let endpoint = setting("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let path = percent_encoded(&format!("{}/resolve/main/{file}", self.name));
        let mut url = format!("{}/{path}", endpoint.trim_end_matches('/'));
        let agent = agent();
        // The client's own redirects would pass the token to another port of the same host.
        for _ in 0..=MAX_REDIRECTS {
            let token = setting("HF_TOKEN").filter(|_| origin(&url) == origin(&endpoint));
            let response = get(&agent, &url, token)?;
            match response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok()) {
                Some(location) if response.status().is_redirection() => url = joined(&url, location),
                _ if response.status() == StatusCode::OK => return Ok(response.into_body()),
                _ => return Err(refusal(&url, response.status())),
            }
        }
        let cause = format!("{} redirects more than {MAX_REDIRECTS} times", origin(&endpoint));
        Err(Error::new(ErrorKind::Io(io::ErrorKind::Other), cause))
    }
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Whether `path` stays below the folder that it is joined to, on every system.
fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but keeps the first build short")]
fn agent() -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("halfwise/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT));
    config.build().into()
}

fn get(agent: &Agent, url: &str, token: Option<String>) -> Result<Response<Body>> {
    let mut request = agent.get(url);
    if let Some(token) = token {
        request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
    }
    request.call().map_err(|error| {
        let error = error.into_io();
        Error::new(ErrorKind::Io(error.kind()), format!("cannot reach {}: {error}", origin(url)))
    })
}

fn refusal(url: &str, status: StatusCode) -> Error {
    let (kind, advice) = match status {
        StatusCode::NOT_FOUND => (io::ErrorKind::NotFound, "; there is no such repository or file"),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (
            io::ErrorKind::PermissionDenied,
            "; check the name, and set HF_TOKEN if the repository is private",
        ),
        _ => (io::ErrorKind::Other, ""),
    };
    Error::new(ErrorKind::Io(kind), format!("{} answered {status}{advice}", origin(url)))
}

fn receive(body: Body, file: &mut impl Write, progress: &mut dyn FnMut(u64)) -> io::Result<()> {
    let (mut reader, mut buffer, mut received) = (body.into_reader(), vec![0; 1 << 18], 0);
    loop {
        halt::checkpoint();
        progress(received);
        let len = match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => {
                let cause = format!("the connection broke after {received} bytes: {error}");
                return Err(io::Error::new(error.kind(), cause));
            }
        };
        file.write_all(&buffer[..len])?;
        received += len as u64;
    }
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |scheme| scheme + "://".len());
    &url[..url[host..].find(['/', '?', '#']).map_or(url.len(), |len| host + len)]
}

/// Where a redirect from `url` leads.
fn joined(url: &str, location: &str) -> String {
    let base = if location.starts_with("http://") || location.starts_with("https://") {
        ""
    } else if location.starts_with("//") {
        url.split_inclusive(':').next().unwrap_or_default()
    } else if location.starts_with('/') {
        origin(url)
    } else {
        let path = url.split('?').next().unwrap_or_default();
        let folder = path.rsplit_once('/').map_or(path, |(folder, _)| folder);
        return format!("{}/{location}", folder.max(origin(url)));
    };
    format!("{base}{location}")
}

fn percent_encoded(path: &str) -> String {
    let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
    path.bytes()
        .map(|byte| if is_safe(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_against_the_url_that_sent_them() {
        let url = "https://hub.test:8/a/b?next=/c";
        assert_eq!(joined(url, "http://other.test/x"), "http://other.test/x");
        assert_eq!(joined(url, "//other.test/x"), "https://other.test/x");
        assert_eq!(joined(url, "/x?y"), "https://hub.test:8/x?y");
        assert_eq!(joined(url, "x"), "https://hub.test:8/a/x");
        assert_eq!(joined("https://hub.test", "x"), "https://hub.test/x");
    }

    #[test]
    fn paths_stay_inside_the_cache() {
        assert!(is_plain_path("owner/repo/onnx/model v2.onnx"));
        for path in ["/a", "a/../b", "a//b", "a/", "a\\b", "C:/a"] {
            assert!(!is_plain_path(path), "{path}");
        }
    }
}
