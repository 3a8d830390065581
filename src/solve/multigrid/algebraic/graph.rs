//! What multigrid needs of a sparsity pattern: aggregates, the patterns of products, and an order of its nodes.

use crate::solve::pattern::Pattern;

/// The nodes of a pattern in breadth-first order, one connected component after another.
pub struct Traversal {
    pub order: Vec<usize>,
    /// The most steps from the first node of a component to its last.
    pub depth: usize,
    pub components: usize,
}

impl Pattern {
    /// Groups the nodes into aggregates, each a node with all its neighbours, after Vaněk, Mandel and Brezina
    /// (1996). The nodes that are left over join an adjacent aggregate, and one with no neighbour joins none.
    ///
    /// The result has a row for each node, with its aggregate as the only column; and their number.
    pub fn aggregates(&self) -> (Self, usize) {
        let (mut owners, mut count) = (vec![None; self.rows()], 0);
        for row in (0..self.rows()).map(|node| self.row(node)) {
            if row.len() > 1 && row.iter().all(|&node| owners[node].is_none()) {
                row.iter().for_each(|&node| owners[node] = Some(count));
                count += 1;
            }
        }
        let adjacent = |node| self.row(node).iter().find_map(|&neighbour| owners[neighbour]);
        let fill = |node: usize, columns: &mut Vec<usize>| {
            columns.extend(owners[node].or_else(|| adjacent(node)));
        };
        (Self::from_rows(self.rows(), fill), count)
    }

    /// The pattern of the product with `right`, which has so many `columns`.
    pub fn times(&self, right: &Self, columns: usize) -> Self {
        let mut last_row = vec![usize::MAX; columns];
        Self::from_rows(self.rows(), |row, found| {
            for &inner in self.row(row) {
                for &column in right.row(inner) {
                    if std::mem::replace(&mut last_row[column], row) != row {
                        found.push(column);
                    }
                }
            }
        })
    }

    pub fn transposed(&self, columns: usize) -> Self {
        let mirrored = |row| self.row(row).iter().map(move |&column| [column, row]);
        Self::from_entries(columns, (0..self.rows()).flat_map(mirrored))
    }

    /// Each component starts from a node at its rim, where a first search ends. The reverse of such an order
    /// keeps the entries near the diagonal (Cuthill and McKee).
    pub fn traverse(&self) -> Traversal {
        let mut traversal = Traversal { order: Vec::new(), depth: 0, components: 0 };
        let [mut first_seen, mut seen] = [(); 2].map(|()| vec![false; self.rows()]);
        for node in 0..self.rows() {
            // In a pattern that is not symmetric, the way back from the rim may miss the node.
            while !seen[node] {
                let rim = self.search(node, &mut first_seen).0.pop();
                let start = rim.filter(|&rim| !seen[rim]).unwrap_or(node);
                let (order, depth) = self.search(start, &mut seen);
                traversal.order.extend(order);
                traversal.depth = traversal.depth.max(depth);
                traversal.components += 1;
            }
        }
        traversal
    }

    /// The nodes that `start` leads to and that have not been `seen`, and the steps to the last.
    fn search(&self, start: usize, seen: &mut [bool]) -> (Vec<usize>, usize) {
        let (mut order, mut front, mut depth) = (vec![start], 0..1, 0);
        seen[start] = true;
        loop {
            for place in front.clone() {
                let neighbours = self.row(order[place]).iter();
                order.extend(neighbours.filter(|&&node| !std::mem::replace(&mut seen[node], true)));
            }
            if order.len() == front.end {
                return (order, depth);
            }
            (front, depth) = (front.end..order.len(), depth + 1);
        }
    }
}
