//! A stand-in for the hub: commits, branches that move, ETags and ranges.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::Sandbox;
use super::server::{self, Request, Server};
use super::timm::Tiny;

pub type Files = Vec<(String, Vec<u8>)>;

/// Every revision of every repository, by `OWNER/REPO/resolve/REVISION`: its commit and its files.
#[derive(Clone, Default)]
pub struct Hub(Arc<Mutex<HashMap<String, (String, Files)>>>);

impl Hub {
    /// A hub where `a/net` is a ResNet with 4 classes.
    pub fn with_net() -> Self {
        let hub = Self::default();
        hub.push("a/net", "main", resnet(4));
        hub
    }

    /// Moves `branch`, as it stands in a URL, to a new commit.
    pub fn push(&self, repository: &str, branch: &str, files: Files) -> String {
        let mut revisions = self.0.lock().unwrap();
        let commit = sha256(&revisions.len().to_le_bytes())[..40].to_owned();
        for revision in [branch, &commit] {
            revisions.insert(format!("/{repository}/resolve/{revision}/"), (commit.clone(), files.clone()));
        }
        commit
    }

    pub fn answer(&self, request: &Request) -> Vec<u8> {
        let revisions = self.0.lock().unwrap();
        let found = revisions.iter().find_map(|(prefix, (commit, files))| {
            let path = request.path().strip_prefix(prefix)?;
            Some((commit, &files.iter().find(|(file, _)| file == path)?.1))
        });
        let Some((commit, file)) = found else { return server::refusal("404 Not Found") };
        let (start, len) = (request.start(), file.len());
        let Some(rest) = file.get(start..) else { return server::refusal("416 Range Not Satisfiable") };
        let (etag, rest_len) = (sha256(file), rest.len());
        let headers = format!("X-Repo-Commit: {commit}\r\nETag: \"{etag}\"\r\nContent-Length: {rest_len}");
        if start == 0 {
            return server::response("200 OK", &headers, if request.is_get() { file } else { b"" });
        }
        let headers = format!("{headers}\r\nContent-Range: bytes {start}-{}/{len}", len - 1);
        server::response("206 Partial Content", &headers, rest)
    }

    /// Becomes the sandbox's endpoint.
    pub fn serve(&self, sandbox: &mut Sandbox) -> Server {
        self.serve_with(sandbox, |_, answer| answer)
    }

    /// Likewise, with `change` between each right answer and the client.
    pub fn serve_with(
        &self,
        sandbox: &mut Sandbox,
        mut change: impl FnMut(&Request, Vec<u8>) -> Vec<u8> + Send + 'static,
    ) -> Server {
        let hub = self.clone();
        let server = Server::start(move |request| change(request, hub.answer(request)));
        sandbox.env.push(("HF_ENDPOINT", format!("{}/", server.url)));
        server
    }
}

/// The config of one count of classes does not fit the weights of another.
pub fn resnet(classes: usize) -> Files {
    let tiny = Tiny::resnet18(classes);
    vec![
        ("config.json".into(), tiny.config.to_string().into()),
        ("model.safetensors".into(), tiny.safetensors()),
    ]
}

pub fn sha256(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
