//! What happens when the host's memory runs short, and what is given back to it. Each test runs in a
//! process of its own.

use std::process::Command;

use costate::{
    ndarray::{Array2, arr0},
    prelude::*,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Runs the calling test again as the only one of a new process, and there runs `body`.
fn in_own_process(body: impl FnOnce() -> Result<()>) {
    const CHILD: &str = "COSTATE_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return body().unwrap_or_else(|error| panic!("{error}"));
    }
    let test = std::thread::current().name().expect("a test names its thread").to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    // `malloc` counts what is in a thread's cache as in use.
    child.env(CHILD, "").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    // Vulkan's validation layer keeps some KiB for each shader that it has ever seen.
    child.env_remove("COSTATE_VALIDATE");
    let output = child.args([&test, "--exact", "--include-ignored"]).output().unwrap();
    let text = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && text[0].contains("1 passed"), "{}", text.concat());
}

/// A runtime that has compiled and run something, so that its threads have their memory.
fn warm_runtime() -> Result<Runtime> {
    let has_cpu = cfg!(feature = "cpu");
    let rt = Runtime::new(if has_cpu {
        Device::cpu_with(Some(1), None)
    } else {
        Device::interpreter()
    })?;
    assert_usable(&rt).map(|()| rt)
}

/// Lets the process map `bytes` more, as `ulimit -v` or `ulimit -d` would.
fn leave_room(resource: Resource, bytes: usize) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let key = if resource == Resource::As { "VmSize:" } else { "VmData:" };
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let used: usize = line.trim_end_matches("kB").trim().parse().unwrap();
    let limit = Rlimit { current: Some((1024 * used + bytes) as u64), ..getrlimit(resource) };
    setrlimit(resource, limit).unwrap();
}

#[cfg(feature = "cpu")]
#[test]
fn the_default_budget_keeps_within_a_limit_on_the_address_space() {
    in_own_process(|| {
        for resource in [Resource::As, Resource::Data] {
            let rt = warm_runtime()?;
            let (x, rate) = (rt.field::<f32>("x", [MIB])?, scalar_of(&rt, "rate", 0.0f32)?);
            let loss = rt.field::<f32>("loss", [])?;
            rt.fill(x, 1.0)?;
            let grow = rt.kernel("grow", || {
                parallel(MIB, |i| x.add(i, rate.at(()) * x.at(i).squared()));
                loss.set((), x.at(0));
            })?;
            leave_room(resource, 400 * MIB);
            let tape = rt.record(&[&rate], || (0..150).try_for_each(|_| grow.launch(())))?;
            assert_eq!(tape.gradient(loss)?.read(rate)?.sum(), 150.0);
            assert!(tape.stats().replayed_launches > 0);
            setrlimit(
                resource,
                Rlimit { current: getrlimit(resource).maximum, ..getrlimit(resource) },
            )
            .unwrap();
        }
        Ok(())
    });
}

#[test]
fn a_copy_on_the_host_that_does_not_fit_is_an_error() {
    in_own_process(|| {
        const LEN: usize = 32 * MIB;
        let rt = warm_runtime()?;
        let (x, few) = (rt.field::<f32>("x", [LEN])?, rt.field::<f32>("few", [1 << 13])?);
        let (one, zero) = (arr0(1.0), Array2::<i32>::zeros((1, 1)));
        let (ones, cells) = (one.broadcast(LEN).unwrap(), zero.broadcast((LEN, 1)).unwrap());
        let (tape, graph) = (rt.record(&[&x, &few], || Ok(()))?, rt.graph(|_| rt.fill(x, 2.0))?);
        let gradient = tape.vjp(&Seed::default())?;
        let path = std::env::temp_dir().join(format!("costate-{}.graph", std::process::id()));
        rt.synchronise()?;

        leave_room(Resource::As, 2 * LEN);
        let outcomes = [
            rt.read(x).map(drop),
            rt.read_active(x).map(drop),
            rt.write(x, &ones),
            rt.write_active(x, &cells, &ones),
            gradient.read(x).map(drop),
            tape.vjp(&Seed::new(x, &ones)).map(drop),
            tape.jacobian(few, few).map(drop),
            graph.save(&path, &[&x]),
        ];
        for (number, outcome) in outcomes.into_iter().enumerate() {
            assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{number}: {outcome:?}");
        }
        assert_eq!(rt.get(x, LEN - 1)?, 0.0);
        assert_usable(&rt)
    });
}

/// The bytes that `malloc` has handed out, also to LLVM and to drivers, and those that are mapped for
/// code.
#[cfg(target_env = "gnu")]
fn bytes_held() -> usize {
    #[repr(C)]
    struct Mallinfo([usize; 10]);
    unsafe extern "C" {
        safe fn mallinfo2() -> Mallinfo;
    }
    let Mallinfo([.., mapped, _, _, in_heaps, _, _]) = mallinfo2();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().filter_map(|line| line.split_once(" r-xp ")?.0.split_once('-'));
    let address = |text| usize::from_str_radix(text, 16).unwrap();
    mapped + in_heaps + code.map(|(start, end)| address(end) - address(start)).sum::<usize>()
}

