//! Every instruction set of this processor against scalar arithmetic, a lane at a time.

use std::array::from_fn;
use std::io::Write;

use bytemuck::{Pod, bytes_of, cast_slice, pod_read_unaligned};
use half::f16;

use super::*;

#[test]
fn portable() {
    check(Portable);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn x86() {
    or_skip(Avx2::NAME, Avx2::detect()).into_iter().for_each(check);
    or_skip(Avx512::NAME, Avx512::detect()).into_iter().for_each(check);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn vnni() {
    check_dots::<Avx2>();
    check_dots::<Avx512>();
}

#[cfg(target_arch = "x86_64")]
#[test]
fn short_dots() {
    type Shorts = <Avx2 as Simd>::ShortDots;
    let Some(dots) = or_skip(Shorts::NAME, Shorts::detect()) else { return };
    let mut random = random_words();
    for round in 0..200 {
        for (largest, zero) in [(16, 0), (24, 0), (32, 0), (64, 0), (127, 0), (240, 127), (255, 128)] {
            // First the extremes, which a sum that stays too long in 16 bits would not survive.
            let mut pick = |least: i32, most: i32, extreme: u32| match round {
                0..4 => [least, most][(round >> extreme) & 1],
                _ => least + (random() % (most - least + 1) as u32) as i32,
            };
            let quants: [[[u8; 32]; 8]; 2] =
                from_fn(|_| from_fn(|_| from_fn(|_| pick(0, largest.into(), 0) as u8)));
            let activations: [[i8; 32]; 4] = from_fn(|_| from_fn(|_| pick(-127, 127, 1) as i8));
            let packed: [[u32; 8]; 4] = bytemuck::cast(activations);
            let centered = quants.map(|words| dots.center(bytemuck::cast(words), zero));
            for words in [0..8, 0..4, 4..8] {
                let tiles = centered.each_ref().map(|tile| &tile[words.clone()]);
                let tokens = packed.each_ref().map(|own| &own[words.clone()]);
                let found = dots.vectorize(|| match zero {
                    0 => dots.dots(largest, tiles, tokens),
                    _ => dots.signed_dots(tiles, tokens),
                });
                for (index, &found) in found.as_flattened().iter().enumerate() {
                    let product = |lane: usize, byte: usize| {
                        (i32::from(quants[index % 2][byte / 4][4 * lane + byte % 4]) - i32::from(zero))
                            * i32::from(activations[index / 2][byte])
                    };
                    let bytes = 4 * words.start..4 * words.end;
                    assert_lanes(found, |lane| bytes.clone().map(|byte| product(lane, byte)).sum::<i32>());
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn bf16() {
    type Bf16 = <Avx512 as Simd>::Bf16;
    let Some(pairs) = or_skip(Bf16::NAME, Bf16::detect()) else { return };
    let mut random = random_words();
    // Small integers, whose products are exact.
    let [a, b, sums]: [[f32; 2 * MAX_LANES]; 3] = from_fn(|_| from_fn(|_| f32::from(random() as i8)));
    let [x, y] = [a, b].map(|values| vector(&values.map(half::bf16::from_f32)));
    let found = pairs.vectorize(|| pairs.add_pairs(x, y, vector(&sums)));
    assert_lanes(found, |lane| sums[lane] + a[2 * lane] * b[2 * lane] + a[2 * lane + 1] * b[2 * lane + 1]);
}

#[cfg(target_arch = "aarch64")]
#[test]
fn neon() {
    check(Neon::detect().expect("this test needs the dot-product extension"));
}

#[cfg(target_arch = "aarch64")]
#[test]
fn i8mm() {
    check_dots::<Neon>();
}

/// No machine has every set, so CI may skip one too.
fn or_skip<T>(name: &str, detected: Option<T>) -> Option<T> {
    if detected.is_none() {
        // The harness would swallow `eprintln!` in a test that passes.
        writeln!(std::io::stderr().lock(), "skipped: {name}: this processor lacks it").unwrap();
    }
    detected
}

fn random_words() -> impl FnMut() -> u32 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) as u32
    }
}

fn check_dots<S: Simd>() {
    let Some(dots) = or_skip(S::Dots::NAME, S::Dots::detect()) else { return };
    let mut random = random_words();
    for round in 0..500 {
        // First the largest products.
        let quants: [[Lanes; 8]; 2] =
            from_fn(|_| from_fn(|_| from_fn(|_| if round == 0 { !0 } else { random() })));
        let activations: [[u32; 8]; 4] =
            from_fn(|_| from_fn(|_| if round == 0 { 0x8181_8181 } else { random() }));
        let starts: [i32; 4] = from_fn(|_| random() as i32 / 2);
        let raise = if round % 2 == 0 { 0 } else { 120 };
        let quants = quants.map(|words| {
            words.map(|lanes| lanes.map(|word| if raise == 0 { word } else { word & 0x7f7f_7f7f }))
        });
        let arranged = quants.map(|words| dots.arrange(words.map(|lanes| vector(&lanes)), raise));
        for words in [0..8, 0..4, 4..8] {
            let tiles = arranged.each_ref().map(|tile| &tile[words.clone()]);
            let tokens = activations.each_ref().map(|own| &own[words.clone()]);
            for (index, &found) in
                dots.vectorize(|| dots.dots(starts, tiles, tokens)).as_flattened().iter().enumerate()
            {
                let product = |lane: usize, byte: usize| {
                    i32::from(quants[index % 2][byte / 4][lane].to_le_bytes()[byte % 4] + raise)
                        * i32::from(bytes_of(&activations[index / 2])[byte] as i8)
                };
                let bytes = 4 * words.start..4 * words.end;
                assert_lanes(found, |lane| {
                    bytes.clone().fold(starts[index / 2], |sum, byte| sum + product(lane, byte))
                });
            }
        }
    }
}

fn check<S: Simd>(simd: S) {
    let mut random = random_words();
    for _ in 0..2000 {
        let words: [Lanes; 8] = from_fn(|_| from_fn(|_| random()));
        simd.vectorize(|| {
            check_floats(simd, &words);
            check_selection(simd, &words);
            check_words(simd, &words);
            check_dot(simd, &words, from_fn(|_| random()));
        });
    }
}

type Lanes = [u32; MAX_LANES];

fn vector<V: Pod>(lanes: &impl Pod) -> V {
    pod_read_unaligned(&bytes_of(lanes)[..size_of::<V>()])
}

#[track_caller]
fn assert_lanes<V: Pod, T: Pod + PartialEq + std::fmt::Debug>(found: V, expected: impl Fn(usize) -> T) {
    for (lane, &found) in cast_slice::<V, T>(&[found]).iter().enumerate() {
        #[allow(clippy::eq_op, reason = "NaN is unequal to itself")]
        let both_nan = found != found && expected(lane) != expected(lane);
        assert!(found == expected(lane) || both_nan, "lane {lane}: {found:?}, not {:?}", expected(lane));
    }
}

fn check_floats<S: Simd>(simd: S, words: &[Lanes; 8]) {
    // Small integers, whose products are exact with or without fusing.
    let float = |word: u32| if word.is_multiple_of(50) { f32::NAN } else { f32::from(word as i8) };
    let [a, b, c] = from_fn(|operand| words[operand].map(float));
    let [x, y, z] = [a, b, c].map(|lanes| simd.load(&lanes));
    assert_lanes(simd.splat(a[0]), |_| a[0]);
    assert_lanes(simd.add(x, y), |lane| a[lane] + b[lane]);
    assert_lanes(simd.sub(x, y), |lane| a[lane] - b[lane]);
    assert_lanes(simd.mul(x, y), |lane| a[lane] * b[lane]);
    assert_lanes(simd.div(x, y), |lane| a[lane] / b[lane]);
    assert_lanes(simd.mul_add(x, y, z), |lane| a[lane] * b[lane] + c[lane]);
    assert_lanes(simd.max(x, y), |lane| if a[lane] > b[lane] { a[lane] } else { b[lane] });
    assert_lanes(simd.min(x, y), |lane| if a[lane] < b[lane] { a[lane] } else { b[lane] });
}

fn check_selection<S: Simd>(simd: S, words: &[Lanes; 8]) {
    let float = |word: u32| [-1.5, -0.0, 0.0, 1e-42, 2.0, f32::MAX][word as usize % 6];
    let [a, b] = from_fn(|operand| words[operand].map(float));
    let chosen = simd.select_less(simd.load(&a), simd.load(&b), vector(&words[2]), vector(&words[3]));
    assert_lanes(chosen, |lane| words[if a[lane] < b[lane] { 2 } else { 3 }][lane]);
}

fn check_words<S: Simd>(simd: S, words: &[Lanes; 8]) {
    let [a, b, ..] = *words;
    let bytes = bytes_of(&words[2]);
    let x = vector(&a);
    let y = vector(&b);
    let bits = words[3][0] as usize % 32;
    let short = |lane: usize| u16::from_le_bytes([bytes[2 * lane], bytes[2 * lane + 1]]);
    assert_lanes(simd.splat_word(a[0]), |_| a[0]);
    assert_lanes(simd.and(x, y), |lane| a[lane] & b[lane]);
    assert_lanes(simd.or(x, y), |lane| a[lane] | b[lane]);
    assert_lanes(simd.xor(x, y), |lane| a[lane] ^ b[lane]);
    assert_lanes(simd.mul_words(x, y), |lane| a[lane].wrapping_mul(b[lane]));
    assert_lanes(simd.shift_left(x, bits), |lane| a[lane] << bits);
    assert_lanes(simd.shift_right(x, bits), |lane| a[lane] >> bits);
    assert_lanes(simd.to_floats(x), |lane| a[lane] as i32 as f32);
    assert_lanes(simd.gather(&b, x), |lane| b[a[lane] as usize % b.len()]);
    assert_lanes(simd.load_u8(bytes), |lane| u32::from(bytes[lane]));
    assert_lanes(simd.load_i8(bytes), |lane| i32::from(bytes[lane] as i8));
    assert_lanes(simd.load_u16(bytes), |lane| u32::from(short(lane)));
    assert_lanes(simd.load_f16(bytes), |lane| f16::from_bits(short(lane)).to_f32_const());
    let nibbles = simd.and(x, simd.splat_word(0x0f0f_0f0f));
    assert_lanes(simd.look_up(vector(&words[2]), nibbles), |byte| {
        bytes[usize::from(bytes_of(&a)[byte] & 15)]
    });
}

fn check_dot<S: Simd>(simd: S, words: &[Lanes; 8], activations: [u32; 8]) {
    // Now and then the extremes, which a sum in 16 bits would not survive.
    let extreme = activations[0].is_multiple_of(4);
    let activation = |byte: i8| if extreme { -127 } else { byte.max(-127) };
    let activations = bytemuck::cast::<_, [i8; 32]>(activations).map(activation);
    for (largest, count) in [(3, 8), (15, 8), (31, 8), (63, 4), (63, 8), (127, 8), (255, 4), (255, 8)] {
        let quant = |word: u32| if extreme { !0 } else { word } & (u32::from(largest) * 0x0101_0101);
        let quants = words.map(|lanes| lanes.map(quant));
        let product = |lane: usize, index: usize| {
            i32::from(quants[index / 4][lane].to_le_bytes()[index % 4]) * i32::from(activations[index])
        };
        let packed: [u32; 8] = bytemuck::cast(activations);
        let found = simd.dot(&quants.map(|lanes| vector(&lanes))[..count], largest, &packed[..count]);
        assert_lanes(found, |lane| (0..4 * count).map(|index| product(lane, index)).sum::<i32>());
    }
}
