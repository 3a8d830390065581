//! The particles and springs of a woven rectangle, or of a mesh.

use anyhow::{Result, ensure};
use costate_meshes::Mesh;

/// The squares of a rectangle's pattern along its longer side.
const SQUARES: usize = 5;

/// A cloth at rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Fabric {
    /// For a rectangle, the counts of particles. Particle `[i, j]` has the number `i * grid[1] + j`.
    pub grid: Option<[usize; 2]>,
    pub places: Vec<[f64; 3]>,
    pub masses: Vec<f64>,
    pub springs: Vec<Spring>,
    /// The triangles of the picture, each with the number of its colour. A chain has none.
    pub triangles: Vec<([usize; 3], usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spring {
    pub ends: [usize; 2],
    pub rest: f64,
    /// Its share of the material's stiffness and damping.
    pub weight: f64,
}

impl Fabric {
    /// `shear` and `bend` weigh the diagonal springs, and those that skip a particle.
    pub fn woven(grid: [usize; 2], size: [f64; 2], mass: f64, shear: f64, bend: f64) -> Self {
        let ([columns, rows], count) = (grid, grid[0] * grid[1]);
        let spacing = [0, 1].map(|axis| size[axis] / (grid[axis] - 1).max(1) as f64);
        let place =
            |k: usize| [(k / rows) as f64 * spacing[0], 0.0, (k % rows) as f64 * spacing[1]];

        let kinds =
            [(1, 0, 1.0), (0, 1, 1.0), (1, 1, shear), (1, -1, shear), (2, 0, bend), (0, 2, bend)];
        let mut springs = Vec::new();
        for (across, along, weight) in kinds.into_iter().filter(|&(.., weight)| weight > 0.0) {
            let rest = (across as f64 * spacing[0]).hypot(along as f64 * spacing[1]);
            for (i, j) in (across..columns).flat_map(|i| (0..rows).map(move |j| (i, j))) {
                if let Some(other) = j.checked_add_signed(along).filter(|&other| other < rows) {
                    let ends = [(i - across) * rows + j, i * rows + other];
                    springs.push(Spring { ends, rest, weight });
                }
            }
        }

        let (square, mut triangles) = (columns.max(rows).div_ceil(SQUARES + 1), Vec::new());
        for (i, j) in (0..columns - 1).flat_map(|i| (0..rows - 1).map(move |j| (i, j))) {
            let [a, b, c, d] = [0, 1, rows + 1, rows].map(|step| i * rows + j + step);
            let colour = (i / square + j / square) % 2;
            triangles.extend([([a, b, c], colour), ([a, c, d], colour)]);
        }
        let (places, masses) = ((0..count).map(place).collect(), vec![mass / count as f64; count]);
        Self { grid: Some(grid), places, masses, springs, triangles }
    }

    /// A spring along each edge, and one of the weight `bend` across it. The mass is spread by area.
    pub fn of_mesh(surface: &Mesh, mass: f64, bend: f64) -> Result<Self> {
        let places = surface.vertices();
        let arm =
            |from: usize, to: usize| [0, 1, 2].map(|axis| places[to][axis] - places[from][axis]);
        let spring = |a, b, weight| Spring { ends: [a, b], rest: length(arm(a, b)), weight };

        let (edges, mut springs) = (surface.edges(), Vec::new());
        for (edge, sides) in edges.cells().zip(edges.incidence(surface).rows()) {
            let (a, b) = (edge[0], edge[1]);
            ensure!(places[a] != places[b], "an edge at {:?} has no length", places[a]);
            springs.push(spring(a, b, 1.0));
            if let (&[first, second], true) = (sides, bend > 0.0) {
                let apex = |side: usize| surface.cell(side).iter().sum::<usize>() - a - b;
                springs
                    .extend(Some(spring(apex(first), apex(second), bend)).filter(|s| s.rest > 0.0));
            }
        }

        let mut areas = vec![0.0; places.len()];
        for cell in surface.cells() {
            let (u, v) = (arm(cell[0], cell[1]), arm(cell[0], cell[2]));
            let area = length([[1, 2], [2, 0], [0, 1]].map(|[i, j]| u[i] * v[j] - u[j] * v[i]));
            cell.iter().for_each(|&vertex| areas[vertex] += area);
        }
        for (area, place) in areas.iter().zip(places) {
            ensure!(*area > 0.0, "the triangles around {place:?} have no area");
        }
        let total: f64 = areas.iter().sum();
        let masses = areas.iter().map(|area| mass * area / total).collect();
        let coloured = |(number, cell): (usize, &[usize])| {
            let from_first = [0, 1, 2].map(|axis| surface.centre(number)[axis] - places[0][axis]);
            let ring = SQUARES as f64 * length(from_first) / (total / 6.0).sqrt();
            ([cell[0], cell[1], cell[2]], ring as usize % 2)
        };
        let triangles = surface.cells().enumerate().map(coloured).collect();
        Ok(Self { grid: None, places: places.into(), masses, springs, triangles })
    }
}

fn length([x, y, z]: [f64; 3]) -> f64 {
    x.hypot(y).hypot(z)
}
