//! Finds the fastest variants of a GPU's products for one model.
//!
//! Each variant is first checked against the plain kernels. The variants that pass are then timed
//! in rounds, interleaved with the plain kernels, so that all meet the same clock speed and heat.

mod sample;

use super::interface::Gpu;
use super::loader::Loader;
use super::needs::Needs;
use super::path::GpuPath;
use super::variants::{Choice, Phase, Variant};
use crate::engine::blueprint::Blueprint;
use crate::engine::tuning::{Effort, Failure, Trial, Tuner, Tuning, TuningKey};
use crate::engine::{CacheLayout, decoder};
use crate::gguf::{Gguf, TensorType};
use crate::protocol::PLAIN_KERNELS;
use crate::stats::{median, quantile, sorted};
use crate::support::hash;
use anyhow::Result;
use sample::{CHECKED_TOKENS, Product, Sample};
use std::time::{Duration, Instant};

/// How far a variant's results may be from the plain kernels', as a share of the largest result.
/// Another order of summing gives a far smaller error, and a fault a far larger error.
const TOLERANCE: f32 = 0.01;
/// A variant replaces the plain kernels only if it takes at most this share of their time.
const CLEAR_WIN: f64 = 0.975;
/// With fewer rounds than this, no variant counts as a clear winner.
const FEWEST_ROUNDS_TO_WIN: usize = 5;
/// A tensor type with less than this share of a phase's weights is not worth tuning.
const LEAST_SHARE_OF_BYTES: f64 = 0.02;
/// The share of the progress bar that stands for compiling and checking.
const CHECKS_SHARE: f64 = 0.4;

/// A variant, or the plain kernels, on the products of one type and phase.
struct Entrant<M> {
    /// `None` for the plain kernels, which come first.
    variant: Option<Variant<M>>,
    failure: Option<Failure>,
    /// The entrant's time in each round.
    seconds: Vec<f64>,
}

/// The entrants for one type and phase.
struct Contest<M> {
    kind: TensorType,
    phase: Phase,
    entrants: Vec<Entrant<M>>,
    /// The plain kernels' results for each shape, which are kept until all entrants have been
    /// checked.
    expected: Vec<Vec<f32>>,
}

pub struct GpuTuner<G: Gpu> {
    sample: Sample<G>,
    effort: Effort,
    contests: Vec<Contest<G::Method>>,
    /// The contest and the entrant of each check that is still to be made, last first.
    unchecked: Vec<(usize, usize)>,
    rounds: usize,
    time_in_rounds: Duration,
}

pub fn tuning_key<G: Gpu>(file: &Gguf, blueprint: &Blueprint) -> Result<TuningKey> {
    let shapes: Vec<_> =
        sample::plan(file, blueprint)?.into_iter().map(|product| product.shape).collect();
    let kernels = format!("{:?}{}", G::VARIANTS, G::kernels_identity());
    Ok(TuningKey {
        kernels_sha256: hash::sha256(kernels.as_bytes()),
        shapes_sha256: hash::sha256(format!("{shapes:?}").as_bytes()),
    })
}

impl<G: Gpu> GpuTuner<G> {
    pub fn start(
        file: &Gguf,
        blueprint: &Blueprint,
        effort: Effort,
        open_gpu: impl FnOnce(&Needs) -> Result<G>,
    ) -> Result<Self> {
        decoder::check_support::<GpuPath<G>>(file, blueprint)?;
        let layout = CacheLayout::new(effort.prefill_tokens.max(CHECKED_TOKENS), None);
        let needs = Needs::of(file, blueprint, layout)?;
        let gpu = open_gpu(&needs)?;
        let types = needs.tensor_types.clone();
        let loader = Loader::new(file, gpu, needs);
        let planned = sample::plan(file, blueprint)?;
        let sample = Sample::load(loader, blueprint, planned, effort.sample_bytes)?;

        // Prefill is timed first, since its long products bring an idle GPU up to speed.
        let contests: Vec<_> = [Phase::Prefill, Phase::Decode]
            .into_iter()
            .flat_map(|phase| types.iter().map(move |kind| (*kind, phase)))
            .filter_map(|(kind, phase)| Contest::on(&sample, kind, phase))
            .collect();
        let checks = contests.iter().enumerate().flat_map(|(number, contest)| {
            (0..contest.entrants.len()).map(move |entrant| (number, entrant))
        });
        let unchecked = checks.rev().collect();
        Ok(Self { sample, effort, contests, unchecked, rounds: 0, time_in_rounds: Duration::ZERO })
    }

    /// Checks one entrant's results, and records any failure in it. This fails only if the plain
    /// kernels fail.
    fn check(&mut self, contest: usize, entrant: usize) -> Result<()> {
        let sample = &mut self.sample;
        let contest = &mut self.contests[contest];
        let results = contest.results_of(entrant, sample);
        if entrant == 0 {
            contest.expected = results?;
            return Ok(());
        }
        contest.entrants[entrant].failure = match results {
            Ok(results) => disagreement(&results, &contest.expected),
            Err(error) => {
                // Waits for whatever the failed entrant has queued, so that the next entrant is not
                // blamed for it.
                sample.gpu.wait().ok();
                Some(Failure { cause: format!("{error:#}"), is_wrong: false })
            }
        };
        if entrant + 1 == contest.entrants.len() {
            contest.expected = Vec::new();
        }
        Ok(())
    }

