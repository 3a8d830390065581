//! Graphs, and their files.

use std::path::{Path, PathBuf};

use ciborium::Value;
use costate::{
    Graph, Inputs,
    ndarray::{Array2, array},
    prelude::*,
    solve::{Solver, SparseMatrix},
};
use proptest::prelude::*;
use sha2::{Digest, Sha256};

use crate::support::*;

/// Saved by `the_example` with format 1. Every later release must open it, so it never changes.
const FORMAT_1: &str = "graphs/format_1.graph";

/// A graph with every kind of node, step and operation, and the fields whose contents go with it.
fn the_example(rt: &Runtime) -> Result<(Graph, [Field<f32>; 3])> {
    let (start, x) = rt.tree(|root| {
        let points = root.dense([2]).dense([3]).apart();
        (points.place::<f32>("start"), points.place::<f32>("x"))
    })?;
    let (grid, bumps, marks) = rt.tree(|root| {
        let marks = root.bitmasked([4]).place_as::<i32>("marks", Format::I8);
        let grid = root.pointer([8]).offset([-4]).dense([2]).place::<f32>("grid");
        (grid, root.pointer([4, 4]).dense([2, 2]).order([1, 0]).place::<f32>("bumps"), marks)
    })?;
    let list = rt.tree(|root| root.dynamic(16, 4).place::<f32>("list"))?;
    let (loss, frozen) = (rt.field::<f32>("loss", [])?, rt.field::<f64>("frozen", [])?);
    rt.write(start, &array![-2.3, -0.6, 0.2, 1.4, 2.9, 3.3])?;
    rt.write_active(bumps, &array![[1, 2], [6, 5]], &array![0.5, -0.25])?;
    rt.append(list, (), 0.75)?;

    let advance = rt.kernel("advance", |x: Field<f32>, dt: Expr<f32>, passes: Expr<i32>| {
        parallel_over(x, |i| {
            let cell = x.at(i).floor();
            assert(cell.abs().lt(7.0), "a point is at {}", x.at(i));
            grid.add(cell.cast::<i32>(), x.at(i) - cell);
        });
        parallel(6, |i| {
            let pull = var(grid.at(x.at(i).floor().cast::<i32>()));
            repeat(passes.min(4), |k| when((k % 2).eq(0), || pull.set(pull.get().sin())));
            let force = gradient(x.at(i), |x| x.cos()) + 0.01 * random::<f32>();
            let soft = custom_rule(
                force,
                |f| f.round(),
                |_, _, df| {
                    refuse_derivative_unless(force.lt(9.0), "the force is too large");
                    0.5 * df
                },
            );
            x.add(i, dt * (pull.get() + soft));
        });
    })?;
    let freeze = rt.kernel("freeze", || frozen.set((), x.at(0).cast::<f64>()))?;
    let measure = rt.kernel("measure", || {
        parallel(6, |i| {
            loss.add((), x.at(i).squared() * select::<f32>(marks.is_active(i % 4), 2.0, 1.0))
        });
        parallel_over(bumps, |cell| loss.add((), bumps.at(cell) * x.at(1)));
        list.append((), frozen.at(()).cast::<f32>());
        parallel(list.length(()), |k| loss.add((), list.at(k)));
        print("loss {}", loss.at(()).gt(0.0));
    })?;
    rt.on_print(|_| ());
    let graph = rt.graph(|interface| {
        let (dt, passes) = (interface.scalar("dt", 0.1f32)?, interface.scalar("passes", 3)?);
        interface.field("start", &start)?;
        interface.field("loss", &loss)?;
        interface.gradient("loss", &["start"])?;
        rt.copy(start, x)?;
        rt.fill(loss, 0.0)?;
        rt.set(marks, 1, 5)?;
        rt.activate(&marks, 2)?;
        rt.deactivate(&marks, 1)?;
        for _ in 0..3 {
            rt.deactivate_all(&grid)?;
            advance.launch((x, dt, passes))?;
        }
        rt.detached(|| freeze.launch(()))?;
        measure.launch(())
    })?;
    Ok((graph, [start, bumps, list]))
}

