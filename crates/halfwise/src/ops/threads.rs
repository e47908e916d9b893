//! The threads that all operators share.

use std::cell::Cell;

use halfwise_kernels::fork::Lock;
use halfwise_kernels::{Cpu, Lender, halt};

use crate::Result;

static CPU: Lock<Option<Cpu>> = Lock::new(None);

thread_local! {
    /// What [`with_threads`] was given.
    static OVERRIDE: Cell<Option<(usize, Option<Lender>)>> = const { Cell::new(None) };
}

/// Sets how many threads the operators use, for the whole process. Sessions have their own.
///
/// The default is one for each physical core that the process may use. Results do not depend on the count.
pub fn set_num_threads(threads: usize) -> Result<()> {
    let cpu = Cpu::new(Some(threads))?;
    CPU.with(|shared| shared.replace(cpu));
    Ok(())
}

/// Runs `work`, in which this thread's operators use this many `threads`, and those of a `lender` if there is one.
#[doc(hidden)]
pub fn with_threads<R>(threads: usize, lender: Option<Lender>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<(usize, Option<Lender>)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OVERRIDE.set(self.0);
        }
    }
    let _outer = Restore(OVERRIDE.replace(Some((threads, lender))));
    work()
}

/// Runs a kernel, and makes an error of an interruption or a lack of memory.
pub(super) fn on_cpu<R>(kernel: impl FnOnce(&Cpu) -> R) -> Result<R> {
    let mut cpu = cpu()?;
    if let Some((threads, lender)) = OVERRIDE.get() {
        cpu = cpu.with_threads(threads, lender);
    }
    Ok(halt::catch(|| kernel(&cpu))?)
}

fn cpu() -> Result<Cpu> {
    if let Some(cpu) = CPU.with(|shared| shared.clone()) {
        return Ok(cpu);
    }
    let default = Cpu::new(None)?;
    Ok(CPU.with(|shared| shared.get_or_insert(default).clone()))
}
