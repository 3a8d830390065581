//! Random numbers, as a hash of launch, task, iteration and draw, so that a replay repeats them.

use std::f64::consts::TAU;

use super::{Expr, Real, recorder::recorder};
use crate::ir::{Binary, Op, Type};

/// A uniform random number in `[0, 1)`, new at each draw, in each iteration and in each launch.
/// The sequence is set by [`Runtime::seed`](crate::Runtime::seed), and is the same on all devices.
#[track_caller]
pub fn random<T: Real>() -> Expr<T> {
    let (key, counter) = next_counter();
    let [high, low] = threefry(key, counter);
    let fraction = |bits: Expr<u32>, width: i32| {
        (bits >> (32 - width)).cast::<i32>().cast::<T>() * 0.5f64.powi(width)
    };
    match T::TYPE {
        Type::F32 => fraction(high, 24),
        _ => fraction(high, 26) + fraction(low, 27) * 0.5f64.powi(26),
    }
}

/// A random number from the standard normal distribution; see [`random`].
#[track_caller]
pub fn random_normal<T: Real>() -> Expr<T> {
    let radius = (-2.0 * (1.0 - random::<T>()).ln()).sqrt();
    radius * (TAU * random::<T>()).cos()
}

#[track_caller]
fn next_counter() -> ([Expr<u32>; 2], [Expr<u32>; 2]) {
    let (task, terms) = recorder(|recorder| {
        let stream = recorder.streams[recorder.streams.len() - 1];
        let builder = &mut recorder.builder;
        let [launch, seed] = [0, 1].map(|half| builder.emit(Op::Argument(half), &[], Type::U32));
        let iteration = builder.cast(stream.iteration, Type::U32);
        let draws = builder.get(stream.draws);
        let one_more = builder.binary_with(Binary::Add, draws, 1);
        recorder.assign(stream.draws, stream.region, one_more);
        (stream.task, [launch, seed, iteration, draws].map(|value| recorder.term(value)))
    });
    let [launch, seed, iteration, draws] = terms.map(Expr::<u32>::new);
    ([launch, seed + task], [iteration, draws])
}

/// Threefry-2x32 (Salmon et al., SC 2011) with 20 rounds. It needs only 32-bit adds and shifts.
fn threefry(key: [Expr<u32>; 2], counter: [Expr<u32>; 2]) -> [Expr<u32>; 2] {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let schedule = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let (mut a, mut b) = (counter[0] + key[0], counter[1] + key[1]);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group + 1) % 2] {
            a += b;
            b = (b << rotation | b >> (32 - rotation)) ^ a;
        }
        a += schedule[group % 3];
        b += schedule[(group + 1) % 3] + group;
    }
    [a, b]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_gives_the_published_answer_for_zeros() {
        let words = threefry([Expr::zero(); 2], [Expr::zero(); 2]).map(Expr::constant);
        assert_eq!(words, [Some(0x6b20_0159), Some(0x99ba_4efe)]);
    }
}
