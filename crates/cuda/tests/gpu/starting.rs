//! What compiling costs: nothing in a second process, and nothing to the runs of other shapes.

use std::path::Path;
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use halfwise_engine::Value;
use halfwise_graph::Tensor;

use crate::DType;
use crate::rig::{OWN_CACHE, Rig, before_compiling, count, has_test_device};

const LAYER: &str =
    "x = input f16 1,8,5,7; w = weight f16 24,8,3,3 0.1; b = weight f16 24; c = Conv x w b; y = Relu c";

/// Runs `LAYER` in a new process. Says whether that compiled kernels, built engines and compiled engines.
fn start(cache: &Path, variables: &[(&str, &str)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "starting::a_second_process_compiles_nothing", "--nocapture"]);
    child.env(OWN_CACHE, "1").env("HALFWISE_CUDA_CACHE", cache).envs(variables.iter().copied());
    let output = child.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split('|').nth(1).unwrap().to_owned()
}

#[test]
fn a_second_process_compiles_nothing() {
    if !has_test_device() {
        return;
    }
    if env::var_os(OWN_CACHE).is_some() {
        Rig::new(0).unwrap().check(LAYER, 1e-3);
        let work = [c"compiled kernels", c"built engines", c"compiled engines"];
        let done = work.into_iter().filter(|it| count(it) > Some(0)).map(|it| it.to_str().unwrap());
        return println!("|{}|", Vec::from_iter(done).join(", "));
    }
    let (folder, cold) = (tempfile::tempdir().unwrap(), "compiled kernels, built engines");
    let cache = &folder.path().join("new/cache");
    assert_eq!([start(cache, &[]), start(cache, &[])], [cold, ""]);

    let files = Vec::from_iter(cache.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    for file in &files {
        let whole = fs::read(file).unwrap();
        fs::write(file, &whole[..whole.len() - 1]).unwrap();
    }
    assert_eq!([start(cache, &[]), start(cache, &[])], [cold, ""]);

    // Not even root can write beneath a file.
    assert_eq!(start(&files[0].join("cache"), &[]), cold);

    // This leaves cuDNN without its precompiled engines.
    let bare = || start(&folder.path().join("other"), &[("CUDNN_LIB_CONFIG", "GRAPH_JIT_ONLY")]);
    assert_eq!([bare(), bare()], [&format!("{cold}, compiled engines"), ""]);
}

#[test]
fn compiling_for_one_shape_holds_up_no_run_of_another() {
    /// How often compiling has begun, and how many runs have ended meanwhile.
    static COUNTS: Mutex<[usize; 2]> = Mutex::new([0; 2]);
    static CHANGED: Condvar = Condvar::new();
    const DONE: usize = usize::MAX;

    extern "C" fn wait_for_a_run() {
        let mut counts = COUNTS.lock().unwrap();
        counts[0] += 1;
        CHANGED.notify_all();
        let waited =
            CHANGED.wait_timeout_while(counts, Duration::from_secs(300), |[begun, runs]| runs < begun);
        assert!(!waited.unwrap().1.timed_out(), "the run is held up");
    }

    if !has_test_device() {
        return;
    }
    let rig = Rig::new(0).unwrap();
    let loaded = rig.load(LAYER);
    let expected = loaded.run().unwrap();
    let other = Value::from(Tensor::zeros(DType::F16, &[3, 8, 11, 4]).unwrap());
    let runs = thread::scope(|scope| {
        scope.spawn(|| {
            before_compiling(wait_for_a_run);
            let outcome = loaded.program.run(&[other.view()]);
            COUNTS.lock().unwrap()[0] = DONE;
            CHANGED.notify_all();
            outcome.unwrap();
        });
        loop {
            let [begun, runs] =
                *CHANGED.wait_while(COUNTS.lock().unwrap(), |[begun, runs]| runs == begun).unwrap();
            if begun == DONE {
                break runs;
            }
            // A profile queues each step anew, where a run replays its graph.
            assert_eq!([&loaded.run().unwrap(), &loaded.profile().unwrap().0], [&expected; 2]);
            COUNTS.lock().unwrap()[1] += 1;
            CHANGED.notify_all();
        }
    });
    assert!(runs > 0);
}
