//! Saved graphs hold the tables that users cannot name.

use costate::{Graph, Inputs, prelude::*};
use costate_meshes::{Bvh, CellKind, FunctionSpace, Mesh};

use crate::support::runtime;

#[test]
fn a_saved_graph_holds_the_tables_of_a_hierarchy_and_of_a_region() -> Result<()> {
    let (rt, mesh) = (&runtime(), Mesh::grid(CellKind::Hexahedron, &[2; 3], &[1.0, 1.0, 3.0])?);
    let vertices = mesh.positions::<f64, 3>(rt, "vertices")?;
    let (bvh, space) =
        (Bvh::new(rt, &mesh, vertices)?, FunctionSpace::<f64, 3>::new(rt, &mesh, 1)?);
    let (cells, sum) = (space.region(&mesh)?, rt.field::<f64>("distance and volume", [])?);
    let measure = rt.kernel("measure", || {
        sum.set((), bvh.signed_distance(vector([0.4, 3.0, 0.7])).distance);
        cells.for_each_point(|at| sum.add((), at.weight));
    })?;
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/mesh.graph");
    let graph = rt.graph(|interface| interface.field("sum", &sum).and(measure.launch(())))?;
    graph.save(path, &[&vertices])?;

    let opened = Graph::open(rt, path)?;
    opened.run(&Inputs::new())?;
    assert!((rt.get(opened.field::<f64>("sum")?, ())? - 5.0).abs() < 1e-12);
    Ok(())
}
