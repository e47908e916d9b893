//! Counting the cores that this process may use, within its affinity and its container's limit.

use std::num::NonZero;

/// Each hardware thread counts.
pub fn logical() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Hardware threads of one core count once, since one of them keeps its vector units busy. Only on
/// Linux are they told apart.
pub fn physical() -> usize {
    #[cfg(target_os = "linux")]
    if let Some(cores) = linux::cores() {
        return cores.min(logical());
    }
    logical()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeSet;

    pub fn cores() -> Option<usize> {
        let siblings = |cpu| {
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        };
        cores_among(affinity()?, |cpu| siblings(cpu).ok())
    }

    fn affinity() -> Option<impl Iterator<Item = usize>> {
        // SAFETY: zeros are an empty set, which the call fills in, up to the size that it is given.
        let set = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then_some(set)?
        };
        // SAFETY: each number is within the set's size.
        Some((0..8 * size_of_val(&set)).filter(move |&cpu| unsafe { libc::CPU_ISSET(cpu, &set) }))
    }

    /// The threads of a core all have the same list of `siblings`.
    fn cores_among(
        cpus: impl Iterator<Item = usize>,
        siblings: impl Fn(usize) -> Option<String>,
    ) -> Option<usize> {
        Some(cpus.map(siblings).collect::<Option<BTreeSet<_>>>()?.len()).filter(|&cores| cores > 0)
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_core_counts_once_if_any_of_its_threads_is_allowed() {
            let siblings = |cpu: usize| (cpu < 16).then(|| format!("{},{}", cpu % 8, cpu % 8 + 8));
            assert_eq!(cores_among(0..16, siblings), Some(8));
            assert_eq!(cores_among([0, 1, 8, 13].into_iter(), siblings), Some(3));
            assert_eq!(cores_among(0..17, siblings), None);
        }
    }
}
