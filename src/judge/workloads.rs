//! The cases of one setup that differ only in their turn, their depth or their reuse of the cache.

use super::result_set::{Entry, ResultSet};
use crate::support::lists::grouped;

/// One setup's cases along one axis, in rising order.
pub type Series<'a> = Vec<&'a Entry<'a>>;

/// The `--prompt` that an entry came from.
pub fn source<'a>(entry: &Entry<'a>) -> &'a str {
    let prompt = &entry.case.prompt;
    prompt.source.as_ref().unwrap_or(&prompt.name)
}

pub fn depth(entry: &Entry) -> usize {
    entry.case.prompt.requested_depth.unwrap_or(0)
}

fn warm<'a>(set: &'a ResultSet<'a>) -> impl Iterator<Item = &'a Entry<'a>> {
    set.timed().filter(|entry| entry.case.cold.is_none())
}

/// The name of an entry's prompt without this ending, which is somewhere in it.
fn name_without(entry: &Entry, ending: &str) -> String {
    entry.case.prompt.name.replacen(ending, "", 1)
}

/// Each conversation's turns. Those with reuse and those without are apart.
pub fn by_turn<'a>(set: &'a ResultSet<'a>) -> Vec<Series<'a>> {
    let turns = warm(set).filter_map(|entry| Some((entry, entry.case.prompt.turn?)));
    let key = |(entry, turn): &(&'a Entry<'a>, usize)| {
        (&entry.series, name_without(entry, &format!("turn {turn}")))
    };
    let in_order = |(_, mut turns): (_, Vec<(&'a Entry<'a>, usize)>)| {
        turns.sort_by_key(|(_, turn)| *turn);
        turns.into_iter().map(|(entry, _)| entry).collect()
    };
    grouped(turns, key).into_iter().map(in_order).collect()
}

/// Each prompt that one setup ran at several depths.
pub fn by_depth<'a>(set: &'a ResultSet<'a>) -> Vec<Series<'a>> {
    let key = |entry: &&'a Entry<'a>| {
        (&entry.series, name_without(entry, &format!(" at depth {}", depth(entry))))
    };
    let mut all: Vec<Series> = grouped(warm(set), key).into_iter().map(|(_, same)| same).collect();
    all.iter_mut().for_each(|series| series.sort_by_key(|entry| depth(entry)));
    all.retain(|series| depth(series[0]) < depth(series[series.len() - 1]));
    all
}

/// Each turn that reused its cache, and then the same turn timed from an empty one.
pub fn with_and_without_reuse<'a>(set: &'a ResultSet<'a>) -> Vec<[&'a Entry<'a>; 2]> {
    let turns = warm(set).filter(|entry| entry.case.prompt.turn.is_some());
    let key = |entry: &&'a Entry<'a>| {
        let prompt = &entry.case.prompt;
        (&entry.series, &prompt.messages_sha256, depth(entry), prompt.output_tokens)
    };
    let pair = |(_, same): (_, Series<'a>)| {
        let find = |no_reuse| same.iter().find(|entry| entry.case.prompt.no_reuse == no_reuse);
        Some([*find(false)?, *find(true)?]).filter(|[reusing, _]| reusing.case.prompt.depth > 0)
    };
    grouped(turns, key).into_iter().filter_map(pair).collect()
}
