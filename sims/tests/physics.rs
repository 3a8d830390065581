//! The bundled scenes are the published tasks, and the simulations keep the laws that they should.

use approx::assert_relative_eq;
use costate::prelude::*;
use costate_sims::common::Scene;
use costate_sims::common::picture::{Point, Shape};
use costate_sims::{mass_spring, mpm};

use crate::support::*;

fn dots(shapes: &[Shape]) -> Vec<Point> {
    let place = |shape: &Shape| if let Shape::Dot { at, .. } = *shape { Some(at) } else { None };
    shapes.iter().filter_map(place).collect()
}

/// The places of the masses or particles at the start of a rollout and at its end.
fn motion<S: Scene>(scene: &str, gain: f64) -> [Vec<Point>; 2] {
    let (rt, simulation) = build::<S>(scene, Device::cpu(), 1, 0, gain);
    let mut states = Vec::new();
    let mut watch = |step| {
        if step % simulation.steps() == 0 {
            states.push(dots(&simulation.shapes(&rt)?));
        }
        Ok(())
    };
    simulation.rollout(&mut watch).unwrap();
    states.try_into().unwrap()
}

fn mean(points: &[Point], axis: usize) -> f64 {
    points.iter().map(|point| f64::from(point[axis])).sum::<f64>() / points.len() as f64
}

#[test]
fn the_bundled_scenes_have_their_published_sizes() {
    let (rt, giraffe) = build::<mass_spring::Robot>(GIRAFFE, Device::interpreter(), 1, 0, 1.0);
    let shapes: Vec<_> = giraffe.parameters().iter().map(|p| rt.shape(&p.field).unwrap()).collect();
    assert_eq!(shapes, [vec![10 + 4 * 20 + 2, 32], vec![32], vec![32, 46], vec![46]]);
    for (_, scene) in mass_spring::Robot::BUNDLED {
        parse::<mass_spring::Robot>(scene).unwrap();
    }

    let (mpm::AnySetup::Flat(walker), mpm::AnySetup::Solid(crawler)) =
        (parse(WALKER).unwrap(), parse(CRAWLER).unwrap())
    else {
        panic!("the walker is flat and the crawler solid");
    };
    assert_eq!((walker.particle_count(), walker.muscle_count()), (2976, 4));
    assert_eq!((crawler.particle_count(), crawler.muscle_count()), (30495, 16));
}

#[test]
fn muscles_cannot_move_the_centre_of_a_falling_spring_robot() {
    let scene =
        edit(&brief_giraffe(), &[("[0.1, 0.1]", "[0.1, 1]"), ("damping = 15", "damping = 0")]);
    let [start, end] = motion::<mass_spring::Robot>(&scene, 1.0);
    let fall = 4.8 * 0.004 * 0.004 * (40.0 * 41.0 / 2.0);
    assert_relative_eq!(mean(&end, 0), mean(&start, 0), epsilon = 1e-6);
    assert_relative_eq!(mean(&end, 1), mean(&start, 1) - fall, epsilon = 1e-6);
    assert!((end[0][0] - start[0][0]).abs() > 1e-4, "the muscles should bend it");
}

#[test]
fn the_copies_in_a_batch_differ_and_leave_the_first_alone() {
    let [one, many] = [1, 5].map(|copies| {
        let (rt, simulation) =
            build::<mass_spring::Robot>(&brief_giraffe(), Device::cpu(), copies, 0, 1.0);
        simulation.rollout(&mut |_| Ok(())).unwrap();
        (rt.get(simulation.loss(), ()).unwrap(), dots(&simulation.shapes(&rt).unwrap()))
    });
    assert!((1e-6..0.01).contains(&(one.0 - many.0).abs()), "{} and {}", one.0, many.0);
    assert_relative_eq!(one.1.as_flattened(), many.1.as_flattened(), epsilon = 1e-6);
}

#[test]
fn masses_stop_exactly_on_the_ground() {
    let scene = edit(GIRAFFE, &[("[0.1, 0.1]", "[0.1, 0.1234]"), ("steps = 681", "steps = 200")]);
    let [_, end] = motion::<mass_spring::Robot>(&scene, 0.0);
    assert_eq!(end.iter().map(|point| point[1]).fold(f32::MAX, f32::min), 0.1);
}

#[test]
fn muscles_cannot_move_the_centre_of_a_falling_soft_robot() {
    let scene = edit(&small_walker(), &[("[0.1, 0.04]", "[0.3, 0.5]")]);
    let [start, end] = motion::<mpm::AnySetup>(&scene, 100.0);
    let fall = 3.8 * 0.001 * 0.001 * (20.0 * 21.0 / 2.0);
    assert_relative_eq!(mean(&end, 0), mean(&start, 0), epsilon = 1e-6);
    assert_relative_eq!(mean(&end, 1), mean(&start, 1) - fall, epsilon = 1e-6);
    let strays = |(a, b): (&Point, &Point)| (f64::from(a[1] - b[1]) - fall).abs() > 1e-3;
    assert!(start.iter().zip(&end).any(strays), "the muscles should bend it");
}
