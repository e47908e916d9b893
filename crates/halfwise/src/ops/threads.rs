//! The threads that all operators share.

use halfwise_kernels::fork::Lock;
use halfwise_kernels::{Cpu, halt};

use crate::Result;

static CPU: Lock<Option<Cpu>> = Lock::new(None);

/// Sets how many threads the operators use, for the whole process. Sessions have their own.
///
/// The default is one for each physical core that the process may use. Results do not depend on the count.
pub fn set_num_threads(threads: usize) -> Result<()> {
    let cpu = Cpu::new(Some(threads))?;
    CPU.with(|shared| shared.replace(cpu));
    Ok(())
}

/// Runs a kernel, and makes an error of an interruption or a lack of memory.
pub(super) fn on_cpu<R>(kernel: impl FnOnce(&Cpu) -> R) -> Result<R> {
    let cpu = cpu()?;
    Ok(halt::catch(|| kernel(&cpu))?)
}

fn cpu() -> Result<Cpu> {
    if let Some(cpu) = CPU.with(|shared| shared.clone()) {
        return Ok(cpu);
    }
    let default = Cpu::new(None)?;
    Ok(CPU.with(|shared| shared.get_or_insert(default).clone()))
}
