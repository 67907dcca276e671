//! Whether to turn speculation on, and whether it changed any reply.

use super::audience::Audience;
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::speculation::{self, Advice, Gain, Speculated, Trial};
use crate::results::Reply;
use crate::support::text::one_line;
use crate::support::units::count;
use serde_json::{Value, json};

/// How much of two replies is shown on each side of their first difference, in characters.
const CONTEXT_CHARACTERS: usize = 20;

pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}")
}

pub fn interval(gain: Gain) -> Option<String> {
    gain.interval().map(|ends| ends.map(times).join(" to "))
}

/// Such as `1.30× as fast (95% interval 1.21 to 1.40)`.
fn in_words(gain: Gain, audience: Audience) -> String {
    let interval =
        interval(gain).and_then(|ends| audience.in_terminal(format!(" (95% interval {ends})")));
    format!("{}× as fast{}", times(gain.ratio()), interval.unwrap_or_default())
}

/// The method that a case speculates by, or its server's name.
pub fn method(entry: &Entry) -> String {
    let backend = &entry.case.backend;
    let is_server = backend.engine == crate::protocol::EngineKind::Server;
    let plain = if is_server { backend.short_label() } else { "off".to_owned() };
    let tuning = backend.requested.engine_options.iter().filter(|(key, _)| {
        !backend.requested.without_speculation().engine_options.contains_key(*key)
    });
    let method = backend.requested.speculate.clone().unwrap_or(plain);
    tuning.fold(method, |name, (key, value)| format!("{name} {key}={value}"))
}

/// The method of an option, with its draft length.
pub fn name(option: &Speculated) -> String {
    let length = option.entry.case.backend.settings.draft_tokens;
    method(option.entry)
        + &length.map(|tokens| format!(" drafting {}", count(tokens, "token"))).unwrap_or_default()
}

/// The first sentence lacks its start, which names the model.
fn advice(trial: &Trial, audience: Audience) -> Option<Vec<String>> {
    let in_words = |gain: Gain| in_words(gain, audience);
    let plain = method(trial.plain);
    let (turn_on, leave_off) = match trial.is_of_servers() {
        true => ("switch".to_owned(), format!("stay with {plain}")),
        false => ("turn speculation on".to_owned(), "leave speculation off".to_owned()),
    };
    Some(match trial.advice()? {
        Advice::TurnOn(best) => {
            let named = |verb: &str, is_so: fn(Gain) -> bool| {
                let tasks = best.by_category.iter().filter(|(_, gain)| is_so(*gain));
                let tasks: Vec<_> = tasks
                    .map(|(task, gain)| format!("{task} ({}×)", times(gain.ratio())))
                    .collect();
                (!tasks.is_empty()).then(|| format!("It {verb} on {}.", tasks.join(", ")))
            };
            let overall = format!(
                "{turn_on}: with {}, a whole reply is {}.",
                name(best),
                in_words(best.overall)
            );
            [Some(overall), named("gains", Gain::pays), named("loses", Gain::costs)]
                .into_iter()
                .flatten()
                .collect()
        }
        Advice::OnlyFor(tasks) => {
            let each = tasks.iter().map(|(task, option, gain)| {
                format!("for {task}, {} is {}", name(option), in_words(*gain))
            });
            vec![format!("{leave_off}, except by task: {}.", each.collect::<Vec<_>>().join("; "))]
        }
        Advice::CannotTell(best) => {
            let finding = format!(
                "these prompts cannot tell whether to {turn_on}: {} is {}.",
                name(best),
                in_words(best.overall)
            );
            [finding]
                .into_iter()
                .chain(audience.in_terminal("Give more prompts.".to_owned()))
                .collect()
        }
        Advice::LeaveOff(best) => {
            vec![format!(
                "{leave_off}: the best option, {}, is {}.",
                name(best),
                in_words(best.overall)
            )]
        }
    })
}

/// The sentences of advice for each trial on this device.
pub fn answers(set: &ResultSet, device: &str, audience: Audience) -> Vec<String> {
    let mut trials = speculation::trials(set);
    trials.retain(|trial| trial.plain.device == device);
    let has_works = trials.iter().any(|trial| trial.plain.work != trials[0].plain.work);
    let answer = |trial: &Trial| {
        let case = trial.plain.case;
        let backend = match trials.len() {
            _ if trial.is_of_servers() => String::new(),
            1 => format!(" on {}", case.backend.title()),
            _ => format!(" on {}", case.backend.label()),
        };
        let prompt = has_works.then(|| format!(", with the prompt \"{}\"", trial.plain.prompt));
        let mut sentences = advice(trial, audience)?;
        let start = format!("For {}{backend}{}, ", case.model.label(), prompt.unwrap_or_default());
        sentences.first_mut()?.insert_str(0, &start);
        Some(sentences)
    };
    trials.iter().filter_map(answer).flatten().collect()
}

