//! Which entries of a sparse matrix exist.

/// The most entries, and so the most rows: the longest axis of a field.
const MAX_ENTRIES: usize = (1 << 30) - 1;

/// The entries of row `i` are `starts[i]..starts[i + 1]`, in the order of their columns.
#[derive(Clone)]
pub struct Pattern {
    pub starts: Vec<usize>,
    pub columns: Vec<usize>,
}

impl Pattern {
    /// `None` unless [`new`](Self::new) could have made it.
    pub fn checked(starts: Vec<usize>, columns: Vec<usize>) -> Option<Self> {
        let rows = starts.len().checked_sub(1)?;
        let is_valid = |(i, ends): (usize, &[usize])| {
            columns.get(ends[0]..ends[1]).is_some_and(|row| {
                row.is_sorted_by(|a, b| a < b) && row.contains(&i) && row.last() < Some(&rows)
            })
        };
        let is_whole = (starts[0], starts[rows]) == (0, columns.len());
        (is_whole && starts.windows(2).enumerate().all(is_valid))
            .then_some(Self { starts, columns })
    }

    pub fn new(rows: usize, entries: impl IntoIterator<Item = [usize; 2]>) -> Result<Self, String> {
        if rows >= MAX_ENTRIES {
            return Err(format!("it has {rows} rows, and must have fewer than {MAX_ENTRIES}"));
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        if let Some(entry) = entries.iter().find(|entry| entry.iter().any(|&index| index >= rows)) {
            return Err(format!("the entry {entry:?} is outside its {rows} rows and columns"));
        }
        entries.extend((0..rows).map(|i| [i, i]));
        Ok(Self::from_entries(rows, entries.iter().copied()))
    }

    /// Sorts the entries by counting those of each row. They may repeat.
    pub fn from_entries(rows: usize, entries: impl Iterator<Item = [usize; 2]> + Clone) -> Self {
        let mut ends = vec![0; rows + 1];
        entries.clone().for_each(|[row, _]| ends[row + 1] += 1);
        (0..rows).for_each(|row| ends[row + 1] += ends[row]);
        let (mut columns, mut next) = (vec![0; ends[rows]], ends.clone());
        entries.for_each(|[row, column]| {
            columns[next[row]] = column;
            next[row] += 1;
        });
        Self::from_rows(rows, |row, found| found.extend(&columns[ends[row]..ends[row + 1]]))
    }

    /// `fill` lists the columns of a row, in any order and any number of times.
    pub fn from_rows(rows: usize, mut fill: impl FnMut(usize, &mut Vec<usize>)) -> Self {
        let (mut pattern, mut found) = (Self { starts: vec![0], columns: Vec::new() }, Vec::new());
        for row in 0..rows {
            fill(row, &mut found);
            found.sort_unstable();
            found.dedup();
            pattern.columns.append(&mut found);
            pattern.starts.push(pattern.columns.len());
        }
        pattern
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn row(&self, row: usize) -> &[usize] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    /// The number of an entry, if it exists.
    pub fn position(&self, row: usize, column: usize) -> Option<usize> {
        let place = (row < self.rows()).then(|| self.row(row).binary_search(&column))?;
        Some(self.starts[row] + place.ok()?)
    }
}