/// The loss, and then its gradient.
fn evaluate(rt: &Runtime, graph: &Graph, inputs: &Inputs) -> Result<Vec<f64>> {
    rt.seed(1);
    rt.on_print(|_| ());
    let slopes = graph.gradient(inputs)?.read(graph.field::<f32>("start")?)?;
    Ok([rt.get(graph.field::<f32>("loss")?, ())?]
        .into_iter()
        .chain(slopes)
        .map(f64::from)
        .collect())
}

fn saved_example(folder: &Path) -> Result<PathBuf> {
    let (rt, path) = (Runtime::new(Device::interpreter())?, folder.join("example.graph"));
    let (graph, [start, bumps, list]) = the_example(&rt)?;
    graph.save(&path, &[&start, &bumps, &list]).map(|()| path)
}

conformance! {
    fn a_file_of_format_1_opens_whole(rt: &Runtime) -> Result<()> {
        let graph = Graph::open(rt, FORMAT_1)?;
        assert_eq!(Vec::from_iter(graph.names()), ["dt", "passes", "start", "loss"]);
        let expected = [25.04154, -4.918253, -0.5189686, 1.214853, 2.994756, 8.997575, 10.69289];
        assert_close(&evaluate(rt, &graph, &Inputs::new())?, &expected, 1e-5);
        Ok(())
    }

    fn a_graph_runs_as_its_launches_do(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[1.0f32, 2.0])?, rt.field::<f32>("loss", [])?);
        let scale = rt.kernel("scale", |by: Expr<f32>| parallel_over(x, |i| x.set(i, by * x.at(i))))?;
        let measure = sum_into(rt, loss, 2, |i| x.at(i).squared())?;
        let graph = rt.graph(|interface| {
            let by = interface.scalar("by", 2.0f32)?;
            interface.field("x", &x)?;
            rt.fill(loss, 0.0)?;
            (0..2).try_for_each(|_| scale.launch(by))?;
            measure.launch(())
        })?;
        assert_eq!(contents(rt, x)?, [1.0, 2.0]);
        graph.run(&Inputs::new())?;
        assert_eq!(contents(rt, x)?, [4.0, 8.0]);

        let other = rt.tree(|root| root.pointer([2]).place::<f32>("other"))?;
        rt.set(other, 1, 0.5)?;
        let tape = rt.record(&[&other], || graph.run(&Inputs::new().scalar("by", 3).field("x", other)))?;
        assert_eq!((contents(rt, other)?, contents(rt, x)?), (vec![0.0, 4.5], vec![4.0, 8.0]));
        assert_slopes(&tape, loss, other, &[0.0, 81.0])
    }
}

#[test]
fn a_saved_graph_gives_what_the_original_does() -> Result<()> {
    let (folder, inputs) =
        (tempfile::tempdir().unwrap(), Inputs::new().scalar("dt", 0.05).scalar("passes", 1));
    let (path, again) = (saved_example(folder.path())?, folder.path().join("again.graph"));
    let [first, second, third] = [(); 3].map(|()| Runtime::new(Device::interpreter()).unwrap());
    let expected = evaluate(&first, &the_example(&first)?.0, &inputs)?;
    let opened = Graph::open(&second, path)?;
    let start = opened.field::<f32>("start")?;
    opened.save(&again, &[&start])?;
    assert_eq!(evaluate(&second, &opened, &inputs)?, expected);
    assert_ne!(evaluate(&second, &opened, &Inputs::new())?, expected);
    // The bumps were not saved the second time.
    assert_eq!(evaluate(&third, &Graph::open(&third, again)?, &inputs)?[1], expected[1]);
    drop(opened);
    assert_refused(second.read(start), &["has been freed"]);
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_named() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (graph, _) = the_example(&rt)?;
    let cases = [
        (Inputs::new().scalar("DT", 0.1), "nothing called `DT`; it has [\"dt\""),
        (Inputs::new().scalar("passes", 1.5), "cannot hold 1.5"),
        (Inputs::new().scalar("start", 1.0), "is a field"),
        (Inputs::new().field("start", rt.field::<f64>("y", [6])?), "elements of f32"),
        (Inputs::new().field("start", rt.field::<f32>("y", [7])?), "[0..6], and `y` has others"),
    ];
    for (inputs, phrase) in cases {
        assert_refused(graph.run(&inputs), &[phrase]);
    }
    assert_refused(graph.field::<Vec2>("start"), &["elements of f32 and shape []"]);
    Ok(())
}

