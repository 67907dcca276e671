//! Runs a dispatch on the calling thread, with a coroutine for each thread of a threadgroup.

use super::memory::{
    Actor, Clock, LANES, Region, {self},
};
use anyhow::{Result, anyhow, bail, ensure};
use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::RefCell;
use std::ops::Range;

const STACK_BYTES: usize = 128 << 10;

/// `Invocation` of shim.h: what one thread of a kernel is given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Invocation {
    pub buffers: *const *mut u8,
    pub threadgroup_memory: *mut u8,
    pub group: [u32; 2],
    pub threads: u32,
    pub index: u32,
}

pub type Entry = unsafe extern "C" fn(*const Invocation);

/// `Hooks` of shim.h: how a kernel calls back.
#[repr(C)]
pub struct Hooks {
    access: extern "C" fn(usize, usize, bool, bool),
    barrier: extern "C" fn(bool, u32),
    exchange: extern "C" fn(u32, u32) -> *const u32,
    matrix_operation: extern "C" fn(u64) -> bool,
    misaligned: extern "C" fn(),
    thread_index: extern "C" fn() -> u32,
}

pub static HOOKS: Hooks =
    Hooks { access, barrier, exchange, matrix_operation, misaligned, thread_index };

/// Why a thread has stopped.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Exchange { operation: u32 },
    Barrier { of_threadgroup: bool, memory_flags: u32 },
    Fault(&'static str),
    Finished,
}

/// What the hooks need to know of the dispatch and of the thread that is running.
struct Machine {
    regions: Vec<Region>,
    clock: Clock,
    thread: usize,
    stack: Range<usize>,
    yielder: *const Yielder<(), Stop>,
    /// The value that each lane has offered to an exchange.
    offered: [u32; LANES],
    /// All lanes' values once every lane has offered one, followed by the index of the running
    /// lane.
    exchanged: [u32; LANES + 1],
    /// A hash of each lane's matrix operations.
    matrix_marks: [u64; LANES],
}

thread_local! {
    static MACHINE: RefCell<Machine> = RefCell::new(Machine {
        regions: Vec::new(),
        clock: Clock::default(),
        thread: 0,
        stack: 0..0,
        yielder: std::ptr::null(),
        offered: [0; LANES],
        exchanged: [0; LANES + 1],
        matrix_marks: [0; LANES],
    });
}

fn stop(reason: Stop) {
    let yielder = MACHINE.with_borrow(|machine| machine.yielder);
    // SAFETY: hooks run only inside a coroutine, which has left its own yielder there.
    unsafe { &*yielder }.suspend(reason);
    MACHINE.with_borrow_mut(|machine| machine.yielder = yielder);
}

extern "C" fn access(address: usize, bytes: usize, is_write: bool, by_simdgroup: bool) {
    let outcome = MACHINE.with_borrow(|machine| {
        if machine.stack.contains(&address) {
            return Ok(());
        }
        let thread = Actor::thread(machine.thread);
        let actor = if by_simdgroup { thread.whole_simdgroup() } else { thread };
        let addresses = address..address.saturating_add(bytes);
        // SAFETY: the contract of `Threads::run`, during which alone a hook is called.
        unsafe {
            memory::check_access(&machine.regions, &machine.clock, addresses, actor, is_write)
        }
    });
    if let Err(fault) = outcome {
        stop(Stop::Fault(fault));
    }
}

extern "C" fn barrier(of_threadgroup: bool, memory_flags: u32) {
    stop(Stop::Barrier { of_threadgroup, memory_flags });
}

extern "C" fn exchange(operation: u32, value: u32) -> *const u32 {
    MACHINE.with_borrow_mut(|machine| machine.offered[machine.thread % LANES] = value);
    stop(Stop::Exchange { operation });
    MACHINE.with_borrow_mut(|machine| {
        machine.exchanged[LANES] = (machine.thread % LANES) as u32;
        machine.exchanged.as_ptr()
    })
}

extern "C" fn matrix_operation(mark: u64) -> bool {
    MACHINE.with_borrow_mut(|machine| {
        let lane = machine.thread % LANES;
        machine.matrix_marks[lane] = machine.matrix_marks[lane].wrapping_mul(31).wrapping_add(mark);
        lane == 0
    })
}

extern "C" fn misaligned() {
    stop(Stop::Fault("an access that is not aligned for its type"));
}

extern "C" fn thread_index() -> u32 {
    MACHINE.with_borrow(|machine| machine.thread as u32)
}

struct Thread {
    coroutine: Coroutine<(), Stop, (), DefaultStack>,
    stack: Range<usize>,
}

