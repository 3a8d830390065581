//! Random programs, whose values and derivatives are checked against an independent oracle.
//!
//! `docs/testing.md` has the method. `COSTATE_PROGRAMS` sets their number, and `COSTATE_SEED` which
//! ones are tried.

pub mod dice;
mod dual;
mod faults;
mod fusion;
mod generate;
mod judge;
mod oracle;
mod program;
mod regressions;
mod shrink;
mod subject;
mod ties;
mod translate;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use costate::prelude::*;
use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};

use self::{
    generate::Limits,
    judge::{Verdict, judge},
    shrink::Programs,
};
use crate::{harness::seeded, support::setting};

fn try_programs(rt: &Runtime, has_extremes: bool, is_periodic: bool) {
    let is_compiled = rt.device() != Device::interpreter();
    let is_host = !is_compiled || rt.device().to_string().starts_with("cpu");
    let usual = if is_compiled { 6 } else { 300 } / if is_periodic { 2 } else { 1 };
    let cases = setting("COSTATE_PROGRAMS", usual);
    let config = Config { max_shrink_iters: 20_000, max_shrink_time: 60_000, ..seeded(cases) };
    let programs = Programs(Limits {
        is_wide: is_compiled,
        fetches_in_order: is_host,
        has_extremes,
        is_periodic,
    });

    let (tally, fused) = (RefCell::new(BTreeMap::<Verdict, u32>::new()), Cell::new(0));
    let outcome = TestRunner::new(config).run(&programs, |program| {
        let verdict = judge(&Runtime::new(rt.device())?, &program, is_host);
        *tally.borrow_mut().entry(verdict.map_err(TestCaseError::fail)?).or_default() += 1;
        if is_periodic && is_host {
            let compare = if program.is_single_precision {
                fusion::compare::<f32>
            } else {
                fusion::compare::<f64>
            };
            let is_fused =
                compare(&Runtime::new(rt.device())?, &program).map_err(TestCaseError::fail)?;
            fused.set(fused.get() + u32::from(is_fused));
        }
        Ok(())
    });
    let tally = tally.into_inner();
    println!("{}: {tally:?}, {} fused", rt.device(), fused.get());
    if let Err(TestError::Fail(reason, program)) = &outcome {
        panic!("{reason}\nin {program:?}");
    }
    assert!(outcome.is_ok());
    let right = tally.range(..=Verdict::RightWithReplay).map(|(_, count)| count).sum::<u32>();
    assert!(2 * right >= cases, "too few programs prove anything");
    assert!(is_compiled || !is_periodic || 8 * fused.get() >= cases, "too few programs are fused");
}

conformance! {
    fn derivatives_are_right_or_refused(rt: &Runtime) -> Result<()> {
        try_programs(rt, false, false);
        Ok(())
    }

    fn derivatives_hold_at_ties_and_at_any_scale(rt: &Runtime) -> Result<()> {
        try_programs(rt, true, false);
        Ok(())
    }

    fn fusing_launches_changes_nothing(rt: &Runtime) -> Result<()> {
        try_programs(rt, false, true);
        Ok(())
    }
}
