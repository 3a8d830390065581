//! Times each part of the public API on n elements and on ten times as many, and prints a table: `cargo bench --bench
//! features`. A device may be named after `--`, and then the starts of some rows' names.

use std::{ops::ControlFlow, time::Instant};

use costate::{
    Inputs,
    ndarray::{Array, ArrayD},
    optim::{Adam, Minimiser, MovingAsymptotes, Objective, Optimiser},
    physics::*,
    prelude::*,
    primitives::{Scan, Sort},
    solve::{Solver, SparseMatrix},
};

/// The sides of the two grids, which have about 10⁵ and 10⁶ cells.
const SIDES: [usize; 2] = [320, 1024];
const RUNS: usize = 7;

type Work<'a> = Box<dyn FnMut() -> Result<()> + 'a>;
/// Sets a feature up for a grid of this side, or for as many elements.
type Feature = for<'a> fn(&'a Runtime, usize) -> Result<Work<'a>>;

const FEATURES: &[(&str, Feature)] = &[
    ("write and read: dense", |rt, n| transfer(rt, rt.field::<Vec3>("x", [n, n])?, 0.5)),
    ("write and read: bool", |rt, n| transfer(rt, rt.field::<bool>("x", [n, n])?, true)),
    ("write and read: compact", |rt, n| {
        transfer(rt, rt.tree(|root| root.dense([n, n]).place_as::<f32>("x", Format::F16))?, 0.5)
    }),
    ("write and read: nested", |rt, n| {
        transfer(rt, rt.tree(|root| root.dense([n / 8; 2]).dense([8; 2]).place::<f32>("x"))?, 0.5)
    }),
    ("write and read: sparse", |rt, n| transfer(rt, sparse(rt, n)?, 0.5)),
    ("write and read: active cells", active_cells),
    ("fill, copy, save, restore", snapshots),
    ("activate and deactivate", activation),
    ("append", append),
    ("random numbers", |rt, n| each_cell(rt, n, |x| x * random_normal::<f32>())),
    ("call", |rt, n| each_cell(rt, n, |x| call(x, |x: Expr<f32>| x.sin() * x.exp()))),
    ("custom_rule", |rt, n| each_cell(rt, n, |x| custom_rule(x, |x| x.exp(), |_, y, dx| y * dx))),
    ("svd, 3 × 3", |rt, n| each_cell(rt, n, |x| svd(matrix::<3>(x)).values.x())),
    ("symmetric_eigen, 3 × 3", |rt, n| {
        each_cell(rt, n, |x| symmetric_eigen(matrix::<3>(x)).values.x())
    }),
    ("lu, 6 × 6", |rt, n| each_cell(rt, n, |x| lu(matrix::<6>(x)).solve(Vector::unit(0))[0])),
    ("cholesky, 6 × 6", |rt, n| {
        each_cell(rt, n, |x| cholesky(matrix::<6>(x)).solve(Vector::unit(0))[0])
    }),
    ("sample", sampling),
    ("workgroups", subgroup_sums),
    ("Scan", scan),
    ("Sort", sort),
    ("HashGrid", hash_grid),
    ("Network", network),
    ("Convolution", convolution),
    ("jvp", |rt, n| sweep(rt, n, |tape, x, loss, seed| tape.jvp(seed, &[&x, &loss]).map(drop))),
    ("hvp", |rt, n| sweep(rt, n, |tape, _, loss, seed| tape.hvp(loss, seed).map(drop))),
    ("batch_jacobian, 8 × 8", batch_jacobian),
    ("memory budget", budget),
    ("Graph", graph),
    ("Adam", adam),
    ("L-BFGS, 10 steps", |rt, n| minimise(rt, n, Minimiser::lbfgs, 10)),
    ("Newton-CG, 2 steps", |rt, n| minimise(rt, n, Minimiser::newton_cg, 2)),
    ("MovingAsymptotes", asymptotes),
    ("conjugate_gradients", |rt, n| solve(rt, n, Solver::conjugate_gradients)),
    ("bicgstab", |rt, n| solve(rt, n, Solver::bicgstab)),
    ("minres", |rt, n| solve(rt, n, Solver::minres)),
    ("gmres", |rt, n| solve(rt, n, Solver::gmres)),
    #[cfg(feature = "direct")]
    ("direct", |rt, n| solve(rt, n, Solver::direct)),
    ("find_root", find_root),
];

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this with no argument, only to see that it starts.
    let all = Vec::from_iter(std::env::args().skip(1));
    let mut arguments = all.iter().filter(|argument| *argument != "--bench");
    let device = arguments.next().map_or(Ok(Device::cpu()), |name| name.parse())?;
    let wanted = Vec::from_iter(arguments);
    println!("| feature | ms | at ten times the size |\n|---|---|---|");
    for &(name, feature) in FEATURES.iter().filter(|_| !all.is_empty()) {
        if wanted.is_empty() || wanted.iter().any(|start| name.starts_with(*start)) {
            let [small, large] = SIDES.map(|side| median_seconds(device, feature, side));
            println!("| {name} | {:.3} | {:.3} |", 1e3 * small?, 1e3 * large?);
        }
    }
    Ok(())
}

