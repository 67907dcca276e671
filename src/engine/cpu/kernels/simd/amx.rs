//! AMX, the matrix unit of recent Xeons. Stable Rust has no intrinsics for it.

use std::arch::asm;
use std::arch::x86_64::__m512i;
use std::marker::PhantomData;

/// A vector of 16 sums for each of 16 tokens.
pub type Sums = [__m512i; 16];

/// Whether this process may use the unit. Linux grants that on request, once for all threads.
#[cfg(target_os = "linux")]
pub fn is_granted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    const AMX_TILE_AND_INT8: u32 = 0b11 << 24;
    std::arch::x86_64::__cpuid_count(7, 0).edx & AMX_TILE_AND_INT8 == AMX_TILE_AND_INT8
        // SAFETY: the request takes no pointer. It lets the kernel save more registers for a thread.
        && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
}

#[cfg(not(target_os = "linux"))]
pub fn is_granted() -> bool {
    false
}

/// The operand of `ldtilecfg`.
#[derive(Default)]
#[repr(C, align(64))]
struct TileShapes {
    palette: u8,
    reserved: [u8; 15],
    bytes_per_row: [u16; 16],
    rows: [u8; 16],
}

/// This thread's tile registers, shaped for one kind of product: four for sums, two for inputs and
/// two for weights. It is neither `Send` nor `Sync`.
pub struct MatrixUnit(PhantomData<*mut ()>);

impl MatrixUnit {
    /// For products over `columns` columns: a multiple of 4, up to 64.
    ///
    /// # Safety
    /// [`is_granted`] has said yes, and the thread has no other `MatrixUnit`.
    #[inline(always)]
    pub unsafe fn new(columns: usize) -> Self {
        let mut shapes = TileShapes { palette: 1, ..TileShapes::default() };
        let inputs = columns as u16;
        let steps = (columns / 4) as u8;
        shapes.bytes_per_row[..8].copy_from_slice(&[64, 64, 64, 64, inputs, inputs, 64, 64]);
        shapes.rows[..8].copy_from_slice(&[16, 16, 16, 16, 16, 16, steps, steps]);
        // SAFETY: the caller's promise. The instruction reads the 64 bytes of `shapes`.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &shapes, options(readonly, nostack, preserves_flags))
        };
        Self(PhantomData)
    }

    /// Multiplies signed bytes. Tile registers are not renamed, so products overlap in time only
    /// if `slot` goes round from 0 to 3.
    ///
    /// # Safety
    /// `inputs` has the unit's columns for each of 16 tokens, `input_stride` bytes apart.
    /// `weights` has a vector for each four columns, in which each row has a lane.
    #[inline(always)]
    pub unsafe fn multiply(
        &self,
        slot: usize,
        inputs: *const i8,
        input_stride: usize,
        weights: *const __m512i,
        sums: &mut Sums,
    ) {
        macro_rules! in_registers {
            ($sums:literal, $inputs:literal, $weights:literal) => {
                asm!(
                    concat!("tilezero ", $sums),
                    concat!("tileloadd ", $inputs, ", [{inputs} + {input_stride} * 1]"),
                    concat!("tileloadd ", $weights, ", [{weights} + {vector_bytes} * 1]"),
                    concat!("tdpbssd ", $sums, ", ", $inputs, ", ", $weights),
                    concat!("tilestored [{sums} + {vector_bytes} * 1], ", $sums),
                    inputs = in(reg) inputs,
                    input_stride = in(reg) input_stride,
                    weights = in(reg) weights,
                    vector_bytes = in(reg) size_of::<__m512i>(),
                    sums = in(reg) sums.as_mut_ptr(),
                    options(nostack, preserves_flags),
                )
            };
        }
        // SAFETY: `self` proves that the registers have their shapes, and the caller vouches for
        // the operands. The compiler keeps nothing of its own in tile registers.
        unsafe {
            match slot {
                0 => in_registers!("tmm0", "tmm4", "tmm6"),
                1 => in_registers!("tmm1", "tmm5", "tmm7"),
                2 => in_registers!("tmm2", "tmm4", "tmm6"),
                _ => in_registers!("tmm3", "tmm5", "tmm7"),
            }
        }
    }
}

impl Drop for MatrixUnit {
    /// Spares the system from saving 8 KiB of registers whenever it switches threads.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` proves that the thread may use the unit.
        unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) }
    }
}
