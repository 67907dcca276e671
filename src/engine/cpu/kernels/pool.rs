//! Threads that share out the jobs of one step at a time, and stay useful on a busy device.
//!
//! A step ends when its jobs are done, whoever did them. A thread that is asleep, slow or has lost
//! its core holds up only the job that it has taken. A thread with nothing to do fetches the weights
//! that it will need next, spins briefly, then yields, and then parks.

use super::read_ahead::{ReadAhead, StepReads};
use anyhow::{Context, Result};
use std::any::Any;
use std::cell::Cell;
use std::iter;
use std::ops::Range;
use std::panic::{
    AssertUnwindSafe, {self},
};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{
    JoinHandle, {self},
};
use std::time::{Duration, Instant};

/// Longer than most waits between the steps of a token, when each thread has a core.
const SPIN_TIME: Duration = Duration::from_micros(20);
/// Including the spinning.
const YIELD_TIME: Duration = Duration::from_micros(200);
/// A helper that shares the caller's core parks after every step. Waking it for each would waste
/// more of that core than the step takes.
const LEAST_TIME_BETWEEN_WAKES: Duration = Duration::from_millis(2);

/// A step's work. It lies on the caller's stack.
struct Step<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    later_reads: Option<StepReads>,
}

/// Keeps a value on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// The jobs that one thread takes first: the end of their range, above the next to be taken.
#[derive(Default)]
struct Queue(AtomicU64);

impl Queue {
    fn job_in(state: u64) -> Option<usize> {
        (u64::from(state as u32) < state >> 32).then_some(state as u32 as usize)
    }

    fn has_job(&self) -> bool {
        Self::job_in(self.0.load(Relaxed)).is_some()
    }

    /// Takes the last job, so that the owner's reads stay in order and what it has fetched stays of use.
    fn steal(&self) -> Option<usize> {
        let without_last = |state| Self::job_in(state).map(|_| state - (1 << 32));
        let state = self.0.fetch_update(Acquire, Relaxed, without_last).ok()?;
        Some((state >> 32) as usize - 1)
    }

    fn take(&self) -> Option<usize> {
        // Looking first spares an empty queue's cache line from a write.
        self.has_job().then(|| Self::job_in(self.0.fetch_add(1, Acquire)))?
    }
}

#[derive(Default)]
struct Shared {
    /// One for each thread, the caller's first.
    queues: Vec<Padded<Queue>>,
    step: Padded<AtomicPtr<Step<'static>>>,
    unfinished_jobs: Padded<AtomicUsize>,
    has_parked_helper: Padded<AtomicBool>,
    is_closing: AtomicBool,
    /// Whether the caller has stopped watching `unfinished_jobs`, and waits for `step_done`.
    is_caller_asleep: AtomicBool,
    step_done: Condvar,
    /// A job's panic. The caller also sleeps under this lock.
    panic: Padded<Mutex<Option<Box<dyn Any + Send>>>>,
}

/// The threads of one engine. It is not `Sync`, so a job cannot start a step of its own.
pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    next_wake: Cell<Instant>,
    later_reads: Cell<Option<StepReads>>,
}

impl Pool {
    /// `threads` counts the one that will call [`Self::run`].
    pub fn new(threads: usize) -> Result<Self> {
        let queues = (0..threads.max(1)).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { queues, ..Shared::default() });
        let mut pool = Self {
            shared,
            helpers: Vec::new(),
            next_wake: Cell::new(Instant::now()),
            later_reads: Cell::new(None),
        };
        for number in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let helper = thread::Builder::new()
                .name(format!("engine-{number}"))
                .spawn(move || shared.help(number))
                .with_context(|| format!("cannot start {threads} threads; lower --threads"))?;
            pool.helpers.push(helper);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Says what a later step will read. Threads that are done with the next step start to fetch that.
    pub fn announce(&self, later_reads: StepReads) {
        self.later_reads.set(Some(later_reads));
    }