#[test]
fn a_list_and_an_array_are_not_deactivated_in_each_others_place() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let lists = rt.tree(|root| root.dense([2]).dynamic(8, 2).place::<f32>("lists"))?;
    let plain = rt.field::<f32>("plain", [2, 8])?;
    let graph = rt.graph(|interface| {
        interface.field("lists", &lists).and(interface.field("plain", &plain))?;
        rt.deactivate(&lists, 1).and(rt.deactivate(&plain, (1, 1)))
    })?;
    for (name, other) in [("lists", plain), ("plain", lists)] {
        assert_refused(graph.run(&Inputs::new().field(name, other)), &["must be a list"]);
    }
    assert_usable(&rt)
}

#[test]
fn what_needs_the_host_is_refused_in_a_graph() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = field_of(&rt, "x", &[1.0f32])?;
    let saved = rt.save(&[&x])?;
    let calls: [&dyn Fn() -> Result<()>; 7] = [
        &|| rt.read(x).map(drop),
        &|| rt.write(x, &array![2.0]),
        &|| rt.write_active(x, &Array2::zeros((1, 1)), &array![2.0]),
        &|| rt.restore(&saved),
        &|| rt.record(&[&x], || Ok(())).map(drop),
        &|| rt.custom_rule(&[&x], &[&x], || Ok(()), |_| Ok(())),
        &|| rt.graph(|_| Ok(())).map(drop),
    ];
    for call in calls {
        assert_refused(rt.graph(|_| call()), &["cannot be part of a graph"]);
    }
    assert_eq!(contents(&rt, x)?, [1.0]);
    assert_usable(&rt)
}

#[test]
fn a_file_that_is_cut_short_altered_or_newer_is_refused() -> Result<()> {
    let (rt, folder) = (Runtime::new(Device::interpreter())?, tempfile::tempdir().unwrap());
    let (whole, path) = (std::fs::read(FORMAT_1).unwrap(), folder.path().join("damaged.graph"));
    let open =
        |bytes: &[u8]| std::fs::write(&path, bytes).map(|()| Graph::open(&rt, &path)).unwrap();
    let version = b"_mcostate graph".len();
    for at in (0..whole.len()).filter(|&at| at < 60 || at % 97 == 0) {
        let phrase = if at <= version { "start is damaged" } else { "cut short or altered" };
        assert_refused(open(&whole[..at]), &["damaged.graph", phrase]);
        let mut altered = whole.clone();
        altered[at] ^= 0x41;
        assert_refused(open(&altered), &[phrase]);
    }
    assert_refused(open(&[&whole[..], b"\n"].concat()), &["altered"]);
    let newer = [&whole[..version], &[3], &whole[version + 1..]].concat();
    assert_refused(open(&newer), &["format 3", "upgrade"]);
    assert_refused(Graph::open(&rt, folder.path().join("missing")), &["missing", "No such file"]);
    Ok(())
}

fn nodes_of<'a>(value: &'a Value, nodes: &mut Vec<&'a Value>) {
    nodes.push(value);
    match value {
        Value::Array(items) => items.iter().for_each(|item| nodes_of(item, nodes)),
        Value::Map(entries) => entries.iter().for_each(|(_, item)| nodes_of(item, nodes)),
        _ => {}
    }
}

/// Changes the node with this number, counted as `nodes_of` does.
fn change(value: &mut Value, number: &mut Option<usize>, edit: &dyn Fn(&mut Value)) {
    let Some(left) = *number else { return };
    *number = left.checked_sub(1);
    match value {
        _ if left == 0 => edit(value),
        Value::Array(items) => items.iter_mut().for_each(|item| change(item, number, edit)),
        Value::Map(entries) => entries.iter_mut().for_each(|(_, item)| change(item, number, edit)),
        _ => {}
    }
}

