//! Every kernel against a naive version, on every instruction set that this CPU has.

use super::attention::{HeadCache, Query, SPAN, finish, partial_length};
use super::parallel::Tile;
use super::*;
use crate::engine::blueprint::{Activation, Pairing};
use crate::gguf::TensorType;
use crate::testing::seeded;
use half::{bf16, f16};
use proptest::prelude::*;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

fn floats(random: &mut Random, count: usize, bound: f32) -> Vec<f32> {
    (0..count).map(|_| random.random_range(-bound..bound)).collect()
}

#[track_caller]
fn assert_close(found: f32, exact: f64, tolerance: f64, isa: Isa) {
    assert!(
        (f64::from(found) - exact).abs() <= tolerance,
        "{found} is not {exact} on {}",
        isa.name()
    );
}

/// Any bytes at all, or the same extreme byte throughout, but for scales that are finite.
fn file_rows(random: &mut Random, kind: TensorType, values: usize) -> Vec<u8> {
    let extreme =
        *[None, None, Some(0x00), Some(0x7f), Some(0x80), Some(0xff)].choose(random).unwrap();
    let data =
        (0..kind.bytes_for(values)).map(|_| extreme.unwrap_or_else(|| random.random())).collect();
    with_finite_scales(random, kind, data)
}

fn with_finite_scales(random: &mut Random, kind: TensorType, mut data: Vec<u8>) -> Vec<u8> {
    for block in data.chunks_exact_mut(kind.block_bytes) {
        let [a, b] = [(); 2].map(|()| {
            *[65504.0, 1e-7, 0.0, 1.0, 1.0, 1.0].choose(random).unwrap()
                * random.random_range(-1.0..1.0f32)
        });
        let halves = [f16::from_f32(a).to_le_bytes(), f16::from_f32(b).to_le_bytes()];
        match kind {
            TensorType::F32 => block.copy_from_slice(&a.to_le_bytes()),
            TensorType::BF16 => block.copy_from_slice(&bf16::from_f32(a).to_le_bytes()),
            TensorType::Q2_K => block[80..].copy_from_slice(halves.as_flattened()),
            TensorType::Q3_K => block[108..].copy_from_slice(&halves[0]),
            TensorType::Q6_K => block[208..].copy_from_slice(&halves[0]),
            TensorType::Q4_1 | TensorType::Q5_1 | TensorType::Q4_K | TensorType::Q5_K => {
                block[..4].copy_from_slice(halves.as_flattened())
            }
            _ => block[..2].copy_from_slice(&halves[0]),
        }
    }
    data
}

fn rounded_to_8_bits(values: &[f32]) -> Vec<f32> {
    let round_block =
        |block: &[f32]| {
            let scale = block.iter().fold(0f32, |largest, value| largest.max(value.abs())) / 127.0;
            block
                .iter()
                .map(|value| {
                    if scale == 0.0 {
                        0.0
                    } else {
                        (value * (1.0 / scale)).round_ties_even() * scale
                    }
                })
                .collect::<Vec<_>>()
        };
    values.chunks(32).flat_map(round_block).collect()
}

fn pack(isa: Isa, kind: TensorType, columns: usize, source: &[u8]) -> (Packed, Vec<u8>) {
    let (format, row_bytes) = (Format::of(kind).unwrap(), kind.bytes_for(columns));
    let packed = Packed { isa, format, rows: source.len() / row_bytes, columns, offset: 0 };
    let mut buffer = vec![0; packed.bytes()];
    let strips = buffer.chunks_exact_mut(packed.strip_bytes());
    for (rows, strip) in source.chunks(isa.strip_rows() * row_bytes).zip(strips) {
        format.pack_strip(isa, rows, row_bytes, strip);
    }
    (packed, buffer)
}