/// The first run compiles, and is left out.
fn median_seconds(device: Device, feature: Feature, side: usize) -> Result<f64> {
    let rt = Runtime::new(device)?;
    let (mut work, mut seconds) = (feature(&rt, side)?, Vec::new());
    while seconds.len() <= RUNS && seconds.iter().skip(1).sum::<f64>() < 1.0 {
        let start = Instant::now();
        work().and_then(|()| rt.synchronise())?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.remove(0);
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}

/// Numbers between zero and one.
fn noise(rt: &Runtime, shape: &[usize]) -> Result<Field<f32>> {
    let x = rt.field::<f32>("x", shape)?;
    rt.kernel("noise", || parallel_over(x, |cell| x.set(cell, random::<f32>())))?.launch(())?;
    Ok(x)
}

fn sparse(rt: &Runtime, n: usize) -> Result<Field<f32>> {
    rt.tree(|root| root.pointer([n / 8; 2]).dense([8; 2]).place("x"))
}

/// The gradient by `x` of the sum of the squares of `y`, after a rollout.
fn gradient<'a>(
    rt: &'a Runtime,
    (x, y): (impl AnyField + 'a, Field<f32>),
    rollout: impl Fn() -> Result<()> + 'a,
) -> Result<Work<'a>> {
    let loss = rt.field::<f32>("loss", [])?;
    let measure =
        rt.kernel("measure", || parallel_over(y, |cell| loss.add((), y.at(cell).squared())))?;
    Ok(Box::new(move || {
        let tape = rt.record(&[&x], || rollout().and_then(|()| measure.launch(())))?;
        tape.gradient(loss).and_then(|_| tape.rewind())
    }))
}

fn transfer<E: Element>(rt: &Runtime, x: Field<E>, value: E::Scalar) -> Result<Work<'_>> {
    let values = ArrayD::from_elem(rt.shape(&x)?, value);
    Ok(Box::new(move || rt.write(x, &values).and_then(|()| rt.read(x)).map(drop)))
}

fn active_cells(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let x = sparse(rt, n)?;
    rt.write(x, &Array::ones([n, n]))?;
    Ok(Box::new(move || {
        rt.read_active(x).and_then(|(cells, values)| rt.write_active(x, &cells, &values))
    }))
}

fn snapshots(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, y) = (noise(rt, &[n, n])?, noise(rt, &[n, n])?);
    Ok(Box::new(move || {
        let saved = rt.save(&[&x, &y])?;
        rt.fill(x, 1.0).and_then(|()| rt.copy(x, y)).and_then(|()| rt.restore(&saved))
    }))
}

fn activation(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let x = sparse(rt, n)?;
    let flicker = rt.kernel("flicker", || {
        parallel([n, n], |cell| x.set(cell, 1.0));
        parallel([n / 8, n / 8], |[i, j]| x.deactivate([8 * i, 8 * j]));
    })?;
    Ok(Box::new(move || flicker.launch(())))
}

fn append(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, lists) = (
        noise(rt, &[n * n])?,
        rt.tree(|root| root.dense([n]).dynamic(2 * n, 128).place::<f32>("lists"))?,
    );
    let bin = rt.kernel("bin", || {
        parallel(n * n, |k| _ = lists.append((x.at(k) * (n - 1) as f64).cast::<i32>(), x.at(k)));
    })?;
    gradient(rt, (x, lists), move || bin.launch(()))
}

fn each_cell(rt: &Runtime, n: usize, function: fn(Expr<f32>) -> Expr<f32>) -> Result<Work<'_>> {
    let (x, y) = (noise(rt, &[n * n])?, rt.field::<f32>("y", [n * n])?);
    let apply = rt.kernel("apply", || parallel(n * n, |k| y.set(k, function(x.at(k)))))?;
    gradient(rt, (x, y), move || apply.launch(()))
}

/// It is symmetric and definite, and its eigenvalues lie apart.
fn matrix<const N: usize>(x: Expr<f32>) -> Matrix<f32, N, N> {
    Matrix::from_fn(|i, j| if i == j { x + (2 * i + 3) as f64 } else { x / (1 + i + j) })
}