    /// Times each entrant once. Each round starts with another entrant. The other contests run
    /// between two entrants of one contest, which pushes its weights out of the cache as a real
    /// token does.
    fn time_round(&mut self) -> Result<()> {
        let start = Instant::now();
        let most_entrants = self.contests.iter().map(|contest| contest.entrants.len()).max();
        for turn in 0..most_entrants.unwrap_or(0) {
            for contest in self.contests.iter_mut().filter(|contest| turn < contest.entrants.len())
            {
                let entrant = (turn + self.rounds) % contest.entrants.len();
                if contest.entrants[entrant].failure.is_none() {
                    let tokens = self.effort.tokens_in(contest.phase);
                    let time = contest.time(entrant, &mut self.sample, tokens)?;
                    contest.entrants[entrant].seconds.push(time.as_secs_f64());
                }
            }
        }
        self.rounds += 1;
        self.time_in_rounds += start.elapsed();
        Ok(())
    }

    fn share_of_rounds_done(&self) -> f64 {
        let Effort { fewest_rounds, most_rounds, time_for_rounds, .. } = self.effort;
        let by_time = self.time_in_rounds.div_duration_f64(time_for_rounds);
        let share_of = |rounds: usize| self.rounds as f64 / rounds as f64;
        by_time.max(share_of(most_rounds)).min(share_of(fewest_rounds))
    }

    fn outcome(&self) -> Tuning {
        let mut choice = Choice::plain();
        let mut trials = Vec::new();
        for contest in &self.contests {
            let times: Vec<_> = contest.entrants.iter().map(|each| &each.seconds[..]).collect();
            let winner = winner(&times);
            if let Some(variant) = contest.entrants[winner].variant {
                choice = choice.with(contest.kind, variant);
            }
            let products = || contest.products(&self.sample);
            let tokens = self.effort.tokens_in(contest.phase);
            trials.extend(contest.entrants.iter().enumerate().map(|(number, entrant)| Trial {
                phase: contest.phase.name(),
                tensor_type: contest.kind,
                variant: entrant.variant.map_or(PLAIN_KERNELS, |variant| variant.name),
                bytes: products().map(Product::bytes).sum(),
                operations: 2 * tokens * products().map(Product::weights).sum::<usize>(),
                seconds: median(&entrant.seconds),
                share_of_plain_time: median(&ratios(&entrant.seconds, times[0])),
                is_chosen: number == winner,
                failure: entrant.failure.clone(),
            }));
        }
        Tuning { variants: choice.to_string(), trials }
    }
}

impl<G: Gpu> Tuner for GpuTuner<G> {
    fn step(&mut self) -> Result<Option<Tuning>> {
        match self.unchecked.pop() {
            Some((contest, entrant)) => self.check(contest, entrant)?,
            None => self.time_round()?,
        }
        Ok((self.share_of_rounds_done() >= 1.0).then(|| self.outcome()))
    }

    fn share_done(&self) -> f64 {
        let checks: usize = self.contests.iter().map(|contest| contest.entrants.len()).sum();
        let checked = 1.0 - self.unchecked.len() as f64 / checks.max(1) as f64;
        CHECKS_SHARE * checked + (1.0 - CHECKS_SHARE) * self.share_of_rounds_done().min(1.0)
    }
}

impl<M: Copy> Contest<M> {
    /// The contest for one tensor type and phase. `None` if there is nothing to choose from, or too
    /// little to gain.
    fn on<G: Gpu<Method = M>>(sample: &Sample<G>, kind: TensorType, phase: Phase) -> Option<Self> {
        let variants = sample.gpu.variants().into_iter().filter(|variant| variant.phase == phase);
        let entrant = |variant| Entrant { variant, failure: None, seconds: Vec::new() };
        let entrants = [None].into_iter().chain(variants.map(Some)).map(entrant).collect();
        let contest = Self { kind, phase, entrants, expected: Vec::new() };
        let of_phase = sample.products.iter().filter(|product| product.is_timed_in(phase));
        let all_bytes: usize = of_phase.map(Product::bytes).sum();
        let bytes: usize = contest.products(sample).map(Product::bytes).sum();
        let matters = bytes as f64 > LEAST_SHARE_OF_BYTES * all_bytes as f64;
        (matters && contest.entrants.len() > 1).then_some(contest)
    }