/// Caches fill and empty, so this compares the least that is held in the second and in the third
/// `period` of rounds. Each round may add `slack` bytes.
#[cfg(target_env = "gnu")]
#[track_caller]
fn assert_leaves_nothing(
    (period, slack): (usize, usize),
    round: impl Fn(usize) -> Result<()>,
) -> Result<()> {
    let least_in = |number: usize| {
        let mut rounds = number * period..(number + 1) * period;
        rounds.try_fold(usize::MAX, |least, k| round(k).map(|()| least.min(bytes_held())))
    };
    let [_, before, after] = [least_in(0)?, least_in(1)?, least_in(2)?];
    assert!(after <= before + period * slack, "{before} bytes became {after}");
    Ok(())
}

#[cfg(target_env = "gnu")]
mod leaks {
    use costate::{optim::Adam, physics::HashGrid, solve::Solver};

    use super::*;

    fn fields(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f32>("x", [64])?, rt.field::<f32>("loss", [])?);
        let weigh =
            rt.kernel("weigh", |f: Field<f32>| parallel(64, |i| loss.add((), f.at(i) * x.at(i))))?;
        assert_leaves_nothing((500, 100), |round| {
            let f = rt.field::<f32>(&format!("field {round}"), [64])?;
            rt.fill(f, 1.0).and(rt.copy(f, x))?;
            let gradient = rt.record(&[&x, &f], || weigh.launch(f))?.gradient(loss)?;
            assert_eq!(rt.get(gradient.field(f)?, 3)? + rt.get(gradient.field(x)?, 3)?, 2.0);
            rt.free(&f)
        })
    }

    fn copies_of_derivatives(rt: &Runtime) -> Result<()> {
        let (x, slopes) = (rt.field::<f32>("x", [64])?, rt.field::<f32>("slopes", [64])?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = sum_into(rt, loss, 64, |i| 2.0 * x.at(i))?;
        assert_leaves_nothing((100, 100), |_| {
            let gradient = rt.record(&[&x], || measure.launch(()))?.gradient(loss)?;
            rt.copy(gradient.field(x)?, slopes)?;
            assert_eq!(rt.get(slopes, 3)?, 2.0);
            Ok(())
        })
    }

    fn kernels(rt: &Runtime) -> Result<()> {
        let x = rt.field::<i32>("x", [])?;
        let kept = rt.kernel("kept", || x.add((), 1))?;
        // A GPU's driver has caches of its own.
        let is_host =
            rt.device() == Device::interpreter() || rt.device().to_string().starts_with("cpu");
        assert_leaves_nothing((140, if is_host { 64 } else { 4096 }), |round| {
            rt.kernel("set", || x.set((), round as i32))?.launch(()).and(kept.launch(()))?;
            assert_eq!(rt.get(x, ())?, round as i32 + 1);
            Ok(())
        })?;
        rt.kernel("set", || x.set((), 0))?.launch(())?;
        assert_eq!(rt.get(x, ())?, 0);
        Ok(())
    }

    fn solvers_and_optimisers(rt: &Runtime) -> Result<()> {
        let (b, loss) = (field_of(rt, "b", &[1.0f32, 2.0])?, rt.field::<f32>("loss", [])?);
        let (x, points) = (rt.field::<f32>("x", [2])?, rt.field::<Vec2>("points", [2])?);
        let double = rt.kernel("double", |from: Field<f32>, to: Field<f32>| {
            parallel(2, |i| to.set(i, 2.0 * from.at(i)));
        })?;
        let measure = sum_into(rt, loss, 2, |i| x.at(i).squared())?;
        assert_leaves_nothing((40, 256), |_| {
            let (solver, mut adam) =
                (Solver::conjugate_gradients(rt, x)?, Adam::new(rt, &[&b], 0.01)?);
            HashGrid::new(rt, points, 1.0)?.build()?;
            rt.fill(x, 0.0)?;
            let tape = rt.record(&[&b], || solver.solve(&double, b, x).and(measure.launch(())))?;
            adam.step(&tape.gradient(loss)?)?;
            drop((solver, adam, tape));
            rt.synchronise()
        })
    }

    macro_rules! in_own_processes {
        ($($(#[$attribute:meta])* $name:ident = $device:expr;)*) => {$(
            $(#[$attribute])*
            #[test]
            fn $name() {
                in_own_process(|| {
                    let kinds = [fields, copies_of_derivatives, kernels, solvers_and_optimisers];
                    kinds.into_iter().try_for_each(|kind| kind(&Runtime::new($device)?))
                });
            }
        )*};
    }

    in_own_processes! {
        interpreter = Device::interpreter();
        #[cfg(feature = "cpu")]
        cpu = Device::cpu_with(Some(1), None);
        #[cfg(feature = "vulkan")]
        vulkan = Device::vulkan(0);
        #[cfg(feature = "cuda")]
        #[ignore = "needs an NVIDIA GPU: make test-cuda"]
        cuda = Device::cuda(0);
    }
}
