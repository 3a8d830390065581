//! The program `topology`: its physics, its gradient, its designs and its scene files.

use approx::assert_relative_eq;
use costate::prelude::*;
use costate_sims::topology::DesignProblem;

use crate::support::*;

const TOPOLOGY: &str = env!("CARGO_BIN_EXE_topology");
const MBB: &str = include_str!("../topology/scenes/mbb.toml");

/// A bar of 6 m by 1.5 m by 1 m, on rollers, whose end is pulled.
const BAR: &str = "
    domain = { cells = [12, 3, 2], cell_size = 0.5, tolerance = 1e-12 }
    material = { young_modulus = 200, poisson_ratio = 0.25 }
    design = { volume = 0.5, filter_radius = 0.8 }
    supports = [
        { from = [0, 0, 0], to = [0, 1.5, 1], axes = 'x' },
        { from = [0, 0, 0], to = [0, 0, 1], axes = 'Y' },
        { from = [0, 0, 0], axes = 'z' },
    ]
    loads = [{ from = [6, 1.5, 1], to = [6, 0, 0], force = [30, 0, 0] }]";

fn compliance(scene: &str) -> f64 {
    let (rt, simulation) = build::<DesignProblem>(scene, Device::cpu(), 1, 0, 1.0);
    simulation.rollout(&mut |_| Ok(())).unwrap();
    rt.get(simulation.loss(), ()).unwrap()
}

#[test]
fn a_uniform_bar_stretches_as_hookes_law_says() {
    let modulus = 200.0 * (1e-9 + (1.0 - 1e-9) * 0.5f64.powi(3));
    assert_relative_eq!(compliance(BAR), 30.0 * 30.0 * 6.0 / (modulus * 1.5), max_relative = 1e-10);
}

#[test]
fn topology_gradients_agree() {
    let region = "\nregions = [{ from = [1, 0, 0], to = [2, 0.5, 1], solid = false }]";
    let bent = edit(BAR, &[("[30, 0, 0]", "[30, 2, -1]")]);
    check_gradients::<DesignProblem>(&(bent + region), 1, 0, 1.0);
}

/// The optimality criteria of Andreassen and others (2011) end at a compliance of 218.8.
#[test]
fn the_mbb_beam_becomes_a_truss_and_a_run_can_be_resumed() {
    let desk = Desk::new(TOPOLOGY, "");
    desk.run("--device cpu --iterations 70 --export");
    let (losses, density) = (desk.losses("runs/mbb"), desk.read_npy("runs/mbb/trajectory.npy"));
    assert_relative_eq!(losses[0], 1007.022, max_relative = 1e-6);
    assert_relative_eq!(losses[69], 218.8, max_relative = 0.01);
    assert_eq!(density.shape(), [1, 60, 20]);
    assert_relative_eq!(density.mean().unwrap(), 0.5, max_relative = 1e-3);

    let solid = density.iter().filter(|&&own| own >= 0.5).count();
    let mesh = String::from_utf8_lossy(&desk.read("runs/mbb/design.vtk")).into_owned();
    assert!(mesh.contains(&format!("CELL_DATA {solid}\n")) && mesh.contains("displacement"));
    assert!(desk.read("runs/mbb/design.png").starts_with(b"\x89PNG"));

    desk.run("--device cpu --iterations 4 --out again");
    desk.run("--device cpu --iterations 8 --out again --resume");
    assert_eq!(desk.losses("again"), losses[..8]);
}

#[test]
fn a_design_that_starts_with_too_much_material_ends_within_its_volume() {
    let desk = Desk::new(TOPOLOGY, &edit(BAR, &[("volume = 0.5", "volume = 1")]));
    desk.run("scene.toml --device cpu --iterations 0 --out full");
    desk.write("scene.toml", BAR);
    desk.run(
        "scene.toml --device cpu --iterations 10 --weights full/weights.npz --out half --export",
    );
    assert_relative_eq!(
        desk.read_npy("half/trajectory.npy").mean().unwrap(),
        0.5,
        max_relative = 0.02
    );
}

#[test]
fn topology_trains_on_every_back_end() {
    trains_on_every_back_end(TOPOLOGY, &edit(BAR, &[("[30, 0, 0]", "[30, 2, -1]")]));
}

#[test]
fn a_problem_that_makes_no_sense_is_refused() {
    refused::<DesignProblem>(
        MBB,
        &[
            ("[60, 20]", "[60]", "expected 2 or 3 numbers"),
            ("[60, 20]", "[8000, 8000]", "cells in all"),
            ("ratio = 0.3", "ratio = 0.5", "to 0.49"),
            ("volume = 0.5", "volume = 50", "from 0.001 to 1"),
            ("radius = 1.5", "radius = 1000", "to 32"),
            ("[60, 0]", "[61, 0]", "outside the domain"),
            ("[0, -1]", "[0, -1, 0]", "expected 2 numbers"),
            ("\"y\"", "\"z\"", "the letters \"xy\""),
        ],
    );
    for (scene, from, to, complaint) in [
        (MBB, "\"y\"", "\"x\"", "free to slide or to turn"),
        (BAR, "to = [0, 0, 1], ", "", "free to slide or to turn"),
        (MBB, "[0, -1]", "[1, 0]", "no force acts"),
        (
            MBB,
            "[domain]",
            "regions = [{ from = [0, 19], to = [1, 20], solid = false }]\n[domain]",
            "load lies in a void",
        ),
        (
            MBB,
            "[domain]",
            "regions = [{ from = [59, 0], to = [60, 1], solid = false }]\n[domain]",
            "support lies in a void",
        ),
        (
            MBB,
            "[training]",
            "[[regions]]\nfrom = [0, 0]\nto = [40, 20]\nsolid = true\n[training]",
            "solid regions",
        ),
    ] {
        let message =
            parse::<DesignProblem>(&edit(scene, &[(from, to)])).expect_err(to).to_string();
        assert!(message.contains(complaint), "{message}");
    }
}
