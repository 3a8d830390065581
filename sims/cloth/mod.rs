//! A cloth in three dimensions, whose stiffness and damping are found from a recorded motion.

mod contact;
mod fabric;
mod physics;
mod scene;

use costate::prelude::*;
use ndarray::ArrayD;

use crate::common::picture::{Colour, Point, Shape, Stage};
use crate::common::{Observed, Parameter, Scene, Simulation, Source, Training};
use physics::Cloth;
pub use scene::Sheet;

const CHECKS: [Colour; 2] = [Colour([0xe4, 0x4a, 0x2a]), Colour([0xf6, 0xe7, 0xcf])];
const OBSTACLE: Colour = Colour([0x9a, 0xa8, 0xb6]);

impl Scene for Sheet {
    const NAME: &str = "cloth";
    const ABOUT: &str = "Finds the stiffness and the damping of a cloth from a recorded motion";
    const BUNDLED: &[(&str, &str)] = &[
        ("hammock", include_str!("scenes/hammock.toml")),
        ("swing", include_str!("scenes/swing.toml")),
        ("drape", include_str!("scenes/drape.toml")),
    ];
    const FILES: &[(&str, &[u8])] = &[
        ("disc.obj", include_bytes!("scenes/disc.obj")),
        ("dome.obj", include_bytes!("scenes/dome.obj")),
    ];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        scene::parse(source)
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(Box::new(Fitting { sheet: self.clone(), cloth: Cloth::new(rt, self)? }))
    }
}

struct Fitting<T: Real> {
    sheet: Sheet,
    cloth: Cloth<T>,
}

impl<T: Real> Fitting<T> {
    /// The longest side of the box around the cloth at the start.
    fn extent(&self) -> f32 {
        let sides = self.sheet.start.columns().into_iter().map(|along| {
            along.fold(f64::MIN, |most, x| x.max(most))
                - along.fold(f64::MAX, |least, x| x.min(least))
        });
        sides.fold(0.0, f64::max) as f32
    }
}

impl<T: Real> Simulation<T> for Fitting<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.cloth.reset.launch(())?;
        for step in 0..=self.steps() {
            if step > 0 {
                self.cloth.advance()?;
            }
            self.cloth.observed.compare(step)?;
            watch(step)?;
        }
        Ok(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.cloth.parameters.to_vec()
    }

    fn loss(&self) -> Field<T> {
        self.cloth.loss
    }

    fn steps(&self) -> usize {
        self.sheet.world.steps.0
    }

    fn time_steps(&self) -> (f64, f64) {
        (self.sheet.world.time_step.0, f64::INFINITY)
    }

    fn describe(&self, loss: f64) -> String {
        format!("the positions are off by {:.2e} (root mean square)", loss.sqrt())
    }

    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        rt.read(self.cloth.x)
    }

    fn observed(&self) -> Option<&Observed<T>> {
        Some(&self.cloth.observed)
    }

    /// The ground is only drawn: the cloth does not touch it.
    fn stage(&self) -> Stage {
        let obstacles = self.sheet.obstacles.iter().flat_map(|(mesh, _)| mesh.vertices());
        let lowest = obstacles.map(|vertex| vertex[1] as f32).reduce(f32::min);
        Stage::Solid {
            ground: lowest.unwrap_or(self.sheet.start[[0, 1]] as f32 - 0.8 * self.extent()),
        }
    }

    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let (Sheet { fabric, is_pinned, obstacles, .. }, x) = (&self.sheet, self.state(rt)?);
        let at =
            |number: usize| -> Point { [0, 1, 2].map(|axis| x[[number, axis]].as_f64() as f32) };
        let radius = 0.02 * self.extent();
        let mut shapes = Vec::from_iter(fabric.triangles.iter().map(|&(corners, colour)| {
            Shape::Triangle { corners: corners.map(at), colour: CHECKS[colour] }
        }));
        if shapes.is_empty() {
            let links =
                fabric.springs[..is_pinned.len() - 1].iter().map(|spring| spring.ends.map(at));
            shapes.extend(links.map(|[from, to]| Shape::Line {
                from,
                to,
                width: radius,
                colour: CHECKS[0],
            }));
        }
        if let Some((mesh, _)) = obstacles {
            shapes.extend(mesh.cells().map(|cell| Shape::Triangle {
                corners: [0, 1, 2].map(|k| mesh.vertices()[cell[k]].map(|x| x as f32)),
                colour: OBSTACLE,
            }));
        }
        let pins = (0..is_pinned.len()).filter(|&number| is_pinned[number]);
        shapes.extend(pins.map(|number| Shape::Dot {
            at: at(number),
            radius,
            colour: Colour::INK,
        }));
        Ok(shapes)
    }
}