fn sampling(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, y) = (noise(rt, &[n, n])?, rt.field::<f32>("y", [n, n])?);
    let advect = rt.kernel("advect", || {
        parallel([n, n], |[i, j]| {
            let from = vector([i.cast::<f32>() - 3.0 * x.at([i, j]), j.cast::<f32>() + 1.5]);
            y.set([i, j], sample(x, from, Edge::Wrap));
        });
    })?;
    gradient(rt, (x, y), move || advect.launch(()))
}

fn subgroup_sums(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, y) = (noise(rt, &[n * n / 64, 64])?, rt.field::<f32>("y", [n * n / 64, 64])?);
    let share = rt.kernel("share", || {
        workgroups(n * n / 64, 64, |row, group| {
            let own = x.at((row, group.thread()));
            y.set((row, group.thread()), own / group.subgroup_sum::<f32>(own));
        });
    })?;
    gradient(rt, (x, y), move || share.launch(()))
}

fn scan(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, y, scan) =
        (noise(rt, &[n * n])?, rt.field::<f32>("y", [n * n])?, Scan::new(rt, n * n)?);
    gradient(rt, (x, y), move || scan.exclusive(x, y))
}

fn sort(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, order, sort) =
        (noise(rt, &[n * n])?, rt.field::<i32>("order", [n * n])?, Sort::new(rt, n * n)?);
    gradient(rt, (x, x), move || sort.sort(x, order))
}

fn hash_grid(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, density) = (rt.field::<Vec2>("x", [n * n])?, rt.field::<f32>("density", [n * n])?);
    let place = || Vec2::from_fn(|_| random::<f32>() * (n / 2));
    rt.kernel("scatter", || parallel(n * n, |k| x.set(k, place())))?.launch(())?;
    let grid = HashGrid::new(rt, x, 1.0)?;
    let gather = rt.kernel("gather", || {
        parallel(n * n, |k| {
            grid.neighbours(x.at(k), 1.0, |_, offset| density.add(k, 1.0 - offset.norm_squared()))
        });
    })?;
    gradient(rt, (x, density), move || grid.build().and_then(|()| gather.launch(())))
}

fn network(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let network = Network::<f32>::new(rt, "network", n * n / 64, &[64, 64, 64, 8])?;
    let apply = rt.kernel("apply", || network.apply())?;
    gradient(rt, (network.parameters()[0], network.output()), move || apply.launch(()))
}

fn convolution(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let shape = [1, n / 4, n / 4, 16];
    let (input, output, weights) =
        (noise(rt, &shape)?, rt.field("output", shape)?, noise(rt, &[3, 3, 16, 16])?);
    let layer = Convolution { weights, bias: None, stride: [1; 2], padding: [Padding::Zero; 2] };
    let apply = rt.kernel("apply", || layer.apply(input, output, |sum| sum.tanh()))?;
    gradient(rt, (weights, output), move || apply.launch(()))
}

/// A field, and a kernel that sums a loss whose least value is where the field is smooth and near to some data.
fn smoothing(rt: &Runtime, n: usize) -> Result<(Field<f32>, Field<f32>, Kernel)> {
    let (x, data, loss) = (noise(rt, &[n, n])?, noise(rt, &[n, n])?, rt.field::<f32>("loss", [])?);
    let measure = rt.kernel("measure", || {
        parallel([n - 1, n - 1], |[i, j]| {
            let slope =
                vector([x.at([i + 1, j]), x.at([i, j + 1])]).map(|next| next - x.at([i, j]));
            loss.add((), (x.at([i, j]) - data.at([i, j])).cosh() + 30.0 * slope.norm_squared());
        });
    })?;
    Ok((x, loss, measure))
}

type Sweep = fn(&Tape, Field<f32>, Field<f32>, &Seed) -> Result<()>;

fn sweep(rt: &Runtime, n: usize, sweep: Sweep) -> Result<Work<'_>> {
    let (x, loss, measure) = smoothing(rt, n)?;
    let (tape, seed) =
        (rt.record(&[&x], || measure.launch(()))?, Seed::new(x, &Array::ones([n, n])));
    Ok(Box::new(move || sweep(&tape, x, loss, &seed)))
}

