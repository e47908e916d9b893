//! Tokens and proxies.

use std::collections::BTreeSet;

use super::{NET, classes, names_in};
use crate::support::hub::{Hub, resnet, sha256};
use crate::support::proxy::Proxy;
use crate::support::server::{self, Server};
use crate::support::{Sandbox, assert_failure};

/// The different authorizations that the server has seen, with "" for none.
fn tokens(server: &Server) -> Vec<String> {
    let token = |request: server::Request| request.header("authorization").unwrap_or_default().to_owned();
    server.take_requests().into_iter().map(token).collect::<BTreeSet<_>>().into_iter().collect()
}

#[track_caller]
fn fails_discreetly(sandbox: &Sandbox, words: &[&str]) {
    let output = sandbox.command("info hf:a/net").output().unwrap();
    assert_failure(&output, words);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
}

#[test]
fn the_token_goes_only_to_the_hub() {
    let (mut sandbox, weights) = (Sandbox::new(), resnet(4).remove(1).1);
    let hash = sha256(&weights);
    let headers = format!("X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {}", weights.len());
    let storage = Server::start(move |request| match request.path() {
        "/first" => server::redirect("/second"),
        _ => server::file(&weights),
    });
    let headers = format!("{headers}\r\nContent-Length: 0\r\nLocation: {}/first", storage.url);
    let server = Hub::with_net().serve_with(&mut sandbox, move |request, answer| {
        match request.path().split('/').collect::<Vec<_>>()[..] {
            [.., commit, "model.safetensors"] => {
                server::response("302 Found", &format!("X-Repo-Commit: {commit}\r\n{headers}"), b"")
            }
            _ => answer,
        }
    });
    sandbox.env.push(("HF_TOKEN", "secret".into()));
    sandbox.succeeds("info hf:a/net");
    assert_eq!([tokens(&server), tokens(&storage)], [["Bearer secret"], [""]]);
    assert!(names_in(&sandbox, &format!("{NET}/blobs")).contains(&hash));
}

#[test]
#[cfg(unix)]
fn variables_and_files_choose_the_token() {
    let mut sandbox = Sandbox::new();
    let server = Hub::with_net().serve(&mut sandbox);
    sandbox.write("cache/token", "stored\n");
    sandbox.write("me/token", "moved");
    for (name, value, sent) in [
        ("HOME", sandbox.path("me").to_str().unwrap(), "Bearer stored"),
        ("HF_TOKEN_PATH", "~/token", "Bearer moved"),
        ("HUGGING_FACE_HUB_TOKEN", "older", "Bearer older"),
        ("HF_TOKEN", " newer\n", "Bearer newer"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""),
    ] {
        sandbox.env.push((name, value.into()));
        sandbox.succeeds("info hf:a/net@main");
        assert_eq!(tokens(&server), [sent]);
    }
}

#[test]
fn a_bad_token_is_never_shown_and_a_stale_one_does_no_harm() {
    let mut sandbox = Sandbox::new();
    Hub::with_net().serve_with(&mut sandbox, |request, answer| match request.header("authorization") {
        Some(_) => server::refusal("401 Unauthorized"),
        None => answer,
    });
    sandbox.env.push(("HF_TOKEN", "secret".into()));
    fails_discreetly(&sandbox, &["401", "HF_TOKEN"]);
    sandbox.env.push(("HF_TOKEN", "secret\nsecret".into()));
    fails_discreetly(&sandbox, &["token has a line break"]);
    sandbox.env.push(("HF_TOKEN", String::new()));
    sandbox.write("cache/token", "expired");
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
}

#[test]
fn downloads_go_through_proxies() {
    for (name, scheme, start) in [
        ("http_proxy", "", Proxy::http as fn(&Server) -> Proxy),
        ("ALL_PROXY", "socks5://", Proxy::socks5),
        ("HTTP_PROXY", "socks5h://", Proxy::socks5),
    ] {
        let mut sandbox = Sandbox::new();
        let server = Hub::with_net().serve(&mut sandbox);
        let proxy = start(&server);
        let endpoint = server.url.replace("127.0.0.1", "localhost");
        sandbox.env.extend([("HF_ENDPOINT", endpoint.clone()), (name, format!("{scheme}{}", proxy.address))]);
        assert_eq!(classes(&sandbox, "hf:a/net"), 4);
        let targets: Vec<_> = proxy.targets.try_iter().collect();
        assert_eq!(targets, vec![&endpoint["http://".len()..]; server.take_requests().len()]);

        sandbox.env.extend([("HF_ENDPOINT", server.url.clone()), ("NO_PROXY", "other, 127.0.0.0/8".into())]);
        sandbox.succeeds("info hf:a/net@main");
        assert_eq!((proxy.targets.try_iter().count(), server.take_requests().len()), (0, 1));
    }
}

#[test]
fn a_bad_proxy_is_named_without_its_password() {
    let mut sandbox = Sandbox::new();
    Hub::with_net().serve(&mut sandbox);
    sandbox.env.push(("ALL_PROXY", "gopher://me:secret@127.0.0.1".into()));
    fails_discreetly(&sandbox, &["ALL_PROXY is not the address"]);
    sandbox.env.push(("ALL_PROXY", server::closed_port().replace("http://", "socks5://me:secret@")));
    fails_discreetly(&sandbox, &["cannot reach", "through the proxy 127.0.0.1"]);
}
