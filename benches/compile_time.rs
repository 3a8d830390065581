//! The time to compile a kernel and its gradient, against the kernel's length: `COSTATE_CACHE= cargo
//! bench --bench compile_time`. A device may be named after `--`, and then kernels as `sines` or
//! `sines:4000`.
//!
//! Each kernel is timed at a quarter of its length too. If the time is linear in the length, the
//! exponent is 1.

use std::time::Instant;

use costate::{physics::Quaternion, prelude::*};

const ROWS: usize = 4096;

/// The fields that a kernel may use. Each has a row for each iteration, and a column for each step.
#[derive(Clone, Copy)]
struct Table {
    weights: Field<f32>,
    output: Field<f32>,
    columns: Field<i32>,
    /// The weights again, on one axis.
    line: Field<f32>,
    len: usize,
}

/// One iteration of a kernel, which gives its term of the loss.
type Body = fn(Table, Expr<i32>, Expr<f32>) -> Expr<f32>;

const KERNELS: [(&str, Body, usize); 10] = [
    ("sines", sines, 4000),
    ("chain", chain, 2000),
    ("branches", branches, 1000),
    ("jumps", jumps, 1000),
    ("gathers", gathers, 1000),
    ("shared", shared, 2000),
    ("stores", stores, 2000),
    ("flat", flat, 2000),
    ("arm", arm::<false>, 30),
    ("calls", arm::<true>, 30),
];

