//! Relations between the parts of meshes, in compressed rows, on the host and in kernels.

use costate::prelude::*;

use crate::tables::indices;

/// A list of numbers for each row, such as the cells of each vertex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    starts: Vec<usize>,
    targets: Vec<usize>,
    /// All targets are below this.
    columns: usize,
}

impl Relation {
    pub(crate) fn from_rows(
        rows: impl IntoIterator<Item: IntoIterator<Item = usize>>,
        columns: usize,
    ) -> Self {
        let (mut starts, mut targets) = (vec![0], Vec::new());
        for row in rows {
            targets.extend(row);
            starts.push(targets.len());
        }
        Self { starts, targets, columns }
    }

    /// The list of each row.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        self.starts.windows(2).map(|ends| &self.targets[ends[0]..ends[1]])
    }

    /// The list of one row.
    ///
    /// # Panics
    ///
    /// If there is no such row, as a slice does.
    pub fn row(&self, number: usize) -> &[usize] {
        &self.targets[self.starts[number]..self.starts[number + 1]]
    }

    /// The converse: for each target, the rows that list it, in rising order.
    pub fn transposed(&self) -> Self {
        let mut starts = vec![0; self.columns + 1];
        self.targets.iter().for_each(|&target| starts[target + 1] += 1);
        (0..self.columns).for_each(|column| starts[column + 1] += starts[column]);
        let (mut next, mut targets) = (starts.clone(), vec![0; self.targets.len()]);
        for (number, row) in self.rows().enumerate() {
            for &column in row {
                targets[next[column]] = number;
                next[column] += 1;
            }
        }
        Self { starts, targets, columns: self.rows().len() }
    }

    /// Copies it into fields, for kernels. Errors call those by `name`.
    pub fn upload(&self, rt: &Runtime, name: &str) -> Result<DeviceRelation> {
        let width = self.rows().next().map_or(0, <[usize]>::len);
        let starts = match self.rows().all(|row| row.len() == width) {
            true => RowStarts::Regular { width },
            false => RowStarts::Listed(indices(rt, &format!("{name}: rows"), &self.starts)?),
        };
        Ok(DeviceRelation { starts, targets: indices(rt, name, &self.targets)? })
    }
}

/// A [`Relation`] that kernels can loop over. Like a field it is `Copy`, and lives as long as its runtime.
#[derive(Clone, Copy, Debug)]
pub struct DeviceRelation {
    starts: RowStarts,
    targets: Field<i32>,
}

#[derive(Clone, Copy, Debug)]
enum RowStarts {
    Regular { width: usize },
    Listed(Field<i32>),
}

impl DeviceRelation {
    /// In a kernel: the length of a row's list.
    #[track_caller]
    pub fn count(self, row: Expr<i32>) -> Expr<i32> {
        match self.starts {
            RowStarts::Regular { width } => width.into(),
            RowStarts::Listed(starts) => starts.at(row + 1) - starts.at(row),
        }
    }

    /// In a kernel: entry `k` of a row's list, which must have one.
    #[track_caller]
    pub fn at(self, row: Expr<i32>, k: impl Into<Expr<i32>>) -> Expr<i32> {
        let (k, count) = (k.into(), self.count(row));
        assert(k.ge(0) & k.lt(count), "row {} of a relation has no entry {}", (row, k));
        self.targets.at(self.start(row) + k)
    }

    /// In a kernel: runs `body` for each entry of a row's list.
    #[track_caller]
    pub fn for_each(self, row: Expr<i32>, body: impl Fn(Expr<i32>)) {
        let start = self.start(row);
        repeat(self.count(row), |k| body(self.targets.at(start + k)));
    }

    #[track_caller]
    fn start(self, row: Expr<i32>) -> Expr<i32> {
        match self.starts {
            RowStarts::Regular { width } => row * width,
            RowStarts::Listed(starts) => starts.at(row),
        }
    }
}
