//! What a node knows of its triangles: a box and a disc that each hold them, and their areas.
//!
//! A box around a tilted patch stands out from it by about the patch's size, so a distant point is nearer
//! to many boxes than to the surface. A disc along the patch is only as thick as the patch is curved.

use costate::prelude::*;

use super::triangle::{Triangle, rounding, unit};

#[derive(Clone, Copy)]
pub struct Summary<T> {
    pub low: Vector<T, 3>,
    pub high: Vector<T, 3>,
    /// The centre of area.
    pub centre: Vector<T, 3>,
    /// The direction of the sum of the triangles' normals, each as long as its area.
    pub normal: Vector<T, 3>,
    /// The triangles lie within this distance of the centre.
    pub radius: Expr<T>,
    /// They lie within this distance of the plane through the centre.
    pub height: Expr<T>,
    pub area: Expr<T>,
    /// The length of the sum of the normals.
    pub net_area: Expr<T>,
}

impl<T: Real> Summary<T> {
    /// The bounds are widened by more than the rounding of a query.
    pub fn of(triangle: Triangle<T>) -> Self {
        let (corners @ [a, b, c], doubled) = (triangle.0, triangle.normal());
        let margin = rounding::<T>() * greatest(corners.map(|corner| corner.map(Expr::abs).sum()));
        let (centre, normal, area) = ((a + b + c) / 3.0, unit(doubled), 0.5 * length(doubled));
        Self {
            low: a.zip_with(b, Expr::min).zip_with(c, Expr::min) - margin,
            high: a.zip_with(b, Expr::max).zip_with(c, Expr::max) + margin,
            centre,
            normal,
            radius: greatest(corners.map(|corner| length(corner - centre))) + margin,
            height: greatest(corners.map(|corner| normal.dot(corner - centre).abs())) + margin,
            area,
            net_area: area,
        }
    }

    pub fn join<const N: usize>(parts: &[Self; N]) -> Self {
        let low = parts.iter().fold(parts[0].low, |low, part| low.zip_with(part.low, Expr::min));
        let high =
            parts.iter().fold(parts[0].high, |high, part| high.zip_with(part.high, Expr::max));
        let (area, first) = (parts.iter().map(|part| part.area).sum::<Expr<T>>(), parts[0].centre);
        let shift: Vector<T, 3> = parts.iter().map(|part| part.area * (part.centre - first)).sum();
        let centre = first + shift / select::<T>(area.gt(0.0), area, 1.0);
        let moment: Vector<T, 3> = parts.iter().map(|part| part.net_area * part.normal).sum();
        let normal = unit(moment);

        let furthest_corner = length((centre - low).zip_with(high - centre, Expr::max));
        let radius = greatest(parts.map(|part| length(part.centre - centre) + part.radius));
        let height = greatest(parts.map(|part| {
            let tilt = part.radius * length(normal.cross(part.normal));
            normal.dot(part.centre - centre).abs() + part.height + tilt
        }));
        let radius = radius.min(furthest_corner);
        Self { low, high, centre, normal, radius, height, area, net_area: length(moment) }
    }

    /// No triangle is nearer to the point than the root of this.
    pub fn square_distance(self, point: Vector<T, 3>) -> Expr<T> {
        let beyond = (self.low - point).zip_with(point - self.high, Expr::max);
        let arm = point - self.centre;
        let along = arm.dot(self.normal);
        let outside =
            vector([along.abs() - self.height, length(arm - along * self.normal) - self.radius]);
        let to_disc = outside.map(|x| x.max(0.0)).norm_squared() * (1.0 - rounding::<T>());
        beyond.map(|x| x.max(0.0)).norm_squared().max(to_disc)
    }
}

/// The mesh has been scaled to unit size, so this needs none of the care that `norm` takes.
fn length<T: Real>(vector: Vector<T, 3>) -> Expr<T> {
    vector.norm_squared().sqrt()
}

fn greatest<T: Real, const N: usize>(lengths: [Expr<T>; N]) -> Expr<T> {
    lengths.into_iter().fold(Expr::zero(), Expr::max)
}