fn batch_jacobian(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, y) = (noise(rt, &[n * n / 64, 8])?, rt.field::<f32>("y", [n * n / 64, 8])?);
    let mix = rt.kernel("mix", || {
        parallel([n * n / 64, 8], |[b, k]| y.set([b, k], x.at([b, k]) * x.at([b, 7 - k]).sin()))
    })?;
    let tape = rt.record(&[&x], || mix.launch(()))?;
    Ok(Box::new(move || tape.batch_jacobian(y, x).map(drop)))
}

/// A rollout of 64 steps, with room for a quarter of them.
fn budget(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let x = noise(rt, &[n, n])?;
    let step =
        rt.kernel("step", || parallel([n, n], |cell| x.add(cell, 0.01 * x.at(cell).sin())))?;
    rt.set_memory_budget(Some(16 * rt.bytes(&x)?));
    gradient(rt, (x, x), move || (0..64).try_for_each(|_| step.launch(())))
}

fn graph(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, loss, measure) = smoothing(rt, n)?;
    let graph = rt.graph(|interface| {
        interface.field("x", &x).and_then(|()| interface.field("loss", &loss))?;
        interface.gradient("loss", &["x"]).and_then(|()| measure.launch(()))
    })?;
    Ok(Box::new(move || graph.gradient(&Inputs::new()).map(drop)))
}

fn adam(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (x, loss, measure) = smoothing(rt, n)?;
    let mut adam = Adam::new(rt, &[&x], 1e-3)?;
    Ok(Box::new(move || adam.step(&rt.record(&[&x], || measure.launch(()))?.gradient(loss)?)))
}

fn minimise<'a>(
    rt: &'a Runtime,
    n: usize,
    method: fn(Objective<'a, f32>) -> Minimiser<'a, f32>,
    steps: usize,
) -> Result<Work<'a>> {
    let (x, loss, measure) = smoothing(rt, n)?;
    let (start, mut minimiser) =
        (rt.save(&[&x])?, method(Objective::new(rt, &[&x], loss, move || measure.launch(()))?));
    Ok(Box::new(move || {
        rt.restore(&start)
            .and_then(|()| minimiser.run(steps, |_| Ok(ControlFlow::Continue(()))))
            .map(drop)
    }))
}

fn asymptotes(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let ((x, loss, measure), excess) = (smoothing(rt, n)?, rt.field::<f32>("excess", [])?);
    let weigh = rt.kernel("weigh", || parallel_over(x, |cell| excess.add((), x.at(cell) - 0.4)))?;
    let rollout = move || measure.launch(()).and_then(|()| weigh.launch(()));
    let mut optimiser = MovingAsymptotes::new(Objective::new(rt, &[&x], loss, rollout)?, excess);
    optimiser.bound(&x, 0.0..=1.0)?;
    Ok(Box::new(move || optimiser.step().map(drop)))
}

/// An implicit step of diffusion, as a sparse matrix.
fn solve(
    rt: &Runtime,
    n: usize,
    method: fn(&Runtime, Field<f32>) -> Result<Solver<f32>>,
) -> Result<Work<'_>> {
    let (b, x, edges) = (noise(rt, &[n * n])?, rt.field::<f32>("x", [n * n])?, n * n - n);
    let pairs = (0..edges).flat_map(|k| [[k, k + 1], [k + 1, k], [k, k + n], [k + n, k]]);
    let matrix = SparseMatrix::<f32>::new(rt, "matrix", n * n, pairs)?;
    let assemble = rt.kernel("assemble", || {
        parallel(n * n, |k| matrix.add(k, k, 1.0));
        parallel(edges, |k| {
            for other in [k + 1, k + n] {
                [(k, other), (other, k)].into_iter().for_each(|(row, column)| {
                    matrix.add(row, row, 2.0);
                    matrix.add(row, column, -2.0);
                });
            }
        });
    })?;
    assemble.launch(())?;
    let solver = method(rt, x)?;
    gradient(rt, (b, x), move || solver.solve(&matrix, b, x))
}

fn find_root(rt: &Runtime, n: usize) -> Result<Work<'_>> {
    let (b, x) = (noise(rt, &[n, n])?, rt.field::<f32>("x", [n, n])?);
    let residual = rt.kernel("residual", |u: Field<f32>, r: Field<f32>| {
        parallel([n, n], |[i, j]| {
            let around = u.at([(i + 1) % n, j])
                + u.at([(i + n - 1) % n, j])
                + u.at([i, (j + 1) % n])
                + u.at([i, (j + n - 1) % n]);
            r.set([i, j], u.at([i, j]).powi(3) + 5.0 * u.at([i, j]) - around - b.at([i, j]));
        });
    })?;
    let solver = Solver::conjugate_gradients(rt, x)?;
    gradient(rt, (b, x), move || solver.find_root(&residual, x))
}
