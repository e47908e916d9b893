//! Choosing between two operands by a condition, with NumPy's broadcasting.

use crate::access::broadcast::Broadcast;
use crate::access::operand::for_each_block;
use crate::{Bool, Cpu, Slice, SliceMut, vectorized, with_bits};

/// Takes `yes` where `condition` holds and `no` elsewhere. `plan` was made from the shapes of the three.
pub fn select(cpu: &Cpu, plan: &Broadcast, [condition, yes, no]: [Slice; 3], output: SliceMut) {
    assert_eq!([yes.dtype(), no.dtype()], [output.dtype(); 2]);
    for_each_block(cpu, output, |range, output, [first, second, third]| {
        let condition = plan.block(0, condition, range.clone(), first).typed();
        let (yes, no) = (plan.block(1, yes, range.clone(), second), plan.block(2, no, range, third));
        with_bits!(output.dtype(), T => {
            vectorized!(cpu.isa(), _simd => blend::<T>(condition, yes.bits(), no.bits(), output.bits()));
        });
    });
}

/// Both sides are read before the choice, so the compiler blends vectors and never branches.
#[inline(always)]
fn blend<T: Copy>(condition: &[Bool], yes: &[T], no: &[T], output: &mut [T]) {
    for (((output, &condition), &yes), &no) in output.iter_mut().zip(condition).zip(yes).zip(no) {
        *output = std::hint::select_unpredictable(condition.into(), yes, no);
    }
}