    /// Runs each job once. A panic in one is passed on when the others are done.
    pub fn run(&self, jobs: usize, job: &(dyn Fn(usize) + Sync)) {
        let later_reads = self.later_reads.take();
        if jobs < 2 || self.helpers.is_empty() {
            return (0..jobs).for_each(job);
        }
        assert!(jobs <= i32::MAX as usize, "a queue counts its jobs in 32 bits");
        let shared = &*self.shared;
        let step = Step { job, later_reads };
        shared.step.0.store(std::ptr::from_ref(&step).cast_mut().cast(), Relaxed);
        shared.unfinished_jobs.0.store(jobs, Relaxed);
        for (number, queue) in shared.queues.iter().enumerate().rev() {
            let own = shared.own_jobs(number, jobs);
            queue.0.0.store((own.end as u64) << 32 | own.start as u64, Release);
        }

        let mut ahead = ReadAhead::default();
        shared.work(0, &mut ahead, || self.wake_helpers());
        let is_done = || shared.unfinished_jobs.0.load(SeqCst) == 0;
        ahead.until(is_done);
        let has_ended = spin_then_yield(is_done);
        let mut panic = shared.lock_panic();
        if !has_ended {
            shared.is_caller_asleep.store(true, SeqCst);
            let woken = shared.step_done.wait_while(panic, |_| !is_done());
            panic = woken.unwrap_or_else(PoisonError::into_inner);
            shared.is_caller_asleep.store(false, Relaxed);
        }
        if let Some(payload) = panic.take() {
            drop(panic);
            panic::resume_unwind(payload);
        }
    }

    /// A helper that parks just after this looks is woken by the next call, and no job needs it.
    fn wake_helpers(&self) {
        let has_parked = &self.shared.has_parked_helper.0;
        if has_parked.load(Relaxed) && Instant::now() >= self.next_wake.get() {
            has_parked.store(false, SeqCst);
            self.helpers.iter().for_each(|helper| helper.thread().unpark());
            self.next_wake.set(Instant::now() + LEAST_TIME_BETWEEN_WAKES);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, SeqCst);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            // A helper catches the panics of its jobs, and has none of its own.
            helper.join().ok();
        }
    }
}

impl Shared {
    fn help(&self, number: usize) {
        ask_for_performance_cores();
        let has_job = || self.queues[number].0.has_job();
        let mut ahead = ReadAhead::default();
        while !self.is_closing.load(SeqCst) {
            ahead.until(has_job);
            if !spin_then_yield(has_job) {
                self.has_parked_helper.0.store(true, SeqCst);
                thread::park();
            }
            self.work(number, &mut ahead, || {});
        }
    }

    /// Which of a step's jobs a thread takes first.
    fn own_jobs(&self, number: usize, jobs: usize) -> Range<usize> {
        let first_job = |number: usize| (jobs * number).div_ceil(self.queues.len());
        first_job(number)..first_job(number + 1)
    }

    fn lock_panic(&self) -> MutexGuard<'_, Option<Box<dyn Any + Send>>> {
        self.panic.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the thread's own jobs in order, which keeps its reads sequential, and then the others'.
    fn work(&self, number: usize, ahead: &mut ReadAhead, before_each_job: impl Fn()) {
        let own = iter::from_fn(|| self.queues[number].0.take());
        let others = self.queues[number + 1..].iter().chain(&self.queues[..number]);
        let stolen = others.flat_map(|queue| iter::from_fn(|| queue.0.steal()));
        let mut done = 0;
        for index in own.chain(stolen) {
            // SAFETY: a step is stored before its jobs are queued, and `run` does not return
            // until this job is counted as finished, below.
            let step = unsafe { &*self.step.0.load(Relaxed) };
            if let (0, Some(reads)) = (done, step.later_reads) {
                *ahead = ReadAhead::of(reads, self.own_jobs(number, reads.jobs));
            }
            before_each_job();
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (step.job)(index))) {
                *self.lock_panic() = Some(payload);
            }
            done += 1;
        }
        let ends_step = done > 0 && self.unfinished_jobs.0.fetch_sub(done, SeqCst) == done;
        if ends_step && self.is_caller_asleep.load(SeqCst) {
            // The caller holds the lock from its last look at the count until it waits.
            drop(self.lock_panic());
            self.step_done.notify_one();
        }
    }
}