/// A row of products for each input, padded to whole strips.
fn multiply(pool: &Pool, packed: &Packed, buffer: &[u8], inputs: &[&[f32]]) -> Vec<f32> {
    let (tokens, width) = (inputs.len(), packed.rows.next_multiple_of(WIDEST_STRIP));
    let mut activations =
        Activations::new(packed.isa, pool, tokens, packed.columns, &[packed.format]).unwrap();
    activations
        .fill(pool, tokens, packed.columns, |token, floats| floats.copy_from_slice(inputs[token]));
    let mut output = vec![f32::NAN; tokens * width];
    Tile::of(&mut output, tokens, width).for_each_piece(
        pool,
        tokens,
        // Enough strips that the streams have several each, and not all as many.
        9 * WIDEST_STRIP,
        |mut piece| packed.multiply(buffer, piece.columns.start, &activations, &mut piece),
    );
    output
}

fn check_product(
    random: &mut Random,
    kind: TensorType,
    rows: usize,
    columns: usize,
    tokens: usize,
) {
    let source = file_rows(random, kind, rows * columns);
    let exact = kind.dequantize(&source).unwrap();
    let input = |_| match random.random_range(0..6) {
        0 => vec![*[-3e4, 0.0, 3e4].choose(random).unwrap(); columns],
        1 => floats(random, columns, 1e-12),
        _ => floats(random, columns, 4.0),
    };
    let inputs: Vec<Vec<f32>> = (0..tokens).map(input).collect();

    let pool = Pool::new(2).unwrap();
    for isa in Isa::with_any_streams() {
        let (packed, buffer) = pack(isa, kind, columns, &source);
        let output = multiply(
            &pool,
            &packed,
            &buffer,
            &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        );
        let width = rows.next_multiple_of(WIDEST_STRIP);

        let seen: Vec<_> = inputs
            .iter()
            .map(
                |input| {
                    if kind.block_values == 1 { input.clone() } else { rounded_to_8_bits(input) }
                },
            )
            .collect();
        for (row, exact) in exact.chunks(columns).enumerate() {
            let largest =
                f64::from(exact.iter().fold(0f32, |largest, weight| largest.max(weight.abs())));
            let mut unpacked = vec![f32::NAN; columns];
            packed.unpack_row(&buffer, row, &mut unpacked);
            unpacked.iter().zip(exact).for_each(|(found, exact)| {
                assert_close(*found, f64::from(*exact), 1e-6 * largest, isa)
            });
            for (token, input) in seen.iter().enumerate() {
                let sum = exact
                    .iter()
                    .zip(input)
                    .map(|(weight, value)| f64::from(*weight) * f64::from(*value))
                    .sum();
                let mass: f64 = input.iter().map(|value| f64::from(value.abs())).sum();
                assert_close(output[token * width + row], sum, 1e-5 * largest * mass, isa);
            }
        }
    }
}

fn naive_attention(query: &[f32], keys: &[Vec<f32>], values: &[Vec<f32>], scale: f32) -> Vec<f64> {
    let stored = |value: &f32| f16::from_f32(*value).to_f64();
    let score = |key: &Vec<f32>| {
        f64::from(scale)
            * key.iter().zip(query).map(|(k, q)| stored(k) * f64::from(*q)).sum::<f64>()
    };
    let largest = keys.iter().map(score).fold(f64::MIN, f64::max);
    let weights: Vec<f64> = keys.iter().map(|key| (score(key) - largest).exp()).collect();
    (0..query.len())
        .map(|index| {
            weights
                .iter()
                .zip(values)
                .map(|(weight, value)| weight * stored(&value[index]))
                .sum::<f64>()
                / weights.iter().sum::<f64>()
        })
        .collect()
}

