//! Where downloads are kept, and who shares them.

use std::fs::{self, File};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::{NET, classes, factor, gets_weights, imagenet_labels, names_in, scaling};
use crate::support::Sandbox;
use crate::support::hub::{Files, Hub, resnet, sha256};
use crate::support::server::{self, Server};
use crate::support::timm::Tiny;

fn write_all(sandbox: &Sandbox, folder: &str, files: Files) {
    files.into_iter().for_each(|(file, bytes)| sandbox.write(&format!("{folder}/{file}"), bytes));
}

#[test]
fn files_and_labels_are_downloaded_once() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::default());
    hub.push("a/net", "main", resnet(1000));
    hub.push("microsoft/resnet-50", "main", imagenet_labels());
    let server = hub.serve(&mut sandbox);
    Tiny::resnet18(1000).write(&sandbox, "local");
    let best = sandbox.json("run local cat.jpg")[0]["top"][0].take();
    assert_eq!((&best["label"], server.take_requests().len()), (&json!(best["index"].to_string()), 0));

    let result = sandbox.json("run hf:a/net cat.jpg");
    assert_eq!(result[0]["top"][0]["label"], format!("class {}", best["index"]));
    assert_eq!(server.take_requests().iter().filter(|request| request.is_get()).count(), 3);
    assert_eq!(sandbox.json("run hf:a/net cat.jpg"), result);
    assert_eq!(sandbox.json("run local cat.jpg"), result);
    sandbox.env.push(("HF_HUB_OFFLINE", "1".into()));
    assert_eq!(sandbox.json("run hf:a/net cat.jpg"), result);
    sandbox.fails("run hf:a/other cat.jpg", &["hf:a/other/config.json", "HF_HUB_OFFLINE"]);
    assert!(server.take_requests().is_empty());
}

#[test]
#[cfg(unix)]
fn the_layout_is_that_of_huggingface_hub() {
    let (mut sandbox, hub, files) = (Sandbox::new(), Hub::default(), scaling(2.0));
    let commit = hub.push("a/net", "refs%2Fpr%2F1", files.clone());
    hub.serve(&mut sandbox);
    assert_eq!(factor(&sandbox, "hf:a/net@refs/pr/1/onnx/model.onnx"), 2.0);
    assert_eq!(fs::read_to_string(sandbox.path(NET).join("refs/refs/pr/1")).unwrap(), commit);
    assert_eq!(names_in(&sandbox, &format!("{NET}/blobs")).len(), 2);
    for (file, bytes) in files {
        let link = fs::read_link(sandbox.path(&format!("{NET}/snapshots/{commit}/{file}"))).unwrap();
        assert_eq!(link, format!("../../../blobs/{}", sha256(&bytes)));
    }
}

#[test]
fn what_another_program_cached_is_not_downloaded() {
    let (mut sandbox, hub) = (Sandbox::new(), Hub::with_net());
    write_all(&sandbox, &format!("{NET}/snapshots/abc"), resnet(5));
    sandbox.write(&format!("{NET}/refs/main"), "abc");
    assert_eq!(classes(&sandbox, "hf:a/net"), 5);

    let blobs = resnet(4).into_iter().map(|(_, bytes)| (sha256(&bytes), bytes));
    write_all(&sandbox, &format!("{NET}/blobs"), blobs.collect());
    let server = hub.serve(&mut sandbox);
    assert_eq!(classes(&sandbox, "hf:a/net@main"), 4);
    assert!(!server.take_requests().iter().any(|request| request.is_get()));

    fs::remove_dir_all(sandbox.path(NET).join("blobs")).unwrap();
    assert_eq!(classes(&sandbox, "hf:a/net@main"), 4);
}

#[test]
fn processes_wait_for_the_lock_and_download_once() {
    let mut sandbox = Sandbox::new();
    let server = Hub::with_net().serve(&mut sandbox);
    let lock = format!("cache/hub/.locks/models--a--net/{}.lock", sha256(&resnet(4)[1].1));
    sandbox.write(&lock, "");
    let lock = File::open(sandbox.path(&lock)).unwrap();
    lock.lock().unwrap();
    let mut children =
        [(); 3].map(|()| sandbox.command("info hf:a/net").stdout(Stdio::null()).spawn().unwrap());
    let mut requests = Vec::new();
    while requests.iter().filter(|it: &&server::Request| it.path().ends_with("safetensors")).count() < 3 {
        assert!(children.iter_mut().all(|child| child.try_wait().unwrap().is_none()));
        thread::sleep(Duration::from_millis(10));
        requests.extend(server.take_requests());
    }
    assert!(!requests.iter().any(gets_weights));
    lock.unlock().unwrap();
    assert_eq!(children.map(|mut child| child.wait().unwrap().success()), [true; 3]);
    assert_eq!(server.take_requests().iter().filter(|it| gets_weights(it)).count(), 1);
}

