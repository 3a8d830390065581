//! Lays compact scalars out in *units*: the bytes, half-words and words of an ordinary layout.

use std::{ops::Range, sync::Arc};

use super::{Arrangement, Constant, Extent, Format, Layout, Type};

/// Cells that share words do so in rows of at least this many, each of which starts a new word.
const LEAST_ROW: usize = 1 << 10;
const MOST_ROW: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The same cells without formats.
    pub plain: Arc<Layout>,
    /// The same bytes, as a back end sees them.
    pub units: Arc<Layout>,
    /// By component.
    pub places: Vec<Place>,
    pub rows: Option<Rows>,
}

/// Where a component starts among the units of its cell. It may run over into the next word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub format: Option<Format>,
    pub unit: usize,
    pub shift: u32,
}

/// Several cells share a word. The axes from `first_axis` on are then one axis of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub first_axis: usize,
    /// The cells of a row.
    pub len: usize,
    pub cells_per_word: usize,
    pub cell_bits: u32,
}

impl Packing {
    pub(super) fn new(plain: Layout, formats: &[Option<Format>]) -> Self {
        let widths: Vec<_> = formats.iter().flatten().map(|format| format.bits).collect();
        let has_own_units = match widths[..] {
            [bits] if formats.len() == 1 => matches!(32 / bits, 1 | 2 | 4),
            _ if plain.arrangement() != Arrangement::Interleaved => true,
            _ => widths.iter().all(|bits| matches!(bits, 8 | 16 | 32)),
        };
        let own_unit = |component: usize| match formats[component].map(|format| format.bits) {
            None => Some(plain.types()[component]),
            Some(_) if !has_own_units => None,
            Some(..=8) => Some(Type::U8),
            Some(..=16) => Some(Type::U16),
            Some(_) => Some(Type::I32),
        };
        // The widest come first, which leaves no gaps.
        let mut order: Vec<_> = (0..formats.len()).collect();
        order.sort_by_key(|&component| std::cmp::Reverse(own_unit(component).map(Type::size)));

        let mut places = vec![Place::default(); formats.len()];
        let (mut types, mut cell_bits) = (Vec::new(), 0u32);
        for component in order {
            let (format, unit) = (formats[component], types.len() + cell_bits as usize / 32);
            places[component] = Place { format, unit, shift: cell_bits % 32 };
            match own_unit(component) {
                Some(ty) => types.push(ty),
                None => cell_bits += format.map_or(0, |format| format.bits),
            }
        }
        let mut axes = plain.axes().to_vec();
        let shares_words = types.is_empty() && cell_bits <= 16 && !axes.is_empty();
        let rows = shares_words.then(|| Rows::new(&axes, cell_bits));
        if let Some(rows) = rows {
            axes.truncate(rows.first_axis);
            axes.push(Extent { start: 0, len: rows.len.div_ceil(rows.cells_per_word) });
        }
        types.extend(std::iter::repeat_n(Type::I32, cell_bits.div_ceil(32) as usize));
        let units = Layout::unpadded(axes, types, plain.arrangement()).into();
        Self { plain: plain.into(), units, places, rows }
    }

    pub(super) fn spot(&self, component: usize, mut cell: usize) -> Spot {
        let Place { format, unit, mut shift } = self.places[component];
        if let Some(Rows { len, cells_per_word, cell_bits, .. }) = self.rows {
            let (row, position) = (cell / len, cell % len);
            cell = row * len.div_ceil(cells_per_word) + position / cells_per_word;
            shift += (position % cells_per_word) as u32 * cell_bits;
        }
        Spot { ty: self.plain.types()[component], format, shift, ..self.units.spot(unit, cell) }
    }

    /// The least and the greatest coordinates of the units of the cells between these `ends`.
    pub fn ends_of_units(&self, ends: &[[i64; 2]]) -> Vec<[i64; 2]> {
        let Some(Rows { first_axis, cells_per_word, .. }) = self.rows else { return ends.to_vec() };
        let (start, step) =
            (self.plain.axes()[first_axis].start, self.plain.cells_per_step(first_axis) as i64);
        let [first, last] = ends[first_axis].map(|end| (end - i64::from(start)) * step);
        let words = [first, last + step - 1].map(|cell| cell.div_euclid(cells_per_word as i64));
        [&ends[..first_axis], &[words]].concat()
    }
}

impl Rows {
    fn new(axes: &[Extent], cell_bits: u32) -> Self {
        let (mut first_axis, mut len) = (axes.len() - 1, axes[axes.len() - 1].len);
        while first_axis > 0
            && len < LEAST_ROW
            && len.saturating_mul(axes[first_axis - 1].len) < MOST_ROW
        {
            first_axis -= 1;
            len *= axes[first_axis].len;
        }
        Self { first_axis, len, cells_per_word: 32 / cell_bits as usize, cell_bits }
    }
}

/// One scalar of a buffer, compact or not.
#[derive(Clone, Copy)]
pub struct Spot {
    pub(super) ty: Type,
    pub(super) format: Option<Format>,
    pub(super) byte: usize,
    /// The bits from `byte` to the scalar.
    pub(super) shift: u32,
}

impl Spot {
    #[inline]
    fn bytes(self) -> Range<usize> {
        let bits = self.format.map_or(8 * self.ty.size(), |format| format.bits as usize);
        self.byte..self.byte + (self.shift as usize + bits).div_ceil(8)
    }

    /// The whole words that hold it, and where it lies in a copy of those.
    pub fn words(self) -> (Range<usize>, Self) {
        let Range { start, end } = self.bytes();
        (start / 4 * 4..end.next_multiple_of(4), Self { byte: start % 4, ..self })
    }

    fn window(self, buffer: &[u8]) -> u64 {
        let (mut window, bytes) = ([0; 8], &buffer[self.bytes()]);
        window[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(window)
    }

    #[inline]
    pub fn read(self, buffer: &[u8]) -> Constant {
        let Some(format) = self.format else {
            return Constant::read(self.ty, &buffer[self.byte..]);
        };
        format.decode((self.window(buffer) >> self.shift) as u32 & format.mask(), self.ty)
    }

    #[inline]
    pub fn write(self, buffer: &mut [u8], value: Constant) {
        let Some(format) = self.format else { return value.write(&mut buffer[self.byte..]) };
        let [mask, code] =
            [format.mask(), format.encode(value)].map(|x| u64::from(x) << self.shift);
        let window = (self.window(buffer) & !mask | code).to_le_bytes();
        buffer[self.bytes()].copy_from_slice(&window[..self.bytes().len()]);
    }
}
