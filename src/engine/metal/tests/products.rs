//! `gemv` and `gemm` against plain sums over the weights that candle dequantizes.

use super::{dot, emulator, random_values, random_weights, relative_error};
use crate::engine::blueprint::Activation;
use crate::engine::gpu::{Address, Choice, Epilogue, Input, Norm, Phase, Variant};
use crate::engine::metal::library::Library;
use crate::engine::metal::projection::{Matrix, Output, Variants};
use crate::engine::metal::queue::Queue;
use crate::engine::metal::variants::{Method, VARIANTS};
use crate::gguf::TensorType;
use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::ops::RangeInclusive;

const EPSILON: f32 = 1e-5;
/// A tile of `gemm` holds its weights in f16.
const TOLERANCE: f32 = 3e-3;

#[derive(Clone, Copy, Debug)]
struct Trial {
    kind: TensorType,
    first_row: usize,
    rows: usize,
    columns: usize,
    tokens: usize,
    has_norm: bool,
    has_bias: bool,
    largest_input: f32,
    variant: Option<Variant<Method>>,
}

fn activate(activation: Activation, value: f32) -> f32 {
    let value = Tensor::new(value, &Device::Cpu).unwrap();
    let result = if activation == Activation::Silu { value.silu() } else { value.gelu() };
    result.unwrap().to_scalar().unwrap()
}

/// `epilogue_with` is given the address of the factors that one epilogue needs.
fn check(trial: Trial, epilogue_with: fn(Address) -> Epilogue, random: &mut impl Rng) {
    let Trial {
        kind,
        first_row,
        rows,
        columns,
        tokens,
        has_norm,
        has_bias,
        largest_input,
        variant,
    } = trial;
    let library = Library::Products { tensor_type_id: kind.id };
    let mut queue = Queue::open(Box::new(emulator()), &[library, Library::General]).unwrap();
    let choice = variant.into_iter().fold(Choice::plain(), |all, variant| all.with(kind, variant));
    let mut variants = Variants::plain();
    variants.switch_to(choice, &mut queue, (tokens, columns)).unwrap();
    let upload = |values: &[f32]| queue.upload(values).unwrap();

    let (bytes, weights) = random_weights(kind, (first_row + rows) * columns, random);
    let mut inputs = random_values(tokens * columns, random);
    inputs.iter_mut().for_each(|value| *value *= largest_input);
    let norm = random_values(if has_norm { columns } else { 0 }, random);
    let biases = random_values(if has_bias { first_row + rows } else { 0 }, random);
    let factors = random_values(tokens * rows, random);
    let epilogue = epilogue_with(upload(&factors));
    let stride = if epilogue.is_gate() { rows / 2 } else { rows };
    let before = random_values(tokens * stride, random);

    let mut expected = Vec::new();
    for (token, input) in inputs.chunks(columns).enumerate() {
        let mut input = input.to_vec();
        let rms = (dot(&input, &input) / columns as f32 + EPSILON).sqrt();
        input.iter_mut().zip(&norm).for_each(|(value, weight)| *value *= weight / rms);
        let product = |row: usize| {
            let row = first_row + row;
            dot(&weights[row * columns..], &input) + biases.get(row).unwrap_or(&0.0)
        };
        expected.extend((0..stride).map(|row| match epilogue {
            Epilogue::Store => product(row),
            Epilogue::Add => product(row) + before[token * stride + row],
            Epilogue::Gate(activation) => {
                activate(activation, product(row)) * product(stride + row)
            }
            Epilogue::TimesLayerInput(_) => {
                activate(Activation::Gelu, product(row)) * factors[token * rows + row]
            }
            Epilogue::Cap(cap) => cap * (product(row) / cap).tanh(),
            Epilogue::SquaredRelu => product(row).max(0.0).powi(2),
        }));
    }

    let weights = queue.upload(&bytes).unwrap();
    let biases = upload(&biases);
    let norm = Norm { weights: upload(&norm), epsilon: EPSILON };
    let output = Output { address: upload(&before), epilogue, tokens, stride, factor_stride: rows };
    Matrix { weights, biases, kind, first_row, rows, columns }
        .multiply(&queue, &variants, Input { values: upload(&inputs), norm }, output)
        .unwrap_or_else(|error| panic!("{trial:?}: {error:#}"));
    let mut ours = vec![0.0; expected.len()];
    queue.read(output.address, &mut ours).unwrap();
    let error = relative_error(&ours, &expected);
    assert!(error < TOLERANCE, "{trial:?}, epilogue {}: {error}", epilogue.number());
}

const EPILOGUES: [fn(Address) -> Epilogue; 7] = [
    |_| Epilogue::Store,
    |_| Epilogue::Add,
    |_| Epilogue::Gate(Activation::Silu),
    |_| Epilogue::Gate(Activation::Gelu),
    Epilogue::TimesLayerInput,
    |_| Epilogue::Cap(10.0),
    |_| Epilogue::SquaredRelu,
];

/// Checks each type with each epilogue, on a shape that is drawn anew each time.
fn check_random_shapes(variant: Option<Variant<Method>>, tokens: RangeInclusive<usize>) {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    for (kind, epilogue) in
        TensorType::LOADABLE.into_iter().flat_map(|kind| EPILOGUES.map(|it| (kind, it)))
    {
        let block = kind.block_values.max(32);
        let is_gate = epilogue(Address::default()).is_gate();
        let trial = Trial {
            kind,
            first_row: random.random_range(0..3),
            rows: random.random_range(8..140usize).next_multiple_of(1 + usize::from(is_gate)),
            // Past 1,024 columns, each lane of `gemv` takes a second piece of any type.
            columns: block * random.random_range(1..=1280 / block),
            tokens: random.random_range(tokens.clone()),
            has_norm: random.random(),
            has_bias: random.random(),
            largest_input: 1.0,
            variant,
        };
        check(trial, epilogue, random);
    }
}

#[test]
fn every_type_and_epilogue_matches_plain_sums_with_partial_tiles() {
    [1..=1, 2..=8, 9..=70].into_iter().for_each(|tokens| check_random_shapes(None, tokens));
}

#[test]
fn so_does_every_variant_of_gemv() {
    let variants = VARIANTS.iter().filter(|variant| variant.phase == Phase::Decode);
    variants.for_each(|variant| check_random_shapes(Some(*variant), 1..=3));
}

#[test]
fn so_does_every_variant_of_gemm() {
    let variants = VARIANTS.iter().filter(|variant| variant.phase == Phase::Prefill);
    variants.for_each(|variant| check_random_shapes(Some(*variant), 9..=100));
}

#[test]
fn activations_beyond_the_range_of_f16_do_not_overflow_in_whole_tiles_or_parts() {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(2);
    let variants = [None].into_iter().chain(VARIANTS.iter().copied().map(Some));
    for (variant, kind) in variants.flat_map(|it| [(it, TensorType::Q4_0), (it, TensorType::F16)]) {
        for (tokens, has_norm) in [(1, false), (1, true), (70, false), (70, true)] {
            let trial = Trial {
                kind,
                first_row: 0,
                rows: 72,
                columns: 96,
                tokens,
                has_norm,
                has_bias: false,
                largest_input: 1e6,
                variant,
            };
            EPILOGUES[..2].iter().for_each(|epilogue| check(trial, *epilogue, random));
        }
    }
}
