//! What results show, in the words that a terminal and a page share.

pub(super) mod accuracy;
pub mod advice;
pub mod answer;
pub(super) mod audience;
pub(super) mod changes;
pub mod circumstances;
pub mod cross_check;
mod curves;
pub(super) mod pair_by_pair;
pub(super) mod speculation;
mod who_is_ahead;
