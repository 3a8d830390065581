//! Files that earlier releases stored must keep opening, with the results that they gave then.
//!
//! Never write a file in `stored/` again. When a format changes, add a file in the new format.

use approx::assert_abs_diff_eq;
use costate::{Graph, Inputs, prelude::*};

/// Four particles on springs, which scatter into a sparse grid for five steps. The graph uses a
/// gradient inside a kernel, a custom rule, a loop, a branch and a field of halves.
const SPRINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/springs-1.graph");

/// What the release computed, to four decimals.
struct Expected {
    inputs: Inputs,
    loss: f32,
    x: [f32; 8],
    by_start: [f32; 8],
    by_k: f32,
}

conformance! {
    fn a_graph_of_format_1_gives_its_values_and_gradient(rt: &Runtime) -> Result<()> {
        let graph = Graph::open(rt, SPRINGS)?;
        let cases = [
            Expected {
                inputs: Inputs::new(),
                loss: 17.7545,
                x: [1.2496, 0.3124, -0.3819, 0.7638, 0.3599, -0.9052, -1.4861, -0.1095],
                by_start: [-0.0921, 1.4548, 8.3717, 28.6818, -0.0184, -0.1197, 0.1283, -7.3666],
                by_k: 1.9960,
            },
            Expected {
                inputs: Inputs::new().scalar("dt", 0.1),
                loss: 19.9790,
                x: [1.0760, 0.2690, -0.4225, 0.8449, 0.3829, -0.7349, -1.1827, -0.0665],
                by_start: [-0.1647, 1.3297, 13.9641, 22.5021, -0.0367, -0.0787, 0.1044, -2.8400],
                by_k: 2.7527,
            },
        ];
        for Expected { inputs, loss, x, by_start, by_k } in cases {
            let slopes = graph.gradient(&inputs)?;
            for (found, expected) in [
                (rt.read(graph.field::<f32>("loss")?)?, &[loss][..]),
                (rt.read(graph.field::<Vec2>("x")?)?, &x),
                (slopes.read(graph.field::<Vec2>("start")?)?, &by_start),
                (slopes.read(graph.field::<f32>("k")?)?, &[by_k]),
            ] {
                assert_abs_diff_eq!(found.flatten().to_vec()[..], expected, epsilon = 2e-4);
            }
        }
        Ok(())
    }
}