#[test]
fn a_wrong_graph_with_a_right_digest_is_refused_or_runs_safely() {
    let run = |rt: &Runtime, graph: &Graph| evaluate(rt, graph, &Inputs::new()).is_ok();
    try_wrong_graphs(FORMAT_1.as_ref(), setting("COSTATE_PROGRAMS", 1000), run);
}

#[test]
fn a_wrong_solve_is_refused_or_runs_safely() -> Result<()> {
    let (rt, folder) = (Runtime::new(Device::interpreter())?, tempfile::tempdir().unwrap());
    let (grid, line, total) = (
        rt.field::<f32>("grid", [2, 2])?,
        field_of(&rt, "line", &[1.0f32, -1.0])?,
        rt.field::<f32>("total", [])?,
    );
    let matrix = SparseMatrix::<f32>::new(&rt, "matrix", 2, [[0, 1], [1, 0]])?;
    rt.write(matrix.values(), &array![1.0, -1.0, -1.0, 1.0])?;
    #[cfg(feature = "direct")]
    let mut solver = Solver::direct(&rt, line)?;
    #[cfg(not(feature = "direct"))]
    let mut solver = Solver::bicgstab(&rt, line)?;
    solver.set_null_space(&[field_of(&rt, "ones", &[1.0f32; 2])?])?;
    let identity =
        |from, to| rt.set(total, (), 0.0f32).and(rt.set(to, (0, 0), 0.0)).and(rt.copy(from, to));
    let graph = rt.graph(|_| {
        rt.fill(grid, 1.0)?;
        Solver::conjugate_gradients(&rt, grid)?.solve(&identity, grid, grid)?;
        solver.solve(&matrix, line, line)
    })?;
    let path = folder.path().join("solves.graph");
    graph.save(&path, &[&line, &matrix.values()])?;
    let run = |rt: &Runtime, graph: &Graph| graph.run(&Inputs::new()).and(rt.synchronise()).is_ok();
    try_wrong_graphs(&path, setting("COSTATE_PROGRAMS", 300), run);
    Ok(())
}

/// Changes one value of the file at a time. A debug build verifies the IR after every pass, so a fault that
/// slipped through would panic. `run` says whether a graph has run without an error.
fn try_wrong_graphs(original: &Path, cases: u32, run: impl Fn(&Runtime, &Graph) -> bool) {
    let (whole, folder) = (std::fs::read(original).unwrap(), tempfile::tempdir().unwrap());
    let (header, path) = (&whole[..b"_mcostate graph1X ".len()], folder.path().join("wrong.graph"));
    let graph: Value = ciborium::from_reader(&whole[header.len() + 32..]).unwrap();
    let mut nodes = Vec::new();
    nodes_of(&graph, &mut nodes);
    let opened = std::cell::Cell::new(0);
    for_all(cases, (0..nodes.len(), 0..nodes.len(), any::<bool>()), |(target, other, nudges)| {
        let is_alike = |node: &&&Value| {
            std::mem::discriminant(**node) == std::mem::discriminant(nodes[target])
        };
        let alike = nodes.iter().cycle().skip(other).find(is_alike).unwrap();
        let (mut wrong, mut body) = (graph.clone(), Vec::new());
        change(&mut wrong, &mut Some(target), &|node| match node {
            Value::Integer(n) if nudges => *n = (i128::from(*n) as u64 ^ 1 << (other % 4)).into(),
            Value::Array(items) if nudges && !items.is_empty() => {
                drop(items.remove(other % items.len()))
            }
            _ => *node = (*alike).clone(),
        });
        ciborium::into_writer(&wrong, &mut body).unwrap();
        std::fs::write(&path, [header, &Sha256::digest(&body), &body].concat()).unwrap();
        let rt = Runtime::new(Device::interpreter())?;
        match Graph::open(&rt, &path) {
            Ok(graph) => opened.set(opened.get() + u32::from(run(&rt, &graph))),
            Err(error) => {
                assert!(matches!(error, Error::GraphFile { .. } | Error::OutOfMemory { .. }))
            }
        }
        Ok(())
    });
    assert!((cases / 20..cases / 2).contains(&opened.get()), "{} ran", opened.get());
}
