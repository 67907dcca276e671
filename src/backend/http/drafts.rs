//! What a server reports of its speculative decoding.

use super::count;
use crate::protocol::Drafts;
use serde_json::Value;

/// The counts of drafted tokens in an event. `None` unless at least one token was drafted.
pub fn drafts_in(event: &Value) -> Option<Drafts> {
    let counted = |drafted: Option<usize>, accepted: &Value| {
        let drafted_tokens = drafted.filter(|tokens| *tokens > 0)?;
        Some(Drafts {
            drafted_tokens,
            accepted_tokens: count(accepted)?.min(drafted_tokens),
            steps: None,
        })
    };
    // llama.cpp's names, which mlx-vlm has too.
    let timings = &event["timings"];
    let of_llama_cpp = counted(count(&timings["draft_n"]), &timings["draft_n_accepted"]);
    let of_lm_studio = [&event["stats"], &event["usage"]].into_iter().find_map(|stats| {
        counted(count(&stats["total_draft_tokens_count"]), &stats["accepted_draft_tokens_count"])
    });
    // OpenAI's names, for a reply that was checked against a predicted output.
    let details = &event["usage"]["completion_tokens_details"];
    let accepted = &details["accepted_prediction_tokens"];
    let both = count(accepted).zip(count(&details["rejected_prediction_tokens"]));
    let of_openai = counted(both.map(|(kept, rejected)| kept.saturating_add(rejected)), accepted);
    of_llama_cpp.or(of_lm_studio).or(of_openai)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_servers_names_give_the_same_counts_and_zeros_give_none() {
        let events = |drafted: usize, accepted: usize| {
            let details = json!({"accepted_prediction_tokens": accepted, "rejected_prediction_tokens": drafted - accepted});
            [
                json!({"timings": {"draft_n": drafted, "draft_n_accepted": accepted}}),
                json!({"stats": {"total_draft_tokens_count": drafted, "accepted_draft_tokens_count": accepted}}),
                json!({"usage": {"completion_tokens_details": details}}),
            ]
        };
        let drafts = Some(Drafts { drafted_tokens: 40, accepted_tokens: 30, steps: None });
        assert_eq!(events(40, 30).each_ref().map(drafts_in), [drafts; 3]);
        assert_eq!(events(0, 0).each_ref().map(drafts_in), [None; 3]);
    }
}
