//! The shim, proven on kernels that are known to work on Apple's GPUs: two of candle's.

use super::{dot, emulator, random_values, random_weights, relative_error, upload};
use crate::engine::gpu::Grid;
use crate::engine::metal::driver::{Dispatch, Driver};
use crate::gguf::TensorType;
use crate::testing::candle_metal_source;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

/// Neither the rows nor the tokens fill their last tile.
const ROWS: usize = 104;
const COLUMNS: usize = 256;
const TOKENS: usize = 45;

/// The types and literals that these kernels use and ours do not.
const PRELUDE: &str = r#"
#include <metal_stdlib>
using namespace metal;
#pragma clang diagnostic ignored "-Wuser-defined-literals"
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef long int64_t;
typedef ulong uint64_t;
typedef float float2 __attribute__((ext_vector_type(2)));
typedef half half4x4[4][4];
struct float2x4 { float4 columns[2]; };
constexpr half operator""h(long double value) { return (half)(double)value; }
"#;

/// candle's text from `start` to the end of the item that `last` opens, with its `template` line.
fn item(start: &str, last: &str) -> String {
    let source = std::fs::read_to_string(candle_metal_source().join("quantized.metal")).unwrap();
    let mut first = source.find(start).unwrap();
    let line_before = source[..first - 1].rfind('\n').unwrap() + 1;
    if source[line_before..].starts_with("template") {
        first = line_before;
    }
    let opened = first + source[first..].find(last).unwrap();
    let closed = opened + source[opened..].find("\n}").unwrap() + 1;
    source[first..=closed + source[closed..].find('\n').unwrap()].to_owned()
}

/// Runs a Q4_0 product whose parameters are the weights, the inputs, the output and `scalars`.
fn error_of(items: &[String], kernel: &str, grid: Grid, scalars: &[usize]) -> f32 {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    let (bytes, weights) = random_weights(TensorType::Q4_0, ROWS * COLUMNS, random);
    let inputs = random_values(TOKENS * COLUMNS, random);
    let products = |input| weights.chunks(COLUMNS).map(move |row| dot(row, input));
    let expected: Vec<f32> = inputs.chunks(COLUMNS).flat_map(products).collect();

    let mut driver = emulator();
    let source = PRELUDE.to_owned() + &item("#define QK4_0", "typedef") + &items.concat();
    let pipeline = driver.compile(&source, &[kernel]).unwrap()[0];
    let mut ours = vec![0.0f32; expected.len()];
    let mut bind = |bytes: &[u8]| Some(upload(&mut driver, bytes));
    let inputs = &[bind(&bytes), bind(bytemuck::cast_slice(&inputs))];
    // Buffers are numbered inputs first, so the scalars after the output are bound as outputs.
    let mut outputs = vec![bind(bytemuck::cast_slice(&ours))];
    let (last, others) = scalars.split_last().unwrap();
    outputs.extend(others.iter().map(|scalar| bind(&scalar.to_le_bytes())));
    let arguments = &last.to_le_bytes();
    driver.dispatch(&Dispatch { pipeline, grid, inputs, outputs: &outputs, arguments }).unwrap();
    driver.wait().unwrap();
    driver.read(outputs[0].unwrap(), bytemuck::cast_slice_mut(&mut ours)).unwrap();
    relative_error(&ours, &expected)
}

#[test]
fn candles_simdgroup_matrix_product_gives_the_right_sums() {
    let items = [
        item("void dequantize_q4_0(", "{"),
        item("#define BLOCK_SIZE_M", "kernel void kernel_mul_mm("),
    ];
    let kernel = "kernel_mul_mm<half, half4x4, simdgroup_half8x8, block_q4_0, 2, dequantize_q4_0>";
    let grid = Grid::of([TOKENS.div_ceil(32), ROWS.div_ceil(64)], 128).with_shared_bytes(8192);
    let row_bytes = TensorType::Q4_0.bytes_for(COLUMNS);
    let scalars = [COLUMNS, 1, row_bytes, 0, 0, 1, 4, 4 * COLUMNS, 0, 0, ROWS, TOKENS, 1, 1];
    let error = error_of(&items, kernel, grid, &scalars);
    assert!(error < 1e-3, "{error}");
}

#[test]
fn candles_matrix_vector_product_gives_the_right_sums() {
    let items = [
        "#define N_SIMDWIDTH 32\n".to_owned(),
        item("inline float block_q_n_dot_y(device const block_q4_0", "{"),
        item("#define N_DST", "kernel void kernel_mul_mv_q4_0_f32("),
    ];
    let scalars = [COLUMNS, ROWS, 1, 0, 0, 0, COLUMNS, TOKENS, 1, 0, 0, 0, ROWS, TOKENS, 1, 1];
    let error =
        error_of(&items, "kernel_mul_mv_q4_0_f32", Grid::of([ROWS / 8, TOKENS], 64), &scalars);
    assert!(error < 1e-5, "{error}");
}
