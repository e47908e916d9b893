use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};
use std::thread::{self, ThreadId};

use super::*;
use crate::runtime::halt;

fn counts(workers: &Workers, threads: usize, count: usize) -> Vec<usize> {
    let calls: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
    workers.for_each(threads, count, &|index| _ = calls[index].fetch_add(1, Relaxed));
    calls.into_iter().map(AtomicUsize::into_inner).collect()
}

/// The threads that took part in a loop, each of whose tasks calls `task`.
fn threads_of(workers: &Workers, threads: usize, count: usize, task: impl Fn() + Sync) -> HashSet<ThreadId> {
    let seen = Mutex::new(HashSet::new());
    workers.for_each(threads, count, &|_| {
        task();
        seen.lock().unwrap().insert(thread::current().id());
    });
    seen.into_inner().unwrap()
}

/// A loop that ends only if all its threads come.
fn meet(workers: &Workers, threads: usize) -> HashSet<ThreadId> {
    let meeting = Barrier::new(threads);
    threads_of(workers, threads, threads, || _ = meeting.wait())
}

fn wait_until_all_sleep(workers: &Workers) {
    while workers.roster.awake() > 0 {
        thread::sleep(roster::PATIENCE);
    }
}

#[test]
fn overlapping_and_nested_loops_run_each_task_once() {
    let workers = &Workers::new(24);
    thread::scope(|scope| {
        for threads in [2, 3, 16, 64] {
            let check = move |count| assert_eq!(counts(workers, threads, count), vec![1; count]);
            scope.spawn(move || (1..200).for_each(check));
        }
    });
    workers.for_each(3, 4, &|_| assert_eq!(counts(workers, 3, 5), [1; 5]));
    wait_until_all_sleep(workers);
}

#[test]
fn every_sleeper_wakes_to_help() {
    let workers = Workers::new(64);
    for threads in [2, 64, 5, 33] {
        assert_eq!(meet(&workers, threads).len(), threads);
        wait_until_all_sleep(&workers);
    }
}

#[test]
fn a_worker_that_is_about_to_leave_misses_no_loop() {
    let workers = Workers::new(4);
    for round in 0..200 {
        thread::sleep(roster::PATIENCE * (round % 20) / 14);
        meet(&workers, 2 + round as usize % 3);
    }
}

#[test]
fn a_loop_keeps_to_its_limit_though_more_workers_are_awake() {
    let workers = Workers::new(16);
    for limit in 2..6 {
        meet(&workers, 16);
        assert!(threads_of(&workers, limit, 64, thread::yield_now).len() <= limit);
    }
}

#[test]
fn callers_that_take_turns_have_the_same_workers() {
    let workers = Workers::new(4);
    let elsewhere = thread::scope(|scope| scope.spawn(|| meet(&workers, 4)).join().unwrap());
    assert_eq!(meet(&workers, 4).intersection(&elsewhere).count(), 3);
}

#[test]
fn callers_that_fit_the_cores_together_each_get_all_they_ask_for() {
    let (workers, meeting) = (&Workers::new(8), &Barrier::new(8));
    thread::scope(|scope| {
        for threads in [3, 5] {
            scope.spawn(move || workers.for_each(threads, threads, &|_| _ = meeting.wait()));
        }
    });
}

#[test]
fn callers_that_do_not_fit_share_the_cores_in_proportion() {
    let shares = [(16, 16), (16, 32), (2, 18), (16, 18), (16, 400), (32, 32), (32, 64)];
    assert_eq!(shares.map(|(threads, demand)| fair_share(threads, demand, 16)), [16, 8, 1, 14, 1, 32, 16]);
}

#[test]
fn an_interruption_reaches_a_long_task_on_another_thread() {
    let (workers, meeting, caller) = (Workers::new(2), Barrier::new(2), thread::current().id());
    let endless_elsewhere = |_| {
        meeting.wait();
        while thread::current().id() != caller {
            halt::checkpoint();
            thread::yield_now();
        }
    };
    let work = || halt::catch(|| workers.for_each(2, 2, &endless_elsewhere));
    assert_eq!(halt::permit(Box::new(|| true), work), Err(halt::Halt::Interrupted));
    assert_eq!(counts(&workers, 2, 8), [1; 8]);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    let workers = Workers::new(2);
    let panicking = || workers.for_each(2, 8, &|index| assert_ne!(index, 6));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!(meet(&workers, 2).len(), 2);
}

#[test]
fn workers_end_with_their_pool() {
    let workers = Workers::new(8);
    meet(&workers, 8);
    let roster = Arc::downgrade(&workers.roster);
    drop(workers);
    while roster.strong_count() > 0 {
        thread::sleep(roster::PATIENCE);
    }
}
