//! Cut connections, busy servers and broken files.

use std::thread;
use std::time::{Duration, Instant};

use super::{NET, classes, gets_weights, names_in, scaling};
use crate::support::Sandbox;
use crate::support::hub::{Hub, resnet, sha256};
use crate::support::server::{self, Server};

/// Serves `a/net`, with `change` on each answer that carries the weights. It is told how many went before.
fn serve_weights(
    sandbox: &mut Sandbox,
    change: impl Fn(usize, Vec<u8>) -> Vec<u8> + Send + 'static,
) -> Server {
    let mut earlier = 0..;
    Hub::with_net().serve_with(sandbox, move |request, answer| match gets_weights(request) {
        true => change(earlier.next().unwrap(), answer),
        false => answer,
    })
}

/// The byte at which each request for the weights started.
fn starts(server: &Server) -> Vec<usize> {
    server.take_requests().iter().filter(|it| gets_weights(it)).map(|it| it.start()).collect()
}

fn cut(mut answer: Vec<u8>, body_len: usize) -> Vec<u8> {
    let head_len = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    answer.truncate(head_len + body_len);
    answer
}

fn weights() -> Vec<u8> {
    resnet(4).remove(1).1
}

#[test]
fn a_download_resumes_as_often_as_it_is_cut() {
    let mut sandbox = Sandbox::new();
    let server =
        serve_weights(&mut sandbox, |count, answer| if count < 6 { cut(answer, 1000) } else { answer });
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    assert_eq!(starts(&server), [0, 1000, 2000, 3000, 4000, 5000, 6000]);
}

#[test]
fn the_next_run_resumes() {
    let mut sandbox = Sandbox::new();
    let server = serve_weights(&mut sandbox, |count, answer| match count {
        0 => cut(answer, 1000),
        1 => server::refusal("403 Forbidden"),
        _ => answer,
    });
    sandbox.fails("info hf:a/net", &["hf:a/net/model.safetensors", "403"]);
    assert!(
        names_in(&sandbox, &format!("{NET}/blobs")).contains(&format!("{}.incomplete", sha256(&weights())))
    );
    assert_eq!((classes(&sandbox, "hf:a/net"), starts(&server)), (4, vec![0, 1000, 1000]));
}

#[test]
fn what_an_earlier_run_left_is_checked() {
    let (len, hash) = (weights().len(), sha256(&weights()));
    for (left, expected) in [
        (weights(), vec![]),
        (vec![7; 10], vec![10, 0]),
        (vec![7; len], vec![0]),
        (vec![7; len + 1], vec![len + 1, 0]),
    ] {
        let mut sandbox = Sandbox::new();
        let server = Hub::with_net().serve(&mut sandbox);
        sandbox.write(&format!("{NET}/blobs/{hash}.incomplete"), left);
        assert_eq!((classes(&sandbox, "hf:a/net"), starts(&server)), (4, expected));
    }
}

#[test]
fn a_server_may_omit_the_length_and_get_ranges_wrong() {
    let mut sandbox = Sandbox::new();
    let server = serve_weights(&mut sandbox, |count, _| match count {
        0 | 2 => server::response("200 OK", "Server: no length", &weights()[..1000 + count]),
        1 => server::response("206 Partial Content", "Content-Range: bytes 5-9/10", b"wrong"),
        _ => server::file(&weights()),
    });
    assert_eq!((classes(&sandbox, "hf:a/net"), starts(&server)), (4, vec![0, 1000, 0, 1002]));
}

#[test]
fn a_silent_server_is_asked_again() {
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("HF_HUB_DOWNLOAD_TIMEOUT", "1".into()));
    let server = serve_weights(&mut sandbox, |count, answer| {
        thread::sleep(Duration::from_millis(if count == 0 { 1500 } else { 0 }));
        answer
    });
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    assert!(starts(&server).len() > 1);
}

