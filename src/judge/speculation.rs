//! What speculation gains over plain decoding of the same prompts, and whether to turn it on.

use super::result_set::{Entry, ResultSet};
use crate::protocol::EngineKind;
use crate::results::{Case, Drafting, Reply, Run};
use crate::stats::difference::{self, Difference};
use crate::stats::mean_and_sd;
use crate::support::lists::grouped;
use crate::workload::Kind;

/// The chance of missing the truth at each end of an interval, which makes it a 95% one.
const RISK: f64 = 0.025;
/// The least speed-up that is worth a drafter's memory. Among many methods and tasks, one would show less by chance.
const WORTHWHILE: f64 = 1.05;
/// Speculation is advised against only if no interval reaches this speed-up.
const TOO_LARGE_TO_MISS: f64 = 1.1;
/// With fewer prompts than this, each round's run counts as a sample by itself.
const FEWEST_PROMPTS: usize = 3;

/// A plain case, and those that answered the same prompts with speculation.
pub struct Trial<'a> {
    pub plain: &'a Entry<'a>,
    pub options: Vec<Speculated<'a>>,
}

pub struct Speculated<'a> {
    pub entry: &'a Entry<'a>,
    pub overall: Gain,
    /// The gain on each kind of task, in the order of the prompts. Empty unless there are several kinds.
    pub by_category: Vec<(&'a str, Gain)>,
    /// Each plain reply with this case's, where they are not the same.
    pub changed_replies: Vec<[&'a Reply; 2]>,
}

#[derive(Clone, Copy)]
pub struct Gain {
    /// The logarithm of how many times as soon a whole reply is there.
    pub speed_up: Difference,
    pub drafting: Option<Drafting>,
}

/// What a trial says to do.
pub enum Advice<'a> {
    TurnOn(&'a Speculated<'a>),
    /// Each kind of task that gains, with the option that gains most there.
    OnlyFor(Vec<(&'a str, &'a Speculated<'a>, Gain)>),
    /// This option may gain, but its interval does not show that.
    CannotTell(&'a Speculated<'a>),
    LeaveOff(&'a Speculated<'a>),
}

impl Gain {
    /// The gain over pairs of runs, each of which has the plain run first.
    fn of(pairs: &[(&Run, &Run)], output_tokens: usize) -> Option<Self> {
        let log_ratio = |(plain, own): &(&Run, &Run)| {
            Some((plain.conversation, speed_up(plain.reply.as_ref()?, own.reply.as_ref()?)?.ln()))
        };
        let by_prompt = grouped(pairs.iter().filter_map(log_ratio), |(prompt, _)| *prompt);
        let rounds =
            by_prompt.iter().map(|(_, same)| same.iter().map(|(_, ratio)| *ratio).collect());
        let rounds: Vec<Vec<f64>> = rounds.collect();
        let samples = match rounds.len() {
            FEWEST_PROMPTS.. => rounds.iter().map(|ratios| mean_and_sd(ratios).0).collect(),
            _ => rounds.concat(),
        };
        Some(Self {
            speed_up: difference::mean_of_pairs(&samples, RISK)?,
            drafting: Drafting::of(pairs.iter().map(|(_, own)| *own), output_tokens),
        })
    }

    pub fn ratio(self) -> f64 {
        self.speed_up.estimate.exp()
    }

    pub fn interval(self) -> Option<[f64; 2]> {
        self.speed_up.interval.map(|ends| ends.map(f64::exp))
    }

    pub fn pays(self) -> bool {
        self.ratio() >= WORTHWHILE && self.speed_up.excludes_zero()
    }

    fn may_pay(self) -> bool {
        self.ratio() >= WORTHWHILE
            || self.interval().is_none_or(|[_, high]| high >= TOO_LARGE_TO_MISS)
    }

    pub fn costs(self) -> bool {
        self.ratio() <= WORTHWHILE.recip() && self.speed_up.excludes_zero()
    }
}

/// A reply of another length is timed as if it had gone on at its own rate to the plain one's.
fn speed_up(plain: &Reply, own: &Reply) -> Option<f64> {
    let lengths = plain.tokens.zip(own.tokens).filter(|(plain, own)| *plain > 1 && *own > 1);
    let own_ms = match lengths.zip(own.first_text_ms) {
        Some(((plain_tokens, tokens), first_ms)) => {
            first_ms
                + (own.completion_ms - first_ms) * (plain_tokens - 1) as f64 / (tokens - 1) as f64
        }
        None => own.completion_ms,
    };
    Some(plain.completion_ms / own_ms).filter(|ratio| ratio.is_finite() && *ratio > 0.0)
}

impl<'a> Speculated<'a> {
    fn of(plain: &'a Case, entry: &'a Entry<'a>) -> Option<Self> {
        let pairs: Vec<(&Run, &Run)> = plain.runs.iter().zip(&entry.case.runs).collect();
        let gain = |pairs: &[(&Run, &Run)]| Gain::of(pairs, plain.workload.output_tokens);
        let mut categories = grouped(pairs.iter().copied(), |(plain, _)| plain.category.as_deref());
        if categories.len() == 1 {
            categories.clear();
        }
        let replies = pairs
            .iter()
            .filter_map(|(plain, own)| Some([plain.reply.as_ref()?, own.reply.as_ref()?]));
        Some(Self {
            entry,
            overall: gain(&pairs)?,
            by_category: (categories.into_iter())
                .filter_map(|(name, pairs)| Some((name.unwrap_or("other"), gain(&pairs)?)))
                .collect(),
            changed_replies: replies.filter(|[plain, own]| plain.sha256 != own.sha256).collect(),
        })
    }
}

impl<'a> Trial<'a> {
    pub fn advice(&'a self) -> Option<Advice<'a>> {
        let best_of = |is_so: fn(Gain) -> bool| {
            let options = self.options.iter().filter(|option| is_so(option.overall));
            options.max_by(|a, b| a.overall.ratio().total_cmp(&b.overall.ratio()))
        };
        if let Some(best) = best_of(Gain::pays) {
            return Some(Advice::TurnOn(best));
        }
        let each = self.options.iter().flat_map(|option| {
            option.by_category.iter().map(move |(name, gain)| (*name, option, *gain))
        });
        let paying = grouped(each.filter(|(.., gain)| gain.pays()), |(name, ..)| *name);
        let best_for_each = paying.into_iter().filter_map(|(_, options)| {
            options.into_iter().max_by(|a, b| a.2.ratio().total_cmp(&b.2.ratio()))
        });
        let tasks: Vec<_> = best_for_each.collect();
        if !tasks.is_empty() {
            return Some(Advice::OnlyFor(tasks));
        }
        best_of(Gain::may_pay).map(Advice::CannotTell).or(best_of(|_| true).map(Advice::LeaveOff))
    }

    pub fn entries(&self) -> impl Iterator<Item = &'a Entry<'a>> {
        [self.plain].into_iter().chain(self.options.iter().map(|option| option.entry))
    }

    pub fn is_of_servers(&self) -> bool {
        self.plain.case.backend.engine == EngineKind::Server
    }
}

pub fn speculates(case: &Case) -> bool {
    case.backend.requested.speculate.is_some() || case.backend.speculates_unasked()
}

/// Cases of one file that differ only in speculation. Of several servers, the plain one is the first that counts no drafts.
pub fn trials<'a>(set: &'a ResultSet<'a>) -> Vec<Trial<'a>> {
    let fresh = set.ranked().filter(|entry| entry.case.workload.kind == Kind::FreshPrompts);
    let groups = grouped(fresh, |entry| {
        let Case { model, backend, .. } = entry.case;
        let name = if backend.engine == EngineKind::Server { "" } else { backend.name.as_str() };
        let model = model.requested_name.as_ref().unwrap_or(&model.name);
        (entry.file, entry.work, model, name, backend.requested.without_speculation())
    });
    let trial = |(_, entries): (_, Vec<&'a Entry<'a>>)| {
        let plain = *entries.iter().find(|entry| !speculates(entry.case))?;
        let others = entries.iter().filter(|entry| !std::ptr::eq(**entry, plain));
        let options: Vec<_> =
            others.filter_map(|entry| Speculated::of(plain.case, entry)).collect();
        (!options.is_empty()).then_some(Trial { plain, options })
    };
    groups.into_iter().filter_map(trial).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{fresh_case, result_file};
    use rand::{Rng, SeedableRng};

    /// What is advised where `ngram` takes `factor` times as long for each of 25 prompts.
    fn advice(mut factor: impl FnMut(usize) -> f64) -> String {
        let plain: Vec<f64> = (0..25).map(|place| 500.0 + 90.0 * f64::from(place)).collect();
        let own: Vec<f64> =
            plain.iter().enumerate().map(|(place, ms)| ms * factor(place)).collect();
        let files = [result_file(vec![fresh_case(None, &plain), fresh_case(Some("ngram"), &own)])];
        let set = ResultSet::of(&files);
        let trials = trials(&set);
        match trials[0].advice().unwrap() {
            Advice::TurnOn(best) => format!("on {:.2}", best.overall.ratio()),
            Advice::OnlyFor(tasks) => format!("only {} {:.2}", tasks[0].0, tasks[0].2.ratio()),
            Advice::CannotTell(_) => "cannot tell".to_owned(),
            Advice::LeaveOff(best) => format!("off {:.2}", best.overall.ratio()),
        }
    }

    #[test]
    fn the_advice_follows_the_gain_overall_and_then_by_task() {
        assert_eq!(advice(|_| 0.5), "on 2.00");
        assert_eq!(advice(|_| 1.25), "off 0.80");
        assert_eq!(advice(|place| if place % 5 == 3 { 0.5 } else { 1.2 }), "only task 3 2.00");
        assert_eq!(advice(|place| if place == 0 { 0.1 } else { 1.0 }), "cannot tell");
        assert_eq!(advice(|place| if place % 2 == 0 { 1.5 } else { 0.66 }), "cannot tell");
    }

    #[test]
    fn noise_alone_seldom_turns_it_on() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let advised = (0..200).map(|_| advice(|_| random.random_range(0.93..1.07)));
        assert!(advised.filter(|advice| !advice.starts_with("off")).count() <= 6);
    }

    #[test]
    fn a_shorter_reply_is_no_speed_up() {
        let reply = |tokens: usize| Reply {
            first_text_ms: Some(100.0),
            completion_ms: 90.0 + 10.0 * tokens as f64,
            tokens: Some(tokens),
            ..Reply::default()
        };
        assert_eq!(speed_up(&reply(41), &reply(11)), Some(1.0));
    }
}
