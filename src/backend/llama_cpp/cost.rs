//! A bound on what llama-server and HTTP add to llama.cpp's own times.
//!
//! What lies outside the server's own clock is measured in each run. What lies inside it cannot be
//! told from the model's work, so it is stated here. benches/README.md has the measurements.

use crate::protocol::Overhead;

/// For each token: the server's loop, its queue and the event that it sends.
const TOKEN_MS: f64 = 0.2;
/// For each token and each entry of the vocabulary, to pick on the host, which builds a list of them all.
const HOST_PICK_MS: f64 = 4e-6;
/// The same with CUDA.
const CUDA_PICK_MS: f64 = 0.5e-6;
/// The same on another GPU, as measured with Vulkan.
const OTHER_GPU_PICK_MS: f64 = 2e-6;
/// On a CPU, the share of all time that is lost when the threads for HTTP take a core from the model.
const CPU_SHARE: f64 = 0.04;
/// For each request: setting up the slot and its sampler.
const REQUEST_MS: f64 = 2.5;
/// For each request on a GPU: building the prompt's graph, which llama-bench only replays.
const GPU_GRAPH_MS: f64 = 4.0;
/// For a log that does not give the size: the largest in use.
const ASSUMED_VOCABULARY: usize = 262_144;

/// The way that a server's tokens take.
#[derive(Clone, Copy)]
pub struct Route {
    pub vocabulary: Option<usize>,
    pub computes_on_cpu: bool,
    pub picks_on_gpu: bool,
    pub is_cuda: bool,
}

/// One reply's times by one clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub first_token_ms: f64,
    /// From the first token to the last.
    pub decode_ms: f64,
}

impl Route {
    /// `reserve_ms` is what the server spent on new buffers, which picking on the GPU makes it do for each request.
    pub fn overhead(
        self,
        tokens: usize,
        ours: Times,
        servers: Option<Times>,
        reserve_ms: f64,
    ) -> Overhead {
        let servers = servers.unwrap_or(ours);
        let gaps = tokens.saturating_sub(1).max(1) as f64;
        let pick_ms = match (self.picks_on_gpu, self.is_cuda) {
            (false, _) => HOST_PICK_MS,
            (true, true) => CUDA_PICK_MS,
            (true, false) => OTHER_GPU_PICK_MS,
        };
        let stated_ms = TOKEN_MS + pick_ms * self.vocabulary.unwrap_or(ASSUMED_VOCABULARY) as f64;
        let (share, graph_ms) =
            if self.computes_on_cpu { (CPU_SHARE, 0.0) } else { (0.0, GPU_GRAPH_MS) };
        let lost_ms = |ours: f64, servers: f64| (ours - servers).max(0.0) + share * ours;
        Overhead {
            first_token_ms: stated_ms
                + REQUEST_MS
                + graph_ms
                + reserve_ms
                + lost_ms(ours.first_token_ms, servers.first_token_ms),
            token_ms: stated_ms + lost_ms(ours.decode_ms, servers.decode_ms) / gaps,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMES: Times = Times { first_token_ms: 10.0, decode_ms: 100.0 };

    fn on_gpu(vocabulary: usize, picks_on_gpu: bool) -> Route {
        Route { vocabulary: Some(vocabulary), computes_on_cpu: false, picks_on_gpu, is_cuda: true }
    }

    #[test]
    fn the_bound_covers_what_an_h100_lost_against_llama_bench() {
        let vulkan = |vocabulary| Route { is_cuda: false, ..on_gpu(vocabulary, true) };
        for (route, own_tps, served_tps) in [
            (on_gpu(65_536, false), 997.0, 771.0),
            (on_gpu(262_144, false), 538.0, 330.0),
            (on_gpu(65_536, true), 997.0, 850.0),
            (on_gpu(262_144, true), 538.0, 466.0),
            (vulkan(65_536), 616.0, 517.0),
            (vulkan(262_144), 383.0, 303.0),
        ] {
            let lost_ms = 1e3 / served_tps - 1e3 / own_tps;
            let bound = route.overhead(128, TIMES, None, 0.0);
            assert!((lost_ms..2.0 * lost_ms).contains(&bound.token_ms), "{served_tps}: {bound:?}");
        }
    }

    #[test]
    fn what_the_servers_clock_does_not_see_is_added() {
        let bound = |servers, reserve_ms| on_gpu(9, true).overhead(11, TIMES, servers, reserve_ms);
        let plain = bound(None, 0.0);
        let servers = Times { first_token_ms: 7.0, decode_ms: 95.0 };
        let slow = bound(Some(servers), 4.0);
        assert!((slow.first_token_ms - plain.first_token_ms - 7.0).abs() < 1e-9);
        assert!((slow.token_ms - plain.token_ms - 0.5).abs() < 1e-9);
    }
}