#[test]
fn failures_that_pass_are_retried() {
    for fault in [Vec::new(), server::refusal("429 Too Many Requests"), server::refusal("502 Bad Gateway")] {
        let (mut sandbox, mut fails) = (Sandbox::new(), [true, false, false, false, true].into_iter());
        let server = Hub::with_net().serve_with(&mut sandbox, move |_, answer| match fails.next() {
            Some(true) => fault.clone(),
            _ => answer,
        });
        assert_eq!((classes(&sandbox, "hf:a/net"), starts(&server)), (4, vec![0, 0]));
    }
}

#[test]
fn the_server_says_how_long_to_wait() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    for (status, header, requests, words) in [
        ("503 Service Unavailable", "Retry-After: 0", 6, "503"),
        ("429 Too Many Requests", "Retry-After: 86400", 1, "try again in 86400 seconds"),
        ("429 Too Many Requests", "RateLimit: \"resolvers\";r=0;t=3600", 1, "try again in 3600 seconds"),
        ("404 Not Found", "Retry-After: 0", 1, "404"),
    ] {
        let server = hub.serve_with(&mut sandbox, move |_, _| server::response(status, header, b""));
        sandbox.fails("info hf:a/net", &["hf:a/net/config.json", words]);
        assert_eq!(server.take_requests().len(), requests);
    }
    serve_weights(&mut sandbox, |count, answer| match count {
        0 => server::response("429 Too Many Requests", "Retry-After: 1", b""),
        _ => answer,
    });
    let start = Instant::now();
    sandbox.succeeds("info hf:a/net");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_broken_file_is_not_kept() {
    let mut sandbox = Sandbox::new();
    let mut refuses = |answer: Vec<u8>, cause| {
        serve_weights(&mut sandbox, move |_, _| answer.clone());
        sandbox.fails("info hf:a/net", &["hf:a/net/model.safetensors", cause]);
        assert_eq!(names_in(&sandbox, &format!("{NET}/blobs")), [sha256(&resnet(4)[0].1)]);
    };
    let mut flipped = weights();
    *flipped.last_mut().unwrap() ^= 1;
    refuses(server::file(&flipped), "SHA-256");
    refuses(server::file(b"<html>Please log in</html>"), "26 bytes in place of");
    refuses(server::response("200 OK", "Server: no length", &weights().repeat(2)), "more than");
    refuses(server::redirect("model.safetensors"), "redirects more than");
    refuses(server::redirect("http://no url"), "no HTTP or HTTPS URL");
    Hub::with_net().serve(&mut sandbox);
    sandbox.succeeds("info hf:a/net");
}

#[test]
fn a_mirror_without_lengths_cannot_pass_off_a_page_or_a_cut_file() {
    let page = format!("<html>{}</html>", "Please log in. ".repeat(1000)).into_bytes();
    for (model, files, wrong, cause) in [
        ("hf:a/net", resnet(4), weights()[..5000].to_vec(), "cut off"),
        ("hf:a/net", resnet(4), page.clone(), "not a safetensors file"),
        ("hf:a/net/onnx/model.onnx", scaling(2.0), vec![0; 100], "but the model needs"),
        ("hf:a/net/onnx/model.onnx", scaling(2.0), page, "an HTML page"),
    ] {
        let mut sandbox = Sandbox::new();
        let is_first = |(file, _): &(String, _)| file.ends_with(".json") || file.ends_with(".onnx");
        let (first, bytes) = files.into_iter().find(is_first).unwrap();
        let kept = sandbox.path("cache/halfwise/a/net").join(&first);
        Hub::default().serve_with(&mut sandbox, move |request, _| {
            let body = if request.path().ends_with(&first) { &bytes } else { &wrong };
            server::response("200 OK", "Server: no length", body)
        });
        sandbox.fails(&format!("info {model}"), &["the server sent a broken file", cause]);
        assert_eq!(kept.parent().unwrap().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn no_network_gets_one_line() {
    let sandbox = Sandbox::new();
    sandbox.fails("run hf:a/net cat.jpg", &["hf:a/net/config.json", "cannot reach http://127.0.0.1"]);
    assert!(!sandbox.path("cache").exists());
}
