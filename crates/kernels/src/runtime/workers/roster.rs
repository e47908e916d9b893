//! Which worker sits in which team, and which ones sleep.
//!
//! This changes only when a run begins or ends, or when runs begin to overlap, so one lock guards it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::team::{Team, spin_until};
use crate::runtime::fork::Lock;
use crate::runtime::halt;

/// How long a worker stays awake for its team's next loop.
pub(super) const PATIENCE: Duration = Duration::from_micros(300);

#[derive(Debug, Default)]
pub(super) struct Roster {
    lists: Lock<Lists>,
    /// How many teams are hiring while no worker sleeps.
    short_teams: AtomicUsize,
}

#[derive(Debug, Default)]
struct Lists {
    started: usize,
    seated: usize,
    sleepers: Vec<Thread>,
    hiring: Vec<Arc<Staffed>>,
    has_ended: bool,
}

/// A team, and which of its seats have workers. That is written only under the roster's lock.
#[derive(Debug)]
pub(super) struct Staffed {
    pub team: Team,
    is_occupied: Box<[AtomicBool]>,
    first_vacant: AtomicUsize,
    /// The seats that it has asked to have filled, or zero if it is not hiring.
    wanted: AtomicUsize,
}

/// What a worker without a seat does next.
enum Next {
    Sit(Arc<Staffed>, usize),
    Sleep,
    End,
}

impl Staffed {
    pub fn new(seats: usize) -> Self {
        let is_occupied = (0..seats).map(|seat| AtomicBool::new(seat == 0)).collect();
        Self { team: Team::new(seats), is_occupied, first_vacant: 1.into(), wanted: 0.into() }
    }

    /// Whether any of the first `seats` is neither occupied nor asked for.
    pub fn lacks(&self, seats: usize) -> bool {
        self.first_vacant.load(SeqCst) < seats && self.wanted.load(SeqCst) < seats
    }

    fn set_occupied(&self, seat: usize, is_occupied: bool) {
        self.is_occupied[seat].store(is_occupied, Relaxed);
        let occupied = self.is_occupied.iter().take_while(|it| it.load(Relaxed)).count();
        self.first_vacant.store(occupied, SeqCst);
    }
}

impl Lists {
    fn stop_hiring(&mut self, staffed: &Arc<Staffed>) {
        staffed.wanted.store(0, SeqCst);
        self.hiring.retain(|other| !Arc::ptr_eq(other, staffed));
    }

    fn vacancies(&self) -> usize {
        self.hiring.iter().map(|it| it.wanted.load(Relaxed) - it.first_vacant.load(Relaxed)).sum()
    }

    /// The sleepers to wake next. Each that finds a seat wakes two more, so that n are up after log n turns.
    fn reinforcements(&mut self) -> [Option<Thread>; 2] {
        let vacancies = self.vacancies();
        [1, 2].map(|needed| if vacancies >= needed { self.sleepers.pop() } else { None })
    }
}

impl Roster {
    /// Asks for workers in a team's first `seats`, and starts threads for them while there are fewer
    /// than `most` and the system allows more.
    pub fn hire(self: &Arc<Self>, staffed: &Arc<Staffed>, seats: usize, most: usize) {
        let woken = self.edit(|lists| {
            if staffed.lacks(seats) && staffed.wanted.swap(seats, SeqCst) == 0 {
                lists.hiring.push(staffed.clone());
            }
            while lists.started < most.min(lists.seated + lists.vacancies()) && self.start(lists.started + 1)
            {
                lists.started += 1;
            }
            lists.reinforcements()
        });
        woken.iter().flatten().for_each(Thread::unpark);
    }

    /// Has each worker end once it is idle.
    pub fn end(&self) {
        let sleepers = self.edit(|lists| {
            lists.has_ended = true;
            std::mem::take(&mut lists.sleepers)
        });
        sleepers.iter().for_each(Thread::unpark);
    }

