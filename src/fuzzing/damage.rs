//! A small seeded fuzzer. Inputs that get through are damaged again, so a long run reaches deeper.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const QUICK_TRIES: usize = 2000;
const MOST_SURVIVORS: usize = 500;
const LONGEST_TRY: Duration = Duration::from_secs(20);
/// The first `NUMBERS` can stand for a number in JSON.
const WORDS: [&[u8]; 16] = [
    b"0",
    b"-1",
    b"1e308",
    b"1e-308",
    b"4294967295",
    b"18446744073709551615",
    b"null",
    b"[]",
    b"{}",
    b"\"\"",
    b"\r\n",
    b"\xc3",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x01\0\0\0",
];
const NUMBERS: usize = 7;

/// Feeds `target` damaged copies of the seeds: a few thousand, or for `FUZZ_SECONDS`. It must never
/// panic or dawdle. It says whether it accepted each, and the number of those is returned.
pub fn fuzz(seeds: &[&[u8]], mut target: impl FnMut(&[u8]) -> bool) -> usize {
    let seconds = std::env::var("FUZZ_SECONDS").ok().map(|seconds| seconds.parse::<u64>().unwrap());
    let (mut random, start) = (Random::seed_from_u64(1), Instant::now());
    let (mut tries, mut accepted, mut survivors) = (0, 0, Vec::<Vec<u8>>::new());
    while seconds.map_or(tries < QUICK_TRIES, |seconds| start.elapsed().as_secs() < seconds) {
        let mut input = match survivors.choose(&mut random) {
            Some(survivor) if random.random_bool(0.7) => survivor.clone(),
            _ => seeds.choose(&mut random).unwrap().to_vec(),
        };
        (0..random.random_range(1..5)).for_each(|_| damage(&mut input, &mut random));
        let before = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)));
        assert!(
            outcome.is_ok() && before.elapsed() < LONGEST_TRY,
            "try {tries}: {}",
            input.escape_ascii()
        );
        tries += 1;
        if let Ok(true) = outcome {
            accepted += 1;
            if survivors.len() == MOST_SURVIVORS {
                survivors.swap_remove(random.random_range(0..MOST_SURVIVORS));
            }
            survivors.push(input);
        }
    }
    println!("{tries} inputs, {accepted} accepted");
    accepted
}

fn damage(input: &mut Vec<u8>, random: &mut Random) {
    let at = random.random_range(0..=input.len());
    let (word, end) =
        (*WORDS.choose(random).unwrap(), input.len().min(at + random.random_range(0..12)));
    // Whole numbers are swapped most often, since that keeps JSON readable.
    let (place, with) = match (random.random_range(0..8), next_number(input, at)) {
        (0..4, Some(number)) => (number, WORDS[..NUMBERS].choose(random).unwrap().to_vec()),
        (0..5, _) => (at..input.len().min(at + word.len()), word.to_vec()),
        (5, _) => (at..input.len().min(at + 1), vec![random.random()]),
        (6, _) => (at..end, word.to_vec()),
        _ => (at..at, input[at..end].repeat(3)),
    };
    input.splice(place, with);
}

fn next_number(input: &[u8], from: usize) -> Option<std::ops::Range<usize>> {
    let starts_number =
        |at: &usize| input[*at].is_ascii_digit() && b":[, ".contains(&input[at - 1]);
    let start = (from.max(1)..input.len()).find(starts_number)?;
    let length = input[start..].iter().take_while(|byte| b"0123456789.e-".contains(byte)).count();
    Some(start..start + length)
}
