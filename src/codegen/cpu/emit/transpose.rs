//! Shuffles between cells, as memory holds them, and a vector for each component.

use super::VectorEmitter;
use crate::codegen::llvm::Val;

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// Scalar `position` of each of the consecutive cells that `vectors` hold.
    pub(super) fn deinterleave(&self, vectors: &[Val<'ctx>], position: usize) -> Val<'ctx> {
        let (e, lanes, stride) = (&self.e, self.strategy.lanes, vectors.len());
        if stride.is_multiple_of(2) {
            let half = |pair: &[Val<'ctx>]| {
                e.shuffle(pair[0], pair[1], (0..lanes).map(|k| 2 * k + position % 2))
            };
            return self.deinterleave(&Vec::from_iter(vectors.chunks(2).map(half)), position / 2);
        }
        // With an odd stride no two of the wanted scalars are in the same lane, so blends collect them.
        let holds = |vector: usize, lane: usize| (vector * lanes + lane) % stride == position;
        let blended = self.blend(vectors, holds);
        e.shuffle(blended, blended, (0..lanes).map(|cell| (cell * stride + position) % lanes))
    }

    /// The vectors that hold consecutive cells made of these `components`.
    pub(super) fn interleave(&self, components: &[Val<'ctx>]) -> Vec<Val<'ctx>> {
        let (e, lanes, stride) = (&self.e, self.strategy.lanes, components.len());
        if stride.is_multiple_of(2) {
            let half = |parity| {
                self.interleave(&Vec::from_iter(components.iter().copied().skip(parity).step_by(2)))
            };
            let zip = |(even, odd): (Val<'ctx>, Val<'ctx>)| {
                [0, lanes / 2].map(|first| {
                    e.shuffle(even, odd, (0..lanes).map(|k| first + k / 2 + k % 2 * lanes))
                })
            };
            return half(0).into_iter().zip(half(1)).flat_map(zip).collect();
        }
        let spread = |(position, &component): (usize, &Val<'ctx>)| {
            let cell_in = |lane| {
                (0..lanes).find(|cell| (cell * stride + position) % lanes == lane).unwrap_or(0)
            };
            e.shuffle(component, component, (0..lanes).map(cell_in))
        };
        let spread: Vec<_> = components.iter().enumerate().map(spread).collect();
        (0..stride)
            .map(|vector| {
                self.blend(&spread, |position, lane| (vector * lanes + lane) % stride == position)
            })
            .collect()
    }

    /// Takes each lane from the one of `sources` that `holds` it.
    fn blend(&self, sources: &[Val<'ctx>], holds: impl Fn(usize, usize) -> bool) -> Val<'ctx> {
        let lanes = self.strategy.lanes;
        (1..sources.len()).fold(sources[0], |blended, source| {
            let picks =
                (0..lanes).map(|lane| if holds(source, lane) { lanes + lane } else { lane });
            self.e.shuffle(blended, sources[source], picks)
        })
    }

    /// Transposes each block of four lanes of four vectors. From components this gives cells: vector
    /// `k` has those of lanes `k`, `k + 4` and so on. From such cells it gives components.
    pub(super) fn transpose(&self, [a, b, c, d]: [Val<'ctx>; 4]) -> [Val<'ctx>; 4] {
        let mix = |x, y, picks| self.mix(x, y, picks);
        let [low, high] =
            [[0, 4, 1, 5], [2, 6, 3, 7]].map(|picks| (mix(a, b, picks), mix(c, d, picks)));
        [(low, [0, 1, 4, 5]), (low, [2, 3, 6, 7]), (high, [0, 1, 4, 5]), (high, [2, 3, 6, 7])]
            .map(|((x, y), picks)| mix(x, y, picks))
    }

    /// Fills each block of four lanes from that block of `x`, whose lanes are numbered first, and of `y`.
    pub(super) fn mix(&self, x: Val<'ctx>, y: Val<'ctx>, picks: [usize; 4]) -> Val<'ctx> {
        let lanes = self.e.lanes(x).unwrap_or(0);
        let pick = |lane: usize| lane / 4 * 4 + picks[lane % 4] % 4 + picks[lane % 4] / 4 * lanes;
        self.e.shuffle(x, y, (0..lanes).map(pick))
    }

    /// One vector of the lanes of all `parts`, whose number is a power of two.
    pub(super) fn concatenate(&self, parts: &[Val<'ctx>]) -> Val<'ctx> {
        if let [only] = parts {
            return *only;
        }
        let (first, second) = parts.split_at(parts.len() / 2);
        let (first, second) = (self.concatenate(first), self.concatenate(second));
        self.e.shuffle(first, second, 0..2 * self.e.lanes(first).unwrap_or(0))
    }
}