    #[cfg(test)]
    pub fn awake(&self) -> usize {
        self.edit(|lists| lists.started - lists.sleepers.len())
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Lists) -> R) -> R {
        self.lists.with(|lists| {
            let result = change(lists);
            self.short_teams.store(if lists.sleepers.is_empty() { lists.hiring.len() } else { 0 }, Relaxed);
            result
        })
    }

    fn start(self: &Arc<Self>, number: usize) -> bool {
        let roster = self.clone();
        thread::Builder::new().name(format!("halfwise-{number}")).spawn(move || roster.serve()).is_ok()
    }

    fn serve(&self) {
        super::become_worker();
        loop {
            match self.next() {
                Next::Sit(staffed, seat) => {
                    let watched = staffed.clone();
                    let should_stop = Box::new(move || watched.team.is_stopping());
                    // A halt ends one loop, which catches it. This only allows halts.
                    _ = halt::permit(should_stop, || halt::catch(|| self.sit(&staffed, seat)));
                }
                Next::Sleep => thread::park(),
                Next::End => return,
            }
        }
    }

    fn next(&self) -> Next {
        let this = thread::current();
        let (next, woken) = self.edit(|lists| {
            // Parking may end for no reason.
            lists.sleepers.retain(|sleeper| sleeper.id() != this.id());
            match lists.hiring.first().cloned() {
                _ if lists.has_ended => (Next::End, [None, None]),
                Some(staffed) => {
                    let seat = staffed.first_vacant.load(Relaxed);
                    staffed.set_occupied(seat, true);
                    lists.seated += 1;
                    if staffed.first_vacant.load(Relaxed) >= staffed.wanted.load(Relaxed) {
                        lists.stop_hiring(&staffed);
                    }
                    (Next::Sit(staffed, seat), lists.reinforcements())
                }
                None => {
                    lists.sleepers.push(this);
                    (Next::Sleep, [None, None])
                }
            }
        });
        woken.iter().flatten().for_each(Thread::unpark);
        next
    }

    /// Helps with a team's loops until they stop coming or the seat is no longer allowed.
    fn sit(&self, staffed: &Arc<Staffed>, seat: usize) {
        loop {
            let seen = staffed.team.loops();
            let is_allowed = seat < staffed.team.allowed();
            if is_allowed {
                // SAFETY: the roster gives a seat to one worker at a time, and never the first.
                unsafe { staffed.team.help(seat) };
            }
            if !(is_allowed && self.await_loop(staffed, seen)) && self.leave(staffed, seat, seen) {
                return;
            }
        }
    }

    /// Whether another loop came. A worker does not wait long for it while another team is short.
    fn await_loop(&self, staffed: &Staffed, seen: usize) -> bool {
        let mut deadline = None;
        while !spin_until(|| staffed.team.loops() != seen) {
            let (now, is_hiring) = (Instant::now(), staffed.wanted.load(Relaxed) > 0);
            if now > *deadline.get_or_insert(now + PATIENCE)
                || self.short_teams.load(Relaxed) > is_hiring.into()
            {
                return false;
            }
        }
        true
    }

    /// Gives up a seat, unless a loop has opened meanwhile. Its caller opens it and then looks for
    /// vacancies, and this does the reverse, so one of the two notices the other.
    fn leave(&self, staffed: &Arc<Staffed>, seat: usize, seen: usize) -> bool {
        self.edit(|lists| {
            let wanted = staffed.wanted.swap(0, SeqCst);
            staffed.set_occupied(seat, false);
            let (has_loop, is_dismissed) = (staffed.team.loops() != seen, staffed.team.allowed() <= seat);
            let stays = has_loop && !is_dismissed;
            match stays {
                true => staffed.set_occupied(seat, true),
                false => lists.seated -= 1,
            }
            // A team that is idle wants nobody, and one that has shrunk wants no more than it is allowed.
            let wanted = if has_loop || is_dismissed { wanted.min(staffed.team.allowed()) } else { 0 };
            match staffed.first_vacant.load(Relaxed) < wanted {
                true => staffed.wanted.store(wanted, SeqCst),
                false => lists.stop_hiring(staffed),
            }
            !stays
        })
    }
}
