//! The timed loop. Between its first and last reading of the clock, only the engine works.

use super::constraint::Constraint;
use crate::backend::SteppedEngine;
use crate::protocol::{Generated, RunRequest};
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

pub trait Clock {
    /// The time on a monotonic clock, from any fixed moment.
    fn now(&self) -> Duration;

    /// Whether the run being timed has been cancelled. A worker in its own process is killed
    /// instead.
    fn is_stopped(&self) -> bool {
        false
    }
}

impl Clock for Instant {
    fn now(&self) -> Duration {
        self.elapsed()
    }
}

pub fn milliseconds(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e6
}

/// Feeds `ids` and then each picked token, until `count` have been picked.
pub fn generate(
    backend: &mut dyn SteppedEngine,
    clock: &impl Clock,
    ids: &[u32],
    count: usize,
) -> Result<Generated> {
    // Filled beforehand, so that the loop neither allocates nor touches a new page.
    let mut tokens = vec![(u32::MAX, Duration::MAX); count];
    let mut previous = None;
    let start = clock.now();
    for token in &mut tokens {
        ensure!(!clock.is_stopped(), "interrupted");
        backend.feed(previous.as_ref().map_or(ids, std::slice::from_ref))?;
        let id = backend.pick()?;
        *token = (id, clock.now());
        previous = Some(id);
    }
    Ok(Generated {
        ids: tokens.iter().map(|(id, _)| *id).collect(),
        token_ms: tokens.iter().map(|(_, time)| milliseconds(*time - start)).collect(),
        prompt_tokens: Some(ids.len()),
        cached_tokens: Some(0),
        ..Generated::default()
    })
}

/// Generates a reply as a person gets it: the reply may end by itself, and `show` turns each token
/// into text while the clock runs. `ids` are the request's ids that are not in the cache.
/// `constrain` compiles the schema, if there is one, which is timed too.
pub fn reply<'a>(
    backend: &mut dyn SteppedEngine,
    clock: &impl Clock,
    ids: &[u32],
    request: &RunRequest,
    mut show: impl FnMut(u32) -> String,
    constrain: impl FnOnce() -> Result<Option<Constraint<'a>>>,
) -> Result<Generated> {
    let mut reply = Generated::default();
    let start = clock.now();
    let mut constraint = constrain()?;
    while reply.ended_ms.is_none() && reply.ids.len() < request.count {
        ensure!(!clock.is_stopped(), "interrupted");
        backend.feed(reply.ids.last().map_or(ids, std::slice::from_ref))?;
        let id = match &mut constraint {
            Some(constraint) => constraint.pick(backend)?,
            None => backend.pick()?,
        };
        if request.mask.contains(&id) {
            reply.ended_ms = Some(milliseconds(clock.now() - start));
            break;
        }
        reply.pieces.push(show(id));
        reply.token_ms.push(milliseconds(clock.now() - start));
        reply.ids.push(id);
        if constraint.as_ref().is_some_and(Constraint::is_complete) {
            reply.ended_ms = reply.token_ms.last().copied();
        }
    }
    Ok(reply)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use std::cell::Cell;
    use std::rc::Rc;

    #[derive(Clone, Default)]
    pub struct FakeClock(Rc<Cell<Duration>>);

    impl FakeClock {
        pub fn pass_ms(&self, ms: u64) {
            self.0.set(self.0.get() + Duration::from_millis(ms));
        }
    }

    impl Clock for FakeClock {
        fn now(&self) -> Duration {
            self.0.get()
        }
    }

    /// Queues in 1 ms and finishes later, like a GPU. It would always pick token 2 if it could.
    #[derive(Default)]
    pub struct FakeGpu {
        pub clock: FakeClock,
        pub fed: Vec<u32>,
        masked_ids: Vec<u32>,
        queued_ms: u64,
    }

    impl FakeGpu {
        pub fn on(clock: FakeClock) -> Self {
            Self { clock, ..Self::default() }
        }
    }

    impl SteppedEngine for FakeGpu {
        fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
            self.clock.pass_ms(700);
            self.fed = Vec::new();
            self.masked_ids = masked_ids.to_vec();
            Ok(())
        }

        fn feed(&mut self, ids: &[u32]) -> Result<()> {
            self.clock.pass_ms(1);
            self.queued_ms += if self.fed.is_empty() { 49 } else { 9 };
            self.fed.extend(ids);
            Ok(())
        }

        fn pick(&mut self) -> Result<u32> {
            self.clock.pass_ms(std::mem::take(&mut self.queued_ms));
            Ok(if self.masked_ids.contains(&2) { 100 + self.fed.len() as u32 } else { 2 })
        }

        fn logits(&mut self) -> Result<Vec<f32>> {
            Ok(vec![self.fed.len() as f32, -0.5])
        }
    }

    #[test]
    fn queued_work_counts_towards_the_token_that_it_makes() {
        let mut gpu = FakeGpu::default();
        gpu.reset(&[2]).unwrap();
        let clock = gpu.clock.clone();
        let generated = generate(&mut gpu, &clock, &[7, 8], 3).unwrap();
        assert_eq!(generated.token_ms, [50.0, 60.0, 70.0]);
        assert_eq!(generated.ids, [102, 103, 104]);
        assert_eq!(gpu.fed, [7, 8, 102, 103]);
    }

    #[test]
    fn a_visible_reply_ends_by_itself_and_pays_for_its_text() {
        let mut gpu = FakeGpu::default();
        gpu.reset(&[2]).unwrap();
        let clock = gpu.clock.clone();
        let request = RunRequest { count: 9, mask: vec![103], ..RunRequest::default() };
        let show = |id: u32| {
            clock.pass_ms(5);
            id.to_string()
        };
        let reply = reply(&mut gpu, &clock, &[7], &request, show, || Ok(None)).unwrap();
        assert_eq!(
            (reply.pieces.concat(), reply.token_ms, reply.ended_ms),
            ("101102".to_owned(), vec![55.0, 70.0], Some(80.0))
        );
    }
}