/// Keeps the threads' stacks from one threadgroup to the next.
#[derive(Default)]
pub struct Threads {
    stacks: Vec<DefaultStack>,
}

impl Threads {
    /// Runs `entry` for each thread of each of `groups`. `first` describes the first thread.
    ///
    /// # Safety
    /// `entry` was compiled with the shim's checks and has [`HOOKS`]. `regions` lie in memory that
    /// nothing else uses meanwhile, as do their histories, which only this system thread has used.
    pub unsafe fn run(
        &mut self,
        entry: Entry,
        first: Invocation,
        groups: [usize; 2],
        regions: Vec<Region>,
    ) -> Result<()> {
        MACHINE.with_borrow_mut(|machine| {
            machine.regions = regions;
            machine.clock.start_dispatch();
        });
        for (y, x) in (0..groups[1] as u32).flat_map(|y| (0..groups[0] as u32).map(move |x| (y, x)))
        {
            MACHINE.with_borrow_mut(|machine| machine.clock.start_threadgroup());
            let mut threads = Vec::with_capacity(first.threads as usize);
            for index in 0..first.threads {
                let invocation = Invocation { group: [x, y], index, ..first };
                // SAFETY: the caller's promise. The checks stop the kernel before any bad access.
                threads.push(self.start(move || unsafe { entry(&invocation) })?);
            }
            let outcome = run_threadgroup(&mut threads);
            for Thread { mut coroutine, .. } in threads {
                // SAFETY: a stopped kernel's stack holds nothing that has to be dropped.
                unsafe { coroutine.force_reset() };
                self.stacks.push(coroutine.into_stack());
            }
            outcome.map_err(|fault| anyhow!("in threadgroup ({x}, {y}), {fault}"))?;
        }
        Ok(())
    }

    fn start(&mut self, body: impl FnOnce() + 'static) -> Result<Thread> {
        let stack = self.stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)?;
        Ok(Thread {
            stack: stack.limit().get()..stack.base().get(),
            coroutine: Coroutine::with_stack(stack, |yielder, ()| {
                MACHINE.with_borrow_mut(|machine| machine.yielder = yielder);
                body()
            }),
        })
    }
}

fn run_threadgroup(threads: &mut [Thread]) -> Result<()> {
    loop {
        let mut common = None;
        for (simdgroup, lanes) in threads.chunks_mut(LANES).enumerate() {
            let stop = run_simdgroup(simdgroup, lanes)?;
            ensure!(*common.get_or_insert(stop) == stop, "not every simdgroup reaches a barrier");
        }
        let Some(Stop::Barrier { memory_flags, .. }) = common else { return Ok(()) };
        MACHINE.with_borrow_mut(|machine| machine.clock.pass_barrier(None, memory_flags));
    }
}

/// Runs a simdgroup to its end, or to a barrier of the whole threadgroup.
fn run_simdgroup(simdgroup: usize, lanes: &mut [Thread]) -> Result<Stop> {
    loop {
        MACHINE.with_borrow_mut(|machine| machine.matrix_marks.fill(0));
        let mut common = None;
        for (index, thread) in (simdgroup * LANES..).zip(&mut *lanes) {
            MACHINE.with_borrow_mut(|machine| {
                (machine.thread, machine.stack) = (index, thread.stack.clone())
            });
            let stop = match thread.coroutine.resume(()) {
                CoroutineResult::Yield(Stop::Fault(fault)) => bail!("thread {index} makes {fault}"),
                CoroutineResult::Yield(stop) => stop,
                CoroutineResult::Return(()) => Stop::Finished,
            };
            ensure!(
                *common.get_or_insert(stop) == stop,
                "not every lane of simdgroup {simdgroup} reaches a barrier or a simd function"
            );
        }
        let marks = MACHINE.with_borrow(|machine| machine.matrix_marks);
        ensure!(
            marks[..lanes.len()].iter().all(|mark| *mark == marks[0]),
            "the lanes of simdgroup {simdgroup} differ in a matrix operation"
        );
        match common.unwrap_or(Stop::Finished) {
            Stop::Exchange { .. } => MACHINE.with_borrow_mut(|machine| {
                machine.exchanged[..LANES].copy_from_slice(&machine.offered)
            }),
            Stop::Barrier { of_threadgroup: false, memory_flags } => {
                MACHINE.with_borrow_mut(|machine| {
                    machine.clock.pass_barrier(Some(simdgroup), memory_flags)
                })
            }
            stop => return Ok(stop),
        }
    }
}
