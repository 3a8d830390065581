//! The fields and the kernels of one grid of a multigrid hierarchy.
//!
//! A coarser grid has a node at every second node of the finer one, and one more past an even end. Corrections
//! are interpolated linearly, and residuals are restricted by the transpose of that.

use std::{array::from_fn, f64::consts::PI};

use crate::{
    plan::Plan,
    prelude::*,
    solve::{unknowns::Unknowns, workspace::Workspace},
};

/// Jacobi's method converges with any weight below two over the sum of a row's magnitudes. For a Laplacian this
/// one damps the rough modes best.
const SMOOTHING: f64 = 1.6;
/// A row whose other entries are at most this share of its diagonal fixes its unknown, as on a boundary.
const FIXED_SHARE: f64 = 0.01;
/// A stencil is right if its product differs from the operator's by at most this share of the terms.
const STENCIL_TOLERANCE: f64 = 1e-3;

type Node<const D: usize> = [Expr<i32>; D];

/// Scalars at the nodes of a grid, which are counted from zero. `N` is `D + 1`.
#[derive(Clone, Copy)]
pub enum Nodal<T, const D: usize, const N: usize> {
    /// With the coordinates of the first node.
    Fine(Unknowns<T>, [i32; D]),
    /// The first axis counts the scalars of a node. The others have a rim of zeros, for stencils to reach into.
    Coarse(Field<T>),
}

impl<T: Real, const D: usize, const N: usize> Nodal<T, D, N> {
    pub fn field(&self) -> &dyn AnyField {
        match self {
            Self::Fine(unknowns, _) => unknowns,
            Self::Coarse(field) => field,
        }
    }

    fn inside_rim(scalar: Expr<i32>, node: Node<D>) -> [Expr<i32>; N] {
        from_fn(|axis| if axis == 0 { scalar } else { node[axis - 1] + 1 })
    }

    fn at(self, scalar: usize, node: Node<D>) -> Expr<T> {
        match self {
            Self::Fine(all, first) => {
                all.first.shifted(scalar).at(from_fn::<_, D, _>(|a| node[a] + first[a]))
            }
            Self::Coarse(field) => field.at(Self::inside_rim((scalar as i32).into(), node)),
        }
    }