/// The remedy, if cases speculated on request with no plain one to hold them against.
pub fn without_plain_case(set: &ResultSet) -> Option<String> {
    let asked = |entry: &&Entry| entry.case.backend.requested.speculate.is_some();
    let has_plain = set.entries.iter().any(|entry| !asked(&entry));
    (set.ranked().any(|entry| asked(&entry)) && !has_plain)
        .then(|| "To see what speculation gains, add off to --speculate.".to_owned())
}

/// How many characters two texts share at their start, and what each has around the first difference.
fn first_difference(plain: &str, own: &str) -> (usize, [String; 2]) {
    let shared = plain.chars().zip(own.chars()).take_while(|(plain, own)| plain == own).count();
    let start = shared.saturating_sub(CONTEXT_CHARACTERS);
    let around = |text: &str| {
        let part = text.chars().skip(start).take(shared - start + CONTEXT_CHARACTERS);
        one_line(
            &part
                .map(|letter| if letter.is_whitespace() { ' ' } else { letter })
                .collect::<String>(),
        )
    };
    (shared, [plain, own].map(around))
}

/// For each option that changed a reply, where the first changed reply differs from the plain one.
/// Only a terminal `may_quote_private` text.
pub fn changed_replies(trials: &[Trial], may_quote_private: bool) -> Vec<String> {
    let describe = |option: &Speculated| {
        let [plain, own] = *option.changed_replies.first()?;
        let text = |reply: &'_ Reply| match option.entry.case.prompt.is_private {
            true => reply.unsaved_text.clone().filter(|_| may_quote_private),
            false => Some(reply.text.clone()),
        };
        let place = text(plain).zip(text(own)).map(|(plain, own)| {
            let (shared, [plain, own]) = first_difference(&plain, &own);
            format!(", after {}: \"{own}\" for \"{plain}\"", count(shared, "character"))
        });
        Some(format!("{}: first in {}{}", name(option), own.task, place.unwrap_or_default()))
    };
    trials.iter().flat_map(|trial| &trial.options).filter_map(describe).collect()
}

pub const WHY_REPLIES_CHANGE: &str = "Some replies are not the plain ones. Checking several tokens at once rounds differently, which can change the choice between two almost equally likely tokens.";

/// For `report --format json`.
pub fn json(set: &ResultSet) -> Vec<Value> {
    let of_gain = |gain: Gain| json!({"speed_up": gain.ratio(), "interval": gain.interval(), "drafting": gain.drafting});
    let of_option = |option: &Speculated| {
        let backend = &option.entry.case.backend;
        let tasks =
            option.by_category.iter().map(|(task, gain)| ((*task).to_owned(), of_gain(*gain)));
        json!({
            "backend": backend.name, "settings": backend.settings, "overall": of_gain(option.overall),
            "by_category": tasks.collect::<serde_json::Map<_, _>>(), "changed_replies": option.changed_replies.len(),
        })
    };
    let of_trial = |trial: &Trial| {
        let (advice, choice) = match trial.advice() {
            Some(Advice::TurnOn(best)) => ("on", Some(of_option(best))),
            Some(Advice::OnlyFor(_)) => ("some_tasks", None),
            Some(Advice::CannotTell(_)) | None => ("cannot_tell", None),
            Some(Advice::LeaveOff(_)) => ("off", None),
        };
        let Entry { case, device, .. } = trial.plain;
        json!({
            "device": device, "model": case.model.name, "backend": case.backend.name, "prompt": case.prompt.name,
            "advice": advice, "choice": choice, "options": trial.options.iter().map(of_option).collect::<Vec<_>>(),
        })
    };
    speculation::trials(set).iter().map(of_trial).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_part_at_a_character_and_not_at_a_byte() {
        let (shared, around) =
            first_difference(&format!("{}é\nb", "模".repeat(30)), &format!("{}è", "模".repeat(30)));
        assert_eq!((shared, around), (30, ["é b", "è"].map(|end| "模".repeat(20) + end)));
    }
}
