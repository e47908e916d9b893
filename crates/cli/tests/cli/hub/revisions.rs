//! Which commit a name stands for.

use super::{classes, factor, gets_weights, scaling};
use crate::support::hub::{Hub, resnet};
use crate::support::{Sandbox, server};

#[test]
fn a_branch_that_moves_during_a_download_gives_one_commit() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    let pusher = hub.clone();
    let mut count = 4;
    hub.serve_with(&mut sandbox, move |_, answer| {
        count += 1;
        pusher.push("a/net", "main", resnet(count));
        answer
    });
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);

    hub.push("a/b", "main", scaling(2.0));
    let pusher = hub.clone();
    hub.serve_with(&mut sandbox, move |_, answer| {
        pusher.push("a/b", "main", scaling(3.0));
        answer
    });
    assert_eq!(factor(&sandbox, "hf:a/b/onnx/model.onnx"), 2.0);
}

#[test]
fn a_conversion_replaces_no_downloaded_file() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    let commit = hub.push("a/b", "main", scaling(2.0));
    hub.serve(&mut sandbox);
    sandbox.succeeds("info hf:a/b/onnx/model.onnx");
    for file in ["model.onnx", "model.onnx.data"] {
        let target = format!("cache/hub/models--a--b/snapshots/{commit}/onnx/{file}");
        sandbox.fails(
            &format!("convert hf:a/b/onnx/model.onnx -o {target}"),
            &["it is part of the source model"],
        );
    }
}

#[test]
fn a_revision_is_a_branch_a_tag_or_a_commit() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    let commit = hub.push("a/net", "v1.0", resnet(5));
    hub.push("a/net", "refs%2Fpr%2F7", [resnet(6), scaling(6.0)].concat());
    hub.push("a/net", "fix%2Fbias", resnet(7));
    let server = hub.serve(&mut sandbox);
    let opens_each = |sandbox: &Sandbox| {
        let revisions = ["main", &commit, "v1.0", "refs/pr/7", "fix%2Fbias"];
        assert_eq!(revisions.map(|it| classes(sandbox, &format!("hf:a/net@{it}"))), [4, 5, 5, 6, 7]);
        assert_eq!(factor(sandbox, "hf:a/net@refs/pr/7/onnx/model.onnx"), 6.0);
    };
    opens_each(&sandbox);
    sandbox.fails("info hf:a/net@v2", &["hf:a/net@v2/config.json", "404", "revision"]);
    server.take_requests();

    assert_eq!(classes(&sandbox, &format!("hf:a/net@{commit}")), 5);
    sandbox.env.push(("HF_HUB_OFFLINE", "1".into()));
    opens_each(&sandbox);
    assert!(server.take_requests().is_empty());
}

#[test]
fn only_a_named_branch_is_followed() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    let server = hub.serve(&mut sandbox);
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    server.take_requests();
    assert_eq!((classes(&sandbox, "hf:a/net@main"), server.take_requests().len()), (4, 1));

    hub.push("a/net", "main", resnet(5));
    assert_eq!(["hf:a/net", "hf:a/net@main", "hf:a/net"].map(|name| classes(&sandbox, name)), [4, 5, 5]);
}

#[test]
fn a_cached_branch_opens_when_the_hub_fails() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    hub.serve(&mut sandbox);
    sandbox.succeeds("info hf:a/net");
    hub.push("a/net", "main", resnet(5));
    hub.serve_with(&mut sandbox, |request, answer| match gets_weights(request) {
        true => server::refusal("403 Forbidden"),
        false => answer,
    });
    sandbox.fails("info hf:a/net@main", &["model.safetensors", "403"]);

    for answer in
        [server::refusal("503 Service Unavailable"), server::file(b"<html>Log in</html>"), Vec::new()]
    {
        let server = hub.serve_with(&mut sandbox, move |_, _| answer.clone());
        assert_eq!((classes(&sandbox, "hf:a/net@main"), server.take_requests().len()), (4, 1));
    }
}

#[test]
fn a_model_stays_cached_when_another_moves_the_branch() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    hub.serve(&mut sandbox);
    sandbox.succeeds("info hf:a/net");
    hub.push("a/net", "main", [resnet(5), scaling(2.0)].concat());
    sandbox.succeeds("info hf:a/net/onnx/model.onnx");
    sandbox.env.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
}

#[test]
fn a_file_from_another_commit_is_refused() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    hub.serve_with(&mut sandbox, |request, answer| match request.path().ends_with("config.json") {
        true => answer,
        false => server::response("200 OK", "X-Repo-Commit: abc", b""),
    });
    sandbox.fails("info hf:a/net", &["model.safetensors", "another commit"]);
}

#[test]
fn wrong_names_get_one_line() {
    let sandbox = Sandbox::new();
    sandbox.fails("info hf:resnet50", &["hf:OWNER/REPO"]);
    sandbox.fails("info hf:a@b/c", &["hf:OWNER/REPO"]);
    sandbox.fails("info hf:a/b@fix/bias", &["%2F"]);
    sandbox.fails("info hf:a/b/../../../c.onnx", &["not a path inside a repository"]);
    for revision in ["", "..", "..%2F..%2Fc"] {
        sandbox.fails(&format!("info hf:a/b@{revision}"), &["names no branch, tag or commit"]);
    }
    assert!(!sandbox.path("cache").exists());
}
