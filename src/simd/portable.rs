//! Plain arrays, for processors without an instruction set of their own here.

use std::array::from_fn;

use half::f16;

use super::Simd;
use super::extensions::Absent;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

macro_rules! lane_by_lane {
    ($vector:ty: $($name:ident($a:ident, $b:ident) $result:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, a: $vector, b: $vector) -> $vector {
            from_fn(|lane| {
                let $a = a[lane];
                let $b = b[lane];
                $result
            })
        }
    )+};
}

impl Simd for Portable {
    const NAME: &'static str = "portable";
    const LANES: usize = 4;
    type Floats = [f32; 4];
    type Words = [u32; 4];
    type Dots = Absent;
    type Bf16 = Absent;
    type ShortDots = Absent;

    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lane_by_lane! { [f32; 4]:
        add(a, b) a + b;
        sub(a, b) a - b;
        mul(a, b) a * b;
        div(a, b) a / b;
        max(a, b) if a > b { a } else { b };
        min(a, b) if a < b { a } else { b };
    }

    lane_by_lane! { [u32; 4]:
        and(a, b) a & b;
        or(a, b) a | b;
        xor(a, b) a ^ b;
        mul_words(a, b) a.wrapping_mul(b);
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn splat_word(self, value: u32) -> [u32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn shift_left(self, a: [u32; 4], bits: usize) -> [u32; 4] {
        a.map(|word| word << bits)
    }

    #[inline(always)]
    fn shift_right(self, a: [u32; 4], bits: usize) -> [u32; 4] {
        a.map(|word| word >> bits)
    }

    #[inline(always)]
    fn to_floats(self, a: [u32; 4]) -> [f32; 4] {
        a.map(|word| word as i32 as f32)
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: [u32; 4]) -> [u32; 4] {
        bytemuck::cast(bytemuck::cast::<_, [u8; 16]>(indices).map(|index| table[usize::from(index & 15)]))
    }

    #[inline(always)]
    fn gather(self, table: &[u32], indices: [u32; 4]) -> [u32; 4] {
        indices.map(|index| table[index as usize & (table.len() - 1)])
    }

    #[inline(always)]
    fn load_u8(self, bytes: &[u8]) -> [u32; 4] {
        from_fn(|lane| bytes[lane].into())
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8]) -> [u32; 4] {
        from_fn(|lane| bytes[lane] as i8 as u32)
    }

    #[inline(always)]
    fn load_u16(self, bytes: &[u8]) -> [u32; 4] {
        bytemuck::pod_read_unaligned::<[u16; 4]>(&bytes[..8]).map(u32::from)
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8]) -> [f32; 4] {
        bytemuck::pod_read_unaligned::<[f16; 4]>(&bytes[..8]).map(f16::to_f32_const)
    }

    #[inline(always)]
    fn dot(self, quants: &[[u32; 4]], _largest: u8, activations: &[u32]) -> [u32; 4] {
        let mut sums = [0i32; 16];
        for (&quants, &activations) in quants.iter().zip(activations) {
            let quants: [u8; 16] = bytemuck::cast(quants);
            let activations: [i8; 16] = bytemuck::cast([activations; 4]);
            for byte in 0..16 {
                sums[byte] += i32::from(i16::from(quants[byte]) * i16::from(activations[byte]));
            }
        }
        from_fn(|lane| sums[4 * lane..][..4].iter().sum::<i32>() as u32)
    }
}