/// Whether `is_ready` came true before it was time to park.
fn spin_then_yield(is_ready: impl Fn() -> bool) -> bool {
    const SPINS_BETWEEN_CLOCK_READINGS: usize = 32;
    let mut start = None;
    loop {
        for _ in 0..SPINS_BETWEEN_CLOCK_READINGS {
            if is_ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > YIELD_TIME {
            return is_ready();
        }
        if waited > SPIN_TIME {
            thread::yield_now();
        }
    }
}

/// Apple's systems place a thread by its quality of service, and have no affinity. Windows moves it to
/// efficiency cores once its window loses the focus, unless it opts out.
pub fn ask_for_performance_cores() {
    #[cfg(windows)]
    {
        use windows_sys::Win32::System::Threading as threading;
        let state = threading::THREAD_POWER_THROTTLING_STATE {
            Version: threading::THREAD_POWER_THROTTLING_CURRENT_VERSION,
            ControlMask: threading::THREAD_POWER_THROTTLING_EXECUTION_SPEED,
            StateMask: 0,
        };
        // SAFETY: the call reads `state`, whose size it is given, and changes only the calling thread.
        unsafe {
            threading::SetThreadInformation(
                threading::GetCurrentThread(),
                threading::ThreadPowerThrottling,
                (&raw const state).cast(),
                size_of_val(&state) as u32,
            );
        }
    }
    #[cfg(target_vendor = "apple")]
    // SAFETY: the call takes no pointer, and changes only the calling thread.
    unsafe {
        libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_USER_INTERACTIVE, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn each_job_runs_once_over_many_steps_with_helpers_that_park_and_wake() {
        for threads in [1, 2, 7] {
            let pool = Pool::new(threads).unwrap();
            for step in 0..3000 {
                let visits: Vec<_> = (0..step % 23).map(|_| AtomicUsize::new(0)).collect();
                pool.run(visits.len(), &|index| _ = visits[index].fetch_add(1, Relaxed));
                assert!(visits.iter().all(|count| count.load(Relaxed) == 1), "step {step}");
                if step % 500 == 0 {
                    thread::sleep(2 * LEAST_TIME_BETWEEN_WAKES);
                }
            }
        }
    }

    #[test]
    fn a_step_ends_without_a_helper_that_never_comes() {
        let mut pool = Pool::new(3).unwrap();
        pool.shared.is_closing.store(true, SeqCst);
        while !pool.helpers.iter().all(JoinHandle::is_finished) {
            pool.helpers.iter().for_each(|helper| helper.thread().unpark());
        }
        let sum = AtomicUsize::new(0);
        pool.run(10, &|index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 45);
        pool.helpers.clear();
    }

    #[test]
    fn a_stuck_thread_holds_up_only_its_own_job() {
        let (pool, others_done) = (Pool::new(2).unwrap(), AtomicUsize::new(0));
        // The helper has parked, and so has to be woken.
        while !pool.shared.has_parked_helper.0.load(SeqCst) {
            thread::yield_now();
        }
        pool.run(12, &|index| match index {
            0 => {
                while others_done.load(SeqCst) < 11 {
                    thread::yield_now();
                }
            }
            _ => _ = others_done.fetch_add(1, SeqCst),
        });
        assert_eq!(others_done.into_inner(), 11);
    }

    #[test]
    fn a_caller_that_has_gone_to_sleep_is_woken_by_the_last_job() {
        let (pool, both) = (Pool::new(2).unwrap(), Barrier::new(2));
        while !pool.shared.has_parked_helper.0.load(SeqCst) {
            thread::yield_now();
        }
        let (caller, shared) = (thread::current().id(), &*pool.shared);
        pool.run(2, &|_| {
            both.wait();
            while thread::current().id() != caller && !shared.is_caller_asleep.load(SeqCst) {
                thread::yield_now();
            }
        });
        assert!(!shared.is_caller_asleep.load(SeqCst));
    }

    #[test]
    fn an_owner_takes_jobs_from_the_front_and_a_thief_from_the_back() {
        let queue = Queue(AtomicU64::new(7 << 32 | 4));
        let taken = [queue.steal(), queue.take(), queue.steal(), queue.take(), queue.steal()];
        assert_eq!(taken, [Some(6), Some(4), Some(5), None, None]);
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_pool_goes_on() {
        let (pool, both) = (Pool::new(2).unwrap(), Barrier::new(2));
        while !pool.shared.has_parked_helper.0.load(SeqCst) {
            thread::yield_now();
        }
        let caller = thread::current().id();
        let job = |_| {
            both.wait();
            assert!(thread::current().id() == caller, "planted");
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(|| pool.run(2, &job))).unwrap_err();
        assert_eq!(payload.downcast_ref::<&str>(), Some(&"planted"));
        pool.run(5, &|_| {});
    }
}
