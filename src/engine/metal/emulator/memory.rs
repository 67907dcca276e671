//! Checks each access that a kernel makes: its bounds, its rights, and that no other thread races it.
//!
//! For every two bytes that a kernel may write, a history records who last wrote and read them, and
//! when. An access is safe if a barrier lies between it and each earlier access that conflicts with
//! it. So a race is found whatever order the threads happen to run in.

use std::ops::Range;

pub const LANES: usize = 32;
pub const MOST_THREADS: usize = 1024;
/// The size of a cell, the unit that has a history. The smallest value that our kernels write is a
/// half.
pub const CELL_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Device,
    Threadgroup,
}

impl Space {
    /// The space's bit in `mem_flags`.
    fn flag(self) -> u32 {
        match self {
            Self::Device => 1,
            Self::Threadgroup => 2,
        }
    }
}

/// Who made an access: a thread by its index, several lanes of a simdgroup, or several simdgroups.
#[derive(Clone, Copy, PartialEq)]
pub struct Actor(u16);

impl Actor {
    const SEVERAL_SIMDGROUPS: Self = Self(u16::MAX);
    const SEVERAL_LANES: u16 = 1 << 14;

    pub fn thread(index: usize) -> Self {
        Self(index as u16)
    }

    /// All lanes of this thread's simdgroup.
    pub fn whole_simdgroup(self) -> Self {
        Self(self.0 | Self::SEVERAL_LANES)
    }

    fn is_one_thread(self) -> bool {
        self.0 < Self::SEVERAL_LANES
    }

    fn simdgroup(self) -> usize {
        usize::from(self.0 & !Self::SEVERAL_LANES) / LANES
    }
}

/// A time in the high bits, and an actor in the low 16. Zero means no access.
#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Stamp(u64);

impl Stamp {
    fn new(time: u64, actor: Actor) -> Self {
        Self(time << 16 | u64::from(actor.0))
    }

    fn time(self) -> u64 {
        self.0 >> 16
    }

    fn actor(self) -> Actor {
        Actor(self.0 as u16)
    }
}

/// The latest accesses to one cell of memory.
#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct History {
    write: Stamp,
    read: Stamp,
}

/// Memory that the running dispatch may use.
pub struct Region {
    pub addresses: Range<usize>,
    pub space: Space,
    /// A history for each cell. Empty for an input, which nothing may write.
    pub histories: *mut [History],
}

/// When things last happened. Time moves on at each barrier and with each threadgroup.
#[derive(Default)]
pub struct Clock {
    now: u64,
    dispatch_start: u64,
    threadgroup_start: u64,
    /// For each space: the latest barrier that orders it within the threadgroup, and within each simdgroup.
    threadgroup_barrier: [u64; 2],
    simdgroup_barrier: [[u64; MOST_THREADS / LANES]; 2],
}

impl Clock {
    fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    pub fn start_dispatch(&mut self) {
        self.dispatch_start = self.tick();
    }

    pub fn start_threadgroup(&mut self) {
        self.threadgroup_start = self.tick();
    }

    /// Records a barrier. `simdgroup` is `None` for a barrier of the whole threadgroup.
    pub fn pass_barrier(&mut self, simdgroup: Option<usize>, memory_flags: u32) {
        let now = self.tick();
        for space in [Space::Device, Space::Threadgroup] {
            match simdgroup {
                _ if memory_flags & space.flag() == 0 => {}
                Some(simdgroup) => self.simdgroup_barrier[space as usize][simdgroup] = now,
                None => self.threadgroup_barrier[space as usize] = now,
            }
        }
    }

    /// Whether the `earlier` access is sure to be over when `actor` makes an access now.
    fn is_before(&self, earlier: Stamp, actor: Actor, space: Space) -> bool {
        let time = earlier.time();
        let other = earlier.actor();
        if time < self.threadgroup_start {
            return time < self.dispatch_start || space == Space::Threadgroup;
        }
        time < self.threadgroup_barrier[space as usize]
            || (other == actor && actor.is_one_thread())
            || (other.simdgroup() == actor.simdgroup()
                && time < self.simdgroup_barrier[space as usize][actor.simdgroup()])
    }

    /// The cell's history after one more access, or an error if that access is a fault.
    fn record(
        &self,
        history: History,
        actor: Actor,
        space: Space,
        is_write: bool,
    ) -> Result<History, &'static str> {
        if !self.is_before(history.write, actor, space) {
            return Err("a race: it uses what another thread wrote, with no barrier between them");
        }
        let is_read_over = self.is_before(history.read, actor, space);
        if is_write {
            return match is_read_over {
                true => Ok(History { write: Stamp::new(self.now, actor), ..history }),
                false => {
                    Err("a race: it writes what another thread read, with no barrier between them")
                }
            };
        }
        if space == Space::Threadgroup && history.write.time() < self.threadgroup_start {
            return Err("a read of threadgroup memory that nothing has written");
        }
        let readers = match history.read {
            _ if is_read_over => actor,
            // No barrier can order another threadgroup's read, so that read stays in the history.
            read if read.time() < self.threadgroup_start => return Ok(history),
            read if read.actor().simdgroup() == actor.simdgroup() => actor.whole_simdgroup(),
            _ => Actor::SEVERAL_SIMDGROUPS,
        };
        Ok(History { read: Stamp::new(self.now, readers), ..history })
    }
}

/// # Safety
/// The histories of `regions` are alive, and nothing else is using them.
pub unsafe fn check_access(
    regions: &[Region],
    clock: &Clock,
    addresses: Range<usize>,
    actor: Actor,
    is_write: bool,
) -> Result<(), &'static str> {
    let holds = |region: &&Region| {
        region.addresses.start <= addresses.start && addresses.end <= region.addresses.end
    };
    let region = regions.iter().find(holds).ok_or("an access out of bounds")?;
    if region.histories.is_empty() {
        return if is_write { Err("a write to a buffer declared as an input") } else { Ok(()) };
    }
    // SAFETY: the caller's promise.
    let histories = unsafe { &mut *region.histories };
    let [start, end] = [addresses.start, addresses.end].map(|at| at - region.addresses.start);
    let cells = &mut histories[start / CELL_BYTES..end.div_ceil(CELL_BYTES)];
    // Neighbouring cells mostly have the same history, so they are checked together.
    for alike in cells.chunk_by_mut(|a, b| a == b) {
        let history = clock.record(alike[0], actor, region.space, is_write)?;
        alike.fill(history);
    }
    Ok(())
}
