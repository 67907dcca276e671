//! Each fault that the emulator promises to find, planted in a kernel of a few lines.

use super::{emulator, upload};
use crate::engine::gpu::Grid;
use crate::engine::metal::driver::{Dispatch, Driver};
use anyhow::Result;

const BARRIER: &str = "threadgroup_barrier(mem_flags::mem_threadgroup);";

/// Runs `body` with an input and an output of 64 floats each, and gives the output.
fn run(body: &str, grid: Grid) -> Result<[f32; 64]> {
    let source = format!(
        "#include <metal_stdlib>
        using namespace metal;
        kernel void trial(device float *input, device float *output, constant uint &unused,
                          threadgroup float *tile [[threadgroup(0)]],
                          uint index [[thread_index_in_threadgroup]]) {{ {body} }}"
    );
    let mut driver = emulator();
    let pipeline = driver.compile(&source, &["trial"])?[0];
    let mut values: [f32; 64] = std::array::from_fn(|index| index as f32);
    let [input, output] = [(); 2].map(|()| upload(&mut driver, bytemuck::cast_slice(&values)));
    let inputs = &[Some(input)];
    let outputs = &[Some(output)];
    driver.dispatch(&Dispatch { pipeline, grid, inputs, outputs, arguments: &[0; 4] })?;
    assert!(driver.read(output, &mut []).is_err(), "the host may not read before a wait");
    driver.wait()?;
    driver.read(output, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

fn one_group() -> Grid {
    Grid::of([1, 1], 64).with_shared_bytes(256)
}

#[track_caller]
fn fails(body: &str, grid: Grid, words: &str) {
    let fault = format!("{:#}", run(body, grid).unwrap_err());
    assert!(fault.contains(words), "{body}: {fault}");
}

#[test]
fn a_sound_kernel_runs() {
    let body = format!("tile[index] = input[index]; {BARRIER} output[index] = tile[63 - index];");
    assert_eq!(run(&body, one_group()).unwrap(), std::array::from_fn(|index| 63.0 - index as f32));
}

#[test]
fn a_bad_access_stops_the_kernel() {
    for (body, words) in [
        ("output[index] = input[index + 1];", "thread 63 makes an access out of bounds"),
        ("output[(int)index - 1] = 1;", "thread 0 makes an access out of bounds"),
        ("tile[index + 1] = 1;", "out of bounds"),
        ("output[index] = tile[index];", "nothing has written"),
        ("input[index] = 1;", "declared as an input"),
        ("output[index] = (*(device float4 *)(input + 1))[0];", "not aligned"),
    ] {
        fails(body, one_group(), words);
    }
}

#[test]
fn a_race_is_found_whichever_thread_runs_first() {
    for body in [
        "tile[index] = 1; output[index] = tile[index / 2];",
        "output[index] = 2 * output[(index + 1) % 64];",
        // This barrier orders threadgroup memory only.
        &format!("output[index] = 1; {BARRIER} tile[index] = output[63 - index];"),
    ] {
        fails(body, one_group(), "a race");
    }
    fails("output[index] += 1;", Grid::of([2, 1], 64), "a race");
}

#[test]
fn every_thread_must_reach_a_barrier_and_every_lane_a_simd_function() {
    fails(&format!("if (index < 32) {BARRIER}"), one_group(), "not every simdgroup");
    fails("if (index < 5) output[index] = simd_sum(1.0f);", one_group(), "not every lane");
}

#[test]
fn a_limit_that_is_passed_stops_the_dispatch() {
    run("", Grid::of([1, 1], 256).with_shared_bytes(32 << 10)).unwrap();
    fails("", Grid::of([1, 1], 288), "pass the limit of 256");
    fails("", one_group().with_shared_bytes((32 << 10) + 16), "pass the limit of 32 KiB");
}