/// A Fourier series.
fn sines(Table { weights, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    let wave = |k: usize| weights.at((row, k)) * (time + k as f64 / len as f64).sin();
    (0..len).map(wave).fold(Expr::zero(), |sum, term| sum + term).tanh()
}

/// The adjoint needs every intermediate value, in reverse order.
fn chain(Table { weights, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    (0..len).fold(time, |x, k| x + 0.01 * (x + weights.at((row, k))).sin())
}

fn branches(Table { weights, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    let x = var::<f32>(time);
    for k in 0..len {
        let weight = weights.at((row, k));
        when(weight.lt(x.get()), || x.set(x.get() * 0.99 + weight * weight));
    }
    x.get()
}

fn jumps(Table { weights, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    let x = var::<f32>(time);
    repeat(2, |_| {
        for k in 0..len {
            x.set(x.get() * 0.99 + weights.at((row, k)));
            when(x.get().gt(50.0), if k % 2 == 0 { break_loop } else { continue_loop });
        }
    });
    x.get()
}

/// Each index is checked, and the adjoint scatters.
fn gathers(
    Table { weights, columns, len, .. }: Table,
    row: Expr<i32>,
    time: Expr<f32>,
) -> Expr<f32> {
    (0..len).fold(time, |sum, k| sum + weights.at((row, columns.at((row, k)))).squared())
}

/// All iterations read the same weights, so the adjoint has a sum for each.
fn shared(Table { weights, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    let x = time + 1e-4 * row.cast::<f32>();
    (0..len).fold(x, |sum, k| sum * x + weights.at((0, k)))
}

fn stores(Table { weights, output, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    (0..len).fold(time, |x, k| {
        output.set((row, k), output.at((row, k)) + x * weights.at((row, k)));
        0.5 * x + time + output.at((row, k))
    })
}

/// Each row is a stretch of one long axis.
fn flat(Table { line, len, .. }: Table, row: Expr<i32>, time: Expr<f32>) -> Expr<f32> {
    (0..len as i32).fold(time, |x, k| 0.5 * x + line.at(row * len as i32 + k) * x.max(1.0))
}

/// The angular velocity of a link, its angular acceleration, and its acceleration.
type Motion = [Vec3; 3];
/// A force and a torque.
type Wrench = [Vec3; 2];

fn reach() -> Vec3 {
    vector([0.3, 0.02, 0.01])
}

/// From that of the link before: the motion of a link, the wrench that this takes, and the joint's rotation.
fn outward((before, axis, angle): (Motion, Vec3, Expr<f32>)) -> (Motion, Wrench, Vector<f32, 4>) {
    let ([spin, swing, acceleration], turn) =
        (before, Quaternion::from_rotation_vector(axis * angle));
    let (back, rate) = (turn.inverse(), axis * angle.cos());
    let acceleration =
        back.rotate(acceleration + swing.cross(reach()) + spin.cross(spin.cross(reach())));
    let spin = back.rotate(spin) + rate;
    let swing = back.rotate(swing) + spin.cross(rate) - axis * angle.sin();
    let inertia = Mat3::from_diagonal(vector([0.01, 0.02, 0.03]));
    let torque = inertia * swing + spin.cross(inertia * spin);
    ([spin, swing, acceleration], [acceleration, torque], turn.to_vector())
}

/// The wrench on a joint, from that on the next and the link's own.
fn inward(([force, torque], own, turn): (Wrench, Wrench, Vector<f32, 4>)) -> Wrench {
    let turn = Quaternion::from(turn);
    [force + own[0], torque + own[1] + reach().cross(force)].map(|part| turn.rotate(part))
}

/// The torques at the joints of a swinging arm, by the recursive Newton-Euler algorithm.
fn arm<const CALLS: bool>(
    Table { weights, output, len, .. }: Table,
    row: Expr<i32>,
    time: Expr<f32>,
) -> Expr<f32> {
    let (mut motion, mut links) = ([Vec3::zero(), Vec3::zero(), Vec3::unit(2) * 9.8], Vec::new());
    for k in 0..len {
        let input = (motion, Vec3::unit(k % 3), weights.at((row, k)) + time);
        let (next, own, turn) = if CALLS { call(input, outward) } else { outward(input) };
        motion = next;
        links.push((own, turn));
    }
    let (mut wrench, mut effort) = ([Vec3::zero(); 2], Expr::<f32>::zero());
    for (k, (own, turn)) in links.into_iter().enumerate().rev() {
        wrench =
            if CALLS { call((wrench, own, turn), inward) } else { inward((wrench, own, turn)) };
        output.set((row, k), wrench[1][k % 3]);
        effort += 1e-6 * wrench[1][k % 3].squared();
    }
    effort
}

/// In seconds.
struct Times {
    /// To record the kernel, and launch it for the first time.
    value: f64,
    /// The first gradient.
    gradient: f64,
    /// A later gradient, which compiles nothing.
    run: f64,
    gradient_norm: f64,
}

fn measure(device: Device, body: Body, len: usize) -> Result<Times> {
    let rt = Runtime::new(device)?;
    let (weights, output) = (rt.field("weights", [ROWS, len])?, rt.field("output", [ROWS, len])?);
    let (columns, loss) = (rt.field("columns", [ROWS, len])?, rt.field::<f32>("loss", [])?);
    let line = rt.field("line", [ROWS * len])?;
    let table = Table { weights, output, columns, line, len };
    let start = rt.kernel("start", || {
        parallel([ROWS, len], |[row, k]| {
            weights.set((row, k), (row * 7 + k).cast::<f32>().sin() / len as f64);
            line.set(row * len as i32 + k, weights.at((row, k)));
            columns.set((row, k), (row + 5 * k) % len as i32);
        });
    })?;
    start.launch(())?;
    rt.synchronise()?;

    let clock = Instant::now();
    let kernel = rt.kernel("long", |time: Expr<f32>| {
        parallel(ROWS, |row| loss.add((), body(table, row, time)));
    })?;
    kernel.launch(0.25)?;
    rt.synchronise()?;
    let value = clock.elapsed().as_secs_f64();
    let timed_gradient = || -> Result<_> {
        rt.fill(output, 0.0)?;
        let clock = Instant::now();
        let gradient = rt.record(&[&weights, &line], || kernel.launch(0.25))?.gradient(loss)?;
        rt.synchronise()?;
        Ok((clock.elapsed().as_secs_f64(), gradient))
    };
    let ((gradient, slopes), (run, _)) = (timed_gradient()?, timed_gradient()?);
    let slopes = slopes.read(weights)?.into_iter().chain(slopes.read(line)?);
    let gradient_norm = slopes.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt();
    Ok(Times { value, gradient, run, gradient_norm })
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let device = arguments.next().map_or(Ok(Device::best()), |name| name.parse())?;
    let wanted: Vec<String> = arguments.collect();
    println!(
        "{device}\nkernel    length   value  gradient  exponent  later gradient      its norm"
    );
    for (name, body, usual_len) in KERNELS {
        let choice = wanted.iter().find_map(|wanted| wanted.strip_prefix(name));
        if choice.is_none() && !wanted.is_empty() {
            continue;
        }
        let len = choice.and_then(|rest| rest.strip_prefix(':')?.parse().ok()).unwrap_or(usual_len);
        let short = measure(device, body, len.div_ceil(4))?;
        let Times { value, gradient, run, gradient_norm } = measure(device, body, len)?;
        let exponent = ((value + gradient) / (short.value + short.gradient)).log(4.0);
        println!(
            "{name:9} {len:6} {value:5.2} s {gradient:7.2} s {exponent:9.2} {:12.2} ms {gradient_norm:13.6e}",
            1e3 * run
        );
    }
    Ok(())
}