#[test]
fn the_largest_sums_of_every_type_do_not_overflow() {
    const COLUMNS: usize = 256;
    let (random, pool) = (&mut Random::seed_from_u64(1), Pool::new(1).unwrap());
    // A quad and one more, each of which rounds to 127 or to -127 throughout.
    let signs = [1.0, -1.0, 1.0, -1.0, 1.0];
    let inputs = signs.map(|sign| [sign; COLUMNS]);
    for kind in TensorType::LOADABLE {
        let source = [0x00, 0x7f, 0x80, 0xff]
            .map(|byte| with_finite_scales(random, kind, vec![byte; kind.bytes_for(COLUMNS)]))
            .concat();
        let exact = kind.dequantize(&source).unwrap();
        for isa in Isa::available() {
            let (packed, buffer) = pack(isa, kind, COLUMNS, &source);
            let output =
                multiply(&pool, &packed, &buffer, &inputs.each_ref().map(|input| &input[..]));
            for (products, sign) in output.chunks(WIDEST_STRIP).zip(signs) {
                for (found, row) in products.iter().zip(exact.chunks(COLUMNS)) {
                    let weights = || row.iter().map(|weight| f64::from(sign * weight));
                    assert_close(
                        *found,
                        weights().sum(),
                        1e-4 * weights().map(f64::abs).sum::<f64>(),
                        isa,
                    );
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn a_tokens_products_are_the_same_bits_alone_and_in_a_chunk(seed: u64, tokens in prop_oneof![2..11usize, 15..45usize]) {
        const ROWS: usize = 2 * WIDEST_STRIP;
        const COLUMNS: usize = 768;
        let (random, pool) = (&mut Random::seed_from_u64(seed), Pool::new(1).unwrap());
        for kind in TensorType::LOADABLE {
            let (source, inputs) = (file_rows(random, kind, ROWS * COLUMNS), floats(random, tokens * COLUMNS, 4.0));
            for isa in Isa::available() {
                let (packed, buffer) = pack(isa, kind, COLUMNS, &source);
                let products = |inputs: &[f32]| multiply(&pool, &packed, &buffer, &inputs.chunks(COLUMNS).collect::<Vec<_>>());
                let alone: Vec<f32> = inputs.chunks(COLUMNS).flat_map(products).collect();
                prop_assert!(products(&inputs) == alone, "{kind} on {}", isa.name());
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn products_match_dequantized_weights(seed: u64, rows in 1..70usize, blocks in 1..4usize, tokens in 1..20usize) {
        let random = &mut Random::seed_from_u64(seed);
        for kind in TensorType::LOADABLE {
            let columns = if kind.block_values == 1 { random.random_range(1..100) } else { blocks * (random.random_range(1..8usize) * 32).next_multiple_of(kind.block_values) };
            check_product(random, kind, rows, columns, tokens);
        }
    }

    #[test]
    fn a_single_token_gets_every_row_however_the_strips_fall_among_streams(seed: u64, rows in 70..600usize) {
        let random = &mut Random::seed_from_u64(seed);
        for (kind, columns) in [(TensorType::Q4_0, 96), (TensorType::Q6_K, 512), (TensorType::F16, 21)] {
            check_product(random, kind, rows, columns, 1);
        }
    }

    #[test]
    fn attention_matches_a_plain_softmax(seed: u64, size in 1..100usize, positions in 1..3 * SPAN, count in 1..20usize, scale in prop_oneof![Just(0.1f32), Just(30.0)]) {
        let random = &mut Random::seed_from_u64(seed);
        let [keys, values, heads] = [positions, positions, count].map(|rows| (0..rows).map(|_| floats(random, size, 2.0)).collect::<Vec<_>>());
        let ranges: Vec<_> = (0..count).map(|_| random.random_range(0..positions)).collect::<Vec<_>>().into_iter().map(|start| start..random.random_range(start..positions) + 1).collect();
        let cut = random.random_range(0..=positions);
        for isa in Isa::with_any_streams() {
            let mut cache = HeadCache::for_heads(&Pool::new(1).unwrap(), 1, isa, size, positions + 9).unwrap().remove(0);
            (0..positions).for_each(|position| cache.store(position, &keys[position], &values[position]));
            // What an earlier run left behind.
            (positions..positions + 9).for_each(|position| cache.store(position, &vec![f32::NAN; size], &vec![f32::NAN; size]));
            let pieces = [0..cut, cut..positions].map(|piece| {
                let mut partials = vec![vec![f32::NAN; partial_length(size)]; count];
                let clip = |position: usize| position.clamp(piece.start, piece.end);
                let queries = heads.iter().zip(&ranges).zip(&mut partials).map(|((head, range), partial)| Query { head, visible: clip(range.start)..clip(range.end), partial });
                cache.attend(scale, &mut queries.collect::<Vec<_>>());
                partials
            });
            for (index, range) in ranges.iter().enumerate() {
                let mut output = vec![f32::NAN; size];
                finish(isa, pieces.iter().map(|partials| &partials[index][..]), &mut output);
                let exact = naive_attention(&heads[index], &keys[range.clone()], &values[range.clone()], scale);
                output.iter().zip(exact).for_each(|(found, exact)| assert_close(*found, exact, 1e-5 + 3e-5 * f64::from(scale), isa));
            }
        }
    }

    #[test]
    fn row_operations_match_their_definitions(seed: u64, pairs in 1..90usize, bound in prop_oneof![Just(1e-3f32), Just(5.0), Just(1e4)]) {
        let random = &mut Random::seed_from_u64(seed);
        let (x, y) = (floats(random, 2 * pairs, bound), floats(random, 2 * pairs, 1.0));
        let (wide_x, wide_y) = (|index: usize| f64::from(x[index]), |index: usize| f64::from(y[index]));
        for isa in Isa::available() {
            let check = |kernel: &dyn Fn(&mut [f32]), exact: &dyn Fn(usize) -> f64| {
                let mut found = x.clone();
                kernel(&mut found);
                found.iter().enumerate().for_each(|(index, found)| assert_close(*found, exact(index), 1e-6 * (f64::from(bound) + 2.0 * exact(index).abs()), isa));
            };
            let rms = ((0..x.len()).map(|index| wide_x(index).powi(2)).sum::<f64>() / x.len() as f64 + 1e-5).sqrt();
            check(&|row| elementwise::normalize(isa, row, &y, 1e-5), &|i| wide_x(i) / rms * wide_y(i));
            check(&|row| elementwise::add_scaled(isa, row, &y, 0.5), &|i| wide_x(i) + 0.5 * wide_y(i));
            check(&|row| elementwise::add_product(isa, row, &x, &y), &|i| wide_x(i) + wide_x(i) * wide_y(i));
            check(&|row| elementwise::multiply(isa, row, &y), &|i| wide_x(i) * wide_y(i));
            check(&|row| elementwise::gate(isa, Activation::Silu, &x, &y, row), &|i| wide_x(i) / (1.0 + (-wide_x(i)).exp()) * wide_y(i));
            let gelu = |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
            check(&|row| elementwise::gate(isa, Activation::Gelu, &x, &y, row), &|i| gelu(wide_x(i)) * wide_y(i));
            for pairing in [Pairing::Interleaved, Pairing::Halves] {
                check(&|row| elementwise::rotate(isa, pairing, row, &y[..pairs], &y[pairs..]), &|i| {
                    let (pair, partner) = if pairing == Pairing::Halves { (i % pairs, (i + pairs) % (2 * pairs)) } else { (i / 2, i ^ 1) };
                    wide_x(i) * wide_y(pair) + wide_x(partner) * wide_y(pairs + pair) * if partner > i { -1.0 } else { 1.0 }
                });
            }
        }
    }

    #[test]
    fn argmax_takes_the_first_unmasked_best_and_refuses_what_is_not_finite(mut values in prop::collection::vec((-300..300i16).prop_map(f32::from), 3..3000), at: prop::sample::Index) {
        let pool = Pool::new(2).unwrap();
        let mut ranked: Vec<u32> = (0..values.len() as u32).collect();
        ranked.sort_by(|a, b| values[*b as usize].total_cmp(&values[*a as usize]));
        for isa in Isa::available() {
            (0..3).for_each(|masked| assert_eq!(elementwise::masked_argmax(isa, &pool, &values, &ranked[..masked]), Some(ranked[masked])));
        }
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            *at.get_mut(&mut values) = bad;
            prop_assert!(Isa::available().into_iter().all(|isa| elementwise::masked_argmax(isa, &pool, &values, &[]).is_none()));
        }
    }

    #[test]
    fn pieces_cover_a_tile_exactly_once(rows in 1..20usize, stride in 1..50usize, height in 1..9usize, width in 1..9usize, left in 0..50usize) {
        let mut grid = vec![0; (rows + 1) * stride];
        Tile::of(&mut grid, rows, stride).within(left..99).for_each_piece(&Pool::new(3).unwrap(), height, width, |piece| piece.into_rows().flatten().for_each(|visits| *visits += 1));
        prop_assert!(grid.iter().enumerate().all(|(index, visits)| *visits == i32::from(index / stride < rows && index % stride >= left)));
    }
}
