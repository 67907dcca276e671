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

/// This thread's tile registers, shaped for products over 32 columns: four for sums, two for inputs and
/// two for weights. It is neither `Send` nor `Sync`.
pub struct MatrixUnit(PhantomData<*mut ()>);

impl MatrixUnit {
    /// # Safety
    /// [`is_granted`] has said yes, and the thread has no other `MatrixUnit`.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        let mut shapes = TileShapes { palette: 1, ..TileShapes::default() };
        shapes.bytes_per_row[..8].copy_from_slice(&[64, 64, 64, 64, 32, 32, 64, 64]);
        shapes.rows[..8].copy_from_slice(&[16, 16, 16, 16, 16, 16, 8, 8]);
        // SAFETY: the caller's promise. The instruction reads the 64 bytes of `shapes`.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &shapes, options(readonly, nostack, preserves_flags))
        };
        Self(PhantomData)
    }

    /// Multiplies signed bytes. `weights` has a vector for each four columns, with a lane for each row.
    ///
    /// Tile registers are not renamed, so products overlap in time only if `slot` goes round from 0 to 3.
    #[inline(always)]
    pub fn multiply(
        &self,
        slot: usize,
        inputs: &[[i8; 32]; 16],
        weights: &[__m512i; 8],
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
                    inputs = in(reg) inputs.as_ptr(),
                    input_stride = in(reg) size_of_val(&inputs[0]),
                    weights = in(reg) weights.as_ptr(),
                    vector_bytes = in(reg) size_of::<__m512i>(),
                    sums = in(reg) sums.as_mut_ptr(),
                    options(nostack, preserves_flags),
                )
            };
        }
        // SAFETY: `self` proves that the registers have their shapes, which are those of the
        // operands. The compiler keeps nothing of its own in tile registers.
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
