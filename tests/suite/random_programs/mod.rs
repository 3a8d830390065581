//! Random programs, whose values and derivatives are checked against an independent oracle.
//!
//! `docs/testing.md` has the method. `COSTATE_PROGRAMS` sets their number, and `COSTATE_SEED` which
//! ones are tried.

pub mod dice;
mod dual;
mod faults;
mod generate;
mod judge;
mod oracle;
mod program;
mod regressions;
mod shrink;
mod subject;
mod ties;
mod translate;

use std::{cell::RefCell, collections::BTreeMap};

use costate::prelude::*;
use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};

use self::{
    generate::Limits,
    judge::{Verdict, judge},
    shrink::Programs,
};
use crate::{harness::seeded, support::setting};

fn try_programs(rt: &Runtime, has_extremes: bool) {
    let is_compiled = rt.device() != Device::interpreter();
    let is_host = !is_compiled || rt.device().to_string().starts_with("cpu");
    let cases = setting("COSTATE_PROGRAMS", if is_compiled { 12 } else { 300 });
    let config = Config { max_shrink_iters: 20_000, max_shrink_time: 60_000, ..seeded(cases) };
    let programs =
        Programs(Limits { is_wide: is_compiled, fetches_in_order: is_host, has_extremes });

    let tally = RefCell::new(BTreeMap::<Verdict, u32>::new());
    let outcome = TestRunner::new(config).run(&programs, |program| {
        let verdict = judge(&Runtime::new(rt.device())?, &program, is_host);
        *tally.borrow_mut().entry(verdict.map_err(TestCaseError::fail)?).or_default() += 1;
        Ok(())
    });
    let tally = tally.into_inner();
    println!("{}: {tally:?}", rt.device());
    if let Err(TestError::Fail(reason, program)) = &outcome {
        panic!("{reason}\nin {program:?}");
    }
    assert!(outcome.is_ok());
    let right = tally.range(..=Verdict::RightWithReplay).map(|(_, count)| count).sum::<u32>();
    assert!(2 * right >= cases, "too few programs prove anything");
}

conformance! {
    fn derivatives_are_right_or_refused(rt: &Runtime) -> Result<()> {
        try_programs(rt, false);
        Ok(())
    }

    fn derivatives_hold_at_ties_and_at_any_scale(rt: &Runtime) -> Result<()> {
        try_programs(rt, true);
        Ok(())
    }
}