#[test]
fn a_cache_without_locks_still_works() {
    let mut sandbox = Sandbox::new();
    Hub::with_net().serve(&mut sandbox);
    sandbox.write("cache/hub/.locks", "not a folder");
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
}

#[test]
#[cfg(unix)]
fn variables_choose_the_folder() {
    let mut sandbox = Sandbox::new();
    Hub::with_net().serve(&mut sandbox);
    sandbox.env.extend([("HOME", sandbox.path("me").display().to_string()), ("HF_HOME", String::new())]);
    for (name, value, folder) in [
        ("SUFFIX", "x", "me/.cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "~/xdg", "me/xdg/huggingface/hub"),
        ("HF_HOME", "~", "me/hub"),
        ("HUGGINGFACE_HUB_CACHE", "relative", "relative"),
        ("HF_HUB_CACHE", "~/hub-${SUFFIX}", "me/hub-x"),
    ] {
        sandbox.env.push((name, value.into()));
        sandbox.succeeds("info hf:a/net");
        assert!(sandbox.path(folder).join("models--a--net/refs/main").is_file(), "{name}");
    }
}

#[test]
#[cfg(unix)]
fn what_version_0_1_downloaded_opens_offline() {
    for (home, folder) in [("cache", "cache"), ("", "me/.cache/huggingface"), ("~/hf", "~/hf")] {
        let mut sandbox = Sandbox::new();
        write_all(&sandbox, &format!("{folder}/halfwise/a/net"), [resnet(1000), scaling(2.0)].concat());
        write_all(&sandbox, &format!("{folder}/halfwise/microsoft/resnet-50"), imagenet_labels());
        sandbox.env.extend([
            ("HOME", sandbox.path("me").display().to_string()),
            ("HF_HOME", home.into()),
            ("XDG_CACHE_HOME", "xdg".into()),
            ("HF_HUB_CACHE", "elsewhere".into()),
            ("HF_HUB_OFFLINE", u8::from(home.is_empty()).to_string()),
        ]);
        let best = sandbox.json("run hf:a/net cat.jpg")[0]["top"][0].take();
        assert_eq!(best["label"], format!("class {}", best["index"]));
        assert_eq!(factor(&sandbox, "hf:a/net/onnx/model.onnx"), 2.0);
    }
}

#[test]
fn files_of_no_known_commit_are_not_mixed_with_others() {
    let mut sandbox = Sandbox::new();
    Hub::with_net().serve(&mut sandbox);
    write_all(&sandbox, "cache/halfwise/a/net", resnet(5)[..1].to_vec());
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    write_all(&sandbox, "cache/halfwise/a/net", resnet(5));
    assert_eq!(["hf:a/net", "hf:a/net@main"].map(|name| classes(&sandbox, name)), [5, 4]);
}

#[test]
fn a_plain_file_server_can_be_the_mirror() {
    let (mut sandbox, files, mut is_cut) = (Sandbox::new(), resnet(4), true);
    let mirror = Server::start(move |request| match request.path() {
        _ if !request.is_get() => server::refusal("501 Not Implemented"),
        "/a/net/resolve/main/config.json" => server::redirect("/moved"),
        "/moved" => server::file(&files[0].1),
        _ if std::mem::take(&mut is_cut) => server::file(&resnet(5)[1].1)[..5000].to_vec(),
        _ => server::file(&files[1].1),
    });
    sandbox.env.push(("HF_ENDPOINT", mirror.url.clone()));
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    assert!(mirror.take_requests().iter().all(|request| request.start() == 0));
    assert_eq!((classes(&sandbox, "hf:a/net"), mirror.take_requests().len()), (4, 0));
    sandbox.fails("info hf:a/net@main", &["does not say which commit main is"]);
}

#[test]
fn names_from_the_server_stay_inside_the_cache() {
    let (mut sandbox, hub, files) = (Sandbox::new(), Hub::default(), resnet(4));
    hub.serve_with(&mut sandbox, |_, _| server::response("200 OK", "X-Repo-Commit: ../../../../out", b"{}"));
    sandbox.fails("info hf:a/net", &["a commit that is not a hash"]);
    hub.serve_with(&mut sandbox, move |request, _| {
        let file = &files[usize::from(request.path().ends_with("safetensors"))].1;
        server::response("200 OK", "X-Repo-Commit: abc\r\nETag: \"../../../../out\"", file)
    });
    assert_eq!(classes(&sandbox, "hf:a/net"), 4);
    assert_eq!((names_in(&sandbox, &format!("{NET}/blobs")).len(), names_in(&sandbox, "").len()), (2, 2));
}