    fn set(self, scalar: usize, node: Node<D>, value: Expr<T>) {
        match self {
            Self::Fine(all, first) => {
                all.first.shifted(scalar).set(from_fn::<_, D, _>(|a| node[a] + first[a]), value)
            }
            Self::Coarse(field) => field.set(Self::inside_rim((scalar as i32).into(), node), value),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Level<T, const D: usize, const N: usize> {
    pub nodes: [usize; D],
    /// The unknowns at each node.
    pub width: usize,
    /// The level's operator takes the first to the second.
    pub x: Nodal<T, D, N>,
    pub image: Nodal<T, D, N>,
    /// A cycle takes the first to the second.
    pub residual: Nodal<T, D, N>,
    pub correction: Nodal<T, D, N>,
    /// The smoother's factor for each row. While the operator is probed, the diagonal.
    pub weights: Nodal<T, D, N>,
    /// The sum of the magnitudes in each row.
    pub sizes: Nodal<T, D, N>,
    /// By neighbour, row and column. The finest level has the user's operator instead.
    pub stencil: Option<Field<T>>,
}

/// The offset of the neighbour with this number, along each axis.
fn offset_of<const D: usize>(neighbour: usize) -> [i32; D] {
    from_fn(|axis| (neighbour / 3usize.pow(axis as u32) % 3) as i32 - 1)
}

impl<T: Real, const D: usize, const N: usize> Level<T, D, N> {
    const NEIGHBOURS: usize = 3usize.pow(D as u32);

    /// No two unknowns of one colour are in one row, so a probe for each colour finds all entries.
    pub fn colours(&self) -> usize {
        Self::NEIGHBOURS * self.width
    }

    pub fn coarser(&self, workspace: &mut Workspace) -> Result<Self> {
        let nodes = self.nodes.map(|len| len / 2 + 1);
        let mut field = |scalars| {
            let shape: [_; N] =
                from_fn(|axis| if axis == 0 { scalars } else { nodes[axis - 1] + 2 });
            workspace.field("multigrid", &shape)
        };
        let stencil = Some(field(self.colours() * self.width)?);
        let mut vector = || field(self.width).map(Nodal::Coarse);
        let (x, image, residual, correction) = (vector()?, vector()?, vector()?, vector()?);
        let (weights, sizes) = (vector()?, vector()?);
        Ok(Self {
            nodes,
            width: self.width,
            x,
            image,
            residual,
            correction,
            weights,
            sizes,
            stencil,
        })
    }

    fn each(&self, body: impl Fn(usize, Node<D>)) {
        parallel(self.nodes, |node| (0..self.width).for_each(|scalar| body(scalar, node)));
    }

    pub fn plan(
        &self,
        workspace: &Workspace,
        name: &str,
        body: impl Fn(usize, Node<D>),
    ) -> Result<Plan> {
        workspace.plan(&format!("multigrid: {name}"), || self.each(&body))
    }

    fn plan_with_number(
        &self,
        workspace: &Workspace,
        name: &str,
        body: impl Fn(Expr<i32>, usize, Node<D>),
    ) -> Result<Plan> {
        let kernel = workspace.rt.kernel(&format!("multigrid: {name}"), |number: Expr<i32>| {
            self.each(|scalar, node| body(number, scalar, node))
        })?;
        workspace.capture(|| kernel.launch(0))
    }

    /// Takes `x` to `image` by the stencil.
    pub fn multiply(&self, workspace: &Workspace) -> Result<Plan> {
        let Some(stencil) = self.stencil.map(Nodal::<T, D, N>::Coarse) else {
            return Ok(Plan::default());
        };
        self.plan(workspace, "multiply", |row, node| {
            let terms = (0..self.colours()).map(|k| {
                let (offset, column) = (offset_of::<D>(k / self.width), k % self.width);
                stencil.at(k * self.width + row, node)
                    * self.x.at(column, from_fn(|a| node[a] + offset[a]))
            });
            self.image.set(row, node, terms.fold(Expr::zero(), |sum, term| sum + term));
        })
    }

    /// The step of Jacobi's method from zero.
    pub fn smooth_first(&self, scalar: usize, node: Node<D>) {
        self.x.set(scalar, node, self.weights.at(scalar, node) * self.residual.at(scalar, node));
    }

    fn left_over(&self, scalar: usize, node: Node<D>) -> Expr<T> {
        self.residual.at(scalar, node) - self.image.at(scalar, node)
    }

    /// The step from `x`. The unknowns of empty rows stay as they are.
    pub fn smooth_last(&self, workspace: &Workspace) -> Result<Plan> {
        self.plan(workspace, "smooth", |scalar, node| {
            let weight = self.weights.at(scalar, node);
            let next = self.x.at(scalar, node) + weight * self.left_over(scalar, node);
            self.correction.set(scalar, node, select::<T>(weight.eq(0.0), 0.0, next));
        })
    }

    /// Takes what is left of the residual of the `finer` level, and smooths for it.
    pub fn restrict(&self, workspace: &Workspace, finer: &Self) -> Result<Plan> {
        self.plan(workspace, "restrict", |scalar, node| {
            let terms = (0..Self::NEIGHBOURS).map(offset_of::<D>).map(|offset| {
                let wanted: Node<D> = from_fn(|a| 2 * node[a] + offset[a]);
                let nearest: Node<D> = from_fn(|a| wanted[a].max(0).min(finer.nodes[a] as i32 - 1));
                let exists =
                    (0..D).fold(true.into(), |all: Expr<bool>, a| all & wanted[a].eq(nearest[a]));
                let share = 0.5f64.powi(offset.iter().map(|k| k.abs()).sum());
                select::<T>(exists, share, 0.0) * finer.left_over(scalar, nearest)
            });
            self.residual.set(scalar, node, terms.fold(Expr::zero(), |sum, term| sum + term));
            self.smooth_first(scalar, node);
        })
    }

    /// Adds the correction to the `x` of the `finer` level.
    pub fn interpolate(&self, workspace: &Workspace, finer: &Self) -> Result<Plan> {
        finer.plan(workspace, "interpolate", |scalar, node| {
            let corners = (0..1 << D).map(|corner: i32| {
                self.correction.at(scalar, from_fn(|a| (node[a] + (corner >> a & 1)) >> 1))
            });
            let mean = corners.fold(Expr::zero(), |sum, value| sum + value) * 0.5f64.powi(D as i32);
            finer.x.set(scalar, node, finer.x.at(scalar, node) + mean);
        })
    }

    /// Notes the response to the probe with the colour of its argument, and sets the next probe. On the finest
    /// level those are `image` and `x`. On the others they are minus `residual`, and `correction`.
    /// The finest level also counts the `gaps`: the nodes whose rows lack the node before them along an axis.
    pub fn probe(&self, workspace: &Workspace, gaps: Field<T>) -> Result<Plan> {
        let width = self.width as i32;
        // For each axis, one more than the offset to the neighbour that has the colour.
        let steps = |colour: Expr<i32>, node: Node<D>| -> Node<D> {
            from_fn(|a| (colour / (width * 3i32.pow(a as u32)) + 1 + 2 * node[a]) % 3)
        };
        let has_colour = |colour: Expr<i32>, scalar: usize, node| {
            let is_own = steps(colour, node).map(|step| step.eq(1));
            is_own.into_iter().fold((colour % width).eq(scalar as i32), |all, is_own| all & is_own)
        };
        self.plan_with_number(workspace, "probe", |next, row, node| {
            let (entry, probe) = match self.stencil {
                None => (self.image.at(row, node), self.x),
                Some(_) => (-self.residual.at(row, node), self.correction),
            };
            when(next.gt(0), || {
                let colour = next - 1;
                self.sizes.set(row, node, self.sizes.at(row, node) + entry.abs());
                let diagonal =
                    select::<T>(has_colour(colour, row, node), entry, self.weights.at(row, node));
                self.weights.set(row, node, diagonal);
                if let Some(stencil) = self.stencil {
                    let neighbour = steps(colour, node)
                        .into_iter()
                        .rfold(0.into(), |sum: Expr<i32>, step| 3 * sum + step);
                    let number = (neighbour * width + colour % width) * width + row as i32;
                    stencil.set(Nodal::<T, D, N>::inside_rim(number, node), entry);
                } else {
                    let steps = steps(colour, node);
                    let is_before = (0..D).fold(false.into(), |any: Expr<bool>, axis| {
                        let is_there = (0..D).map(|a| steps[a].eq(i32::from(a != axis)));
                        any | is_there.fold(node[axis].gt(0), |all, is_there| all & is_there)
                    });
                    gaps.add((), (is_before & entry.eq(0.0)).cast::<T>());
                }
            });
            probe.set(row, node, has_colour(next, row, node).cast::<T>());
        })
    }

    /// Turns the diagonal into the smoother's weights. The finest level's `sizes` become zero for the unknowns
    /// that their own rows fix, and one for the others.
    pub fn weigh(&self, workspace: &Workspace) -> Result<Plan> {
        self.plan(workspace, "weigh", |row, node| {
            let (diagonal, size) = (self.weights.at(row, node), self.sizes.at(row, node));
            let divisor = diagonal.abs().max(size / SMOOTHING);
            let weight = select::<T>(diagonal.lt(0.0), -1.0, 1.0) / divisor;
            self.weights.set(
                row,
                node,
                select::<T>(divisor.ge(T::min_positive_value()), weight, 0.0),
            );
            if self.stencil.is_none() {
                self.sizes.set(
                    row,
                    node,
                    size.gt((1.0 + FIXED_SHARE) * diagonal.abs()).cast::<T>(),
                );
            }
        })
    }

    /// Takes the fixed unknowns out of a vector of the finest level. The smoother solves for those by itself.
    pub fn mask(&self, workspace: &Workspace, vector: Nodal<T, D, N>) -> Result<Plan> {
        self.plan(workspace, "mask", |row, node| {
            vector.set(row, node, vector.at(row, node) * self.sizes.at(row, node));
        })
    }

    /// Sets `x` to the smoothest mode of a Laplacian, with alternating signs along the axis of its argument if there is one.
    pub fn mode(&self, workspace: &Workspace) -> Result<Plan> {
        self.plan_with_number(workspace, "mode", |rough_axis, scalar, node| {
            let factors = (0..D).map(|a| {
                let wave = ((node[a] + 1).cast::<T>() * (PI / (self.nodes[a] + 1) as f64)).sin();
                select::<T>(rough_axis.eq(a as i32) & (node[a] & 1).eq(1), -wave, wave)
            });
            self.x.set(
                scalar,
                node,
                factors.fold(1.0.into(), |product: Expr<T>, factor| product * factor),
            );
        })
    }

    pub fn randomise(&self, workspace: &Workspace) -> Result<Plan> {
        self.plan(workspace, "randomise", |scalar, node| {
            self.correction.set(scalar, node, random::<T>())
        })
    }

    /// Counts the rows in which `image` differs from the response to a probe.
    pub fn compare(&self, workspace: &Workspace, count: Field<T>) -> Result<Plan> {
        self.plan(workspace, "compare", |row, node| {
            let difference = self.image.at(row, node) + self.residual.at(row, node);
            let agrees = difference.abs().le(STENCIL_TOLERANCE * self.sizes.at(row, node));
            count.add((), (!agrees).cast::<T>());
        })
    }
}
