//! A mixture of experts. For one token, the GPU finds the chosen experts' weights by itself. For a
//! chunk, the host reads the choices and sorts them, so that each expert takes all its tokens in
//! one product.

use super::interface::{Address, Epilogue, Gpu, Grid, Input, Pass, Projection, arguments};
use super::loader::Loader;
use crate::engine::blueprint;
use crate::engine::blueprint::Activation;
use crate::engine::profile::Step;
use anyhow::Result;

const THREADS: usize = 128;

arguments!(ChooseExperts for "choose_experts" { count: u32, used: u32 });
arguments!(SpreadRows for "spread_rows" { width: u32, used: u32 });
arguments!(MixExperts for "mix_experts" {
    width: u32,
    used: u32,
    is_sorted: u32,
    adds: u32,
    least_total: f32,
});

pub struct Experts<G: Gpu> {
    router: Projection<G>,
    choice_biases: Address,
    gates_and_ups: Vec<Projection<G>>,
    downs: Vec<Projection<G>>,
    activation: Activation,
    used: usize,
    width: usize,
}

impl<G: Gpu> Experts<G> {
    pub fn load(plan: &blueprint::Experts, loader: &mut Loader<G>) -> Result<Self> {
        let (firsts, lasts): (Vec<_>, Vec<_>) =
            plan.each.iter().map(|expert| expert.projections().into()).unzip();
        Ok(Self {
            router: loader.projection(&[(&plan.router, Step::Route)])?,
            choice_biases: loader.floats(&plan.choice_biases)?,
            gates_and_ups: loader.experts(&firsts)?,
            downs: loader.experts(&lasts)?,
            activation: plan.each[0].activation,
            used: plan.used,
            width: plan.router.weight.dims[0],
        })
    }

    /// Runs the mixture. `epilogue` must be `Store` or `Add`.
    pub fn forward(
        &self,
        input: Input,
        epilogue: Epilogue,
        output: Address,
        pass: &mut Pass<G>,
    ) -> Result<()> {
        let scratch = pass.scratch;
        let routing = &pass.scratch.routing;
        let tokens = pass.tokens;
        G::multiply(&self.router, input, Epilogue::Store, scratch.products, pass)?;
        pass.gpu.launch(
            Grid::of([tokens, 1], 32),
            &[scratch.products, self.choice_biases],
            &[routing.experts, routing.scores],
            &ChooseExperts { count: self.downs.len() as u32, used: self.used as u32 },
        )?;
        pass.lap(Step::Route, 0)?;
        if tokens == 1 { self.run_chosen(input, pass) } else { self.run_sorted(input, pass) }?;
        pass.gpu.launch(
            Grid::of([self.width.div_ceil(THREADS), tokens], THREADS),
            &[routing.rows, routing.places, routing.scores],
            &[output],
            &MixExperts {
                width: self.width as u32,
                used: self.used as u32,
                is_sorted: u32::from(tokens > 1),
                adds: u32::from(matches!(epilogue, Epilogue::Add)),
                least_total: blueprint::Experts::LEAST_TOTAL,
            },
        )?;
        pass.lap(Step::Route, 0)
    }

    fn run_chosen(&self, input: Input, pass: &mut Pass<G>) -> Result<()> {
        let first = &self.gates_and_ups[0];
        let last = &self.downs[0];
        let used = self.used;
        let hidden = pass.scratch.hidden;
        let results = pass.scratch.routing.rows;
        G::multiply_chosen(first, used, input, Epilogue::Gate(self.activation), hidden, pass)?;
        pass.lap(Step::Gate, used * first.bytes())?;
        G::multiply_chosen(last, used, Input::plain(hidden), Epilogue::Store, results, pass)?;
        pass.lap(Step::Down, used * last.bytes())
    }

    fn run_sorted(&self, input: Input, pass: &mut Pass<G>) -> Result<()> {
        let gpu = pass.gpu;
        let hidden = pass.scratch.hidden;
        let routing = &pass.scratch.routing;
        let mut experts = vec![0u32; pass.tokens * self.used];
        gpu.read(routing.experts, &mut experts)?;
        let mut sorted: Vec<usize> = (0..experts.len()).collect();
        sorted.sort_by_key(|choice| experts[*choice]);
        let mut places = vec![0u32; sorted.len()];
        sorted.iter().zip(0..).for_each(|(choice, place)| places[*choice] = place);
        gpu.write(routing.places, &places)?;
        gpu.launch(
            Grid::of([self.width.div_ceil(THREADS), experts.len()], THREADS),
            &[input.values, routing.places],
            &[routing.rows],
            &SpreadRows { width: self.width as u32, used: self.used as u32 },
        )?;
        pass.lap(Step::Route, 0)?;

        // If the scores are not finite, the choices are stale, and an expert may have more rows
        // than fit in one product.
        let groups = sorted.chunk_by(|a, b| experts[*a] == experts[*b]);
        let most = pass.tokens;
        for choices in groups.flat_map(|group| group.chunks(most)) {
            let expert = experts[choices[0]] as usize;
            let first_row = places[choices[0]] as usize;
            let rows = routing.rows.after::<f32>(first_row * self.width);
            let pass = &mut Pass { tokens: choices.len(), profiler: pass.profiler, ..*pass };
            let own = Input { values: rows, ..input };
            let gate = Epilogue::Gate(self.activation);
            G::multiply(&self.gates_and_ups[expert], own, gate, hidden, pass)?;
            G::multiply(&self.downs[expert], Input::plain(hidden), Epilogue::Store, rows, pass)?;
        }
        Ok(())
    }
}