    fn products<'a, G: Gpu>(&self, sample: &'a Sample<G>) -> impl Iterator<Item = &'a Product<G>> {
        let kind = self.kind;
        let phase = self.phase;
        sample.products.iter().filter(move |each| each.kind == kind && each.is_timed_in(phase))
    }

    fn switch_to<G: Gpu<Method = M>>(&self, entrant: usize, gpu: &mut G) -> Result<()> {
        gpu.use_variants(match self.entrants[entrant].variant {
            Some(variant) => Choice::plain().with(self.kind, variant),
            None => Choice::plain(),
        })
    }

    fn results_of<G: Gpu<Method = M>>(
        &self,
        entrant: usize,
        sample: &mut Sample<G>,
    ) -> Result<Vec<Vec<f32>>> {
        self.switch_to(entrant, &mut sample.gpu)?;
        let tokens = if self.phase == Phase::Decode { 1 } else { CHECKED_TOKENS };
        let mut all = Vec::new();
        for product in self.products(sample).filter(|product| product.is_first_of_shape) {
            all.extend(sample.results(product, tokens)?);
        }
        Ok(all)
    }

    fn time<G: Gpu<Method = M>>(
        &self,
        entrant: usize,
        sample: &mut Sample<G>,
        tokens: usize,
    ) -> Result<Duration> {
        self.switch_to(entrant, &mut sample.gpu)?;
        let queue_all = || self.products(sample).try_for_each(|each| sample.queue(each, tokens));
        sample.gpu.time(self.phase, queue_all)
    }
}

impl Effort {
    fn tokens_in(&self, phase: Phase) -> usize {
        if phase == Phase::Decode { 1 } else { self.prefill_tokens }
    }
}

/// The failure, if `results` differ from `expected`. Both have an entry for each product and set of
/// inputs.
fn disagreement(results: &[Vec<f32>], expected: &[Vec<f32>]) -> Option<Failure> {
    let agrees = |(results, expected): (&Vec<f32>, &Vec<f32>)| {
        let allowed = TOLERANCE * expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
        results.iter().zip(expected).all(|(ours, plain)| (ours - plain).abs() <= allowed)
    };
    let cause = "its results differ from the plain kernel's".to_owned();
    (!results.iter().zip(expected).all(agrees)).then_some(Failure { cause, is_wrong: true })
}

/// Each round's time divided by the plain kernels' time. Only times from the same round met the GPU
/// in the same state, so the ratio is taken before any median.
fn ratios(seconds: &[f64], plain_seconds: &[f64]) -> Vec<f64> {
    seconds.iter().zip(plain_seconds).map(|(own, plain)| own / plain).collect()
}

/// The index in `times` of the fastest entrant that clearly beats the first entrant, or else 0. A
/// clear win has a median ratio of at most [`CLEAR_WIN`], and is ahead in three rounds of four.
fn winner(times: &[&[f64]]) -> usize {
    let clear_median = |seconds: &[f64]| {
        let ratios = sorted(&ratios(seconds, times[0]));
        let is_steady = ratios.len() >= FEWEST_ROUNDS_TO_WIN && quantile(&ratios, 0.75) < 1.0;
        median(&ratios).filter(|median| is_steady && *median <= CLEAR_WIN)
    };
    let winners = (0..times.len()).filter_map(|place| Some((place, clear_median(times[place])?)));
    winners.min_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(0, |(place, _)| place)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    /// How often each place wins, of 200 tunings of 20 rounds on a GPU whose speed wanders widely.
    fn wins<const N: usize>(true_times: [f64; N]) -> [usize; N] {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut wins = [0; N];
        for _ in 0..200 {
            let speeds: Vec<f64> = (0..20).map(|_| random.random_range(0.5..2.0)).collect();
            let times = true_times.map(|time| -> Vec<f64> {
                speeds.iter().map(|speed| time * speed * random.random_range(0.97..1.03)).collect()
            });
            wins[winner(&times.each_ref().map(Vec::as_slice))] += 1;
        }
        wins
    }

    #[test]
    fn noise_does_not_unseat_the_plain_kernels_and_the_best_clear_win_does() {
        assert_eq!(wins([1.0, 1.0, 1.0, 1.1]), [200, 0, 0, 0]);
        assert_eq!(wins([1.0, 0.93, 0.85, 1.1]), [0, 0, 200, 0]);
    }

    #[test]
    fn a_win_needs_enough_rounds_and_most_of_them() {
        let plain = &[1.0; 8][..];
        assert_eq!(winner(&[plain, &[], &[0.5; 4]]), 0);
        assert_eq!(winner(&[plain, &[0.5, 0.5, 0.5, 0.5, 0.5, 1.2, 1.2, 1.2]]), 0);
        assert_eq!(winner(&[plain, &[0.99; 8]]), 0);
        assert_eq!(winner(&[plain, &[], &[0.9; 8]]), 2);
    }

    #[test]
    fn one_wrong_or_missing_number_is_a_disagreement_and_rounding_is_none() {
        let judged = |value| disagreement(&[vec![100.0, value]], &[vec![100.0, 5.0]]).is_some();
        assert_eq!([5.5, 7.0, f32::NAN].map(judged), [false, true, true]);
    }
}
