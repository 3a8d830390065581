//! The pairs of geoms that may touch, and the parameters of their contacts.

use std::{array::from_fn, collections::HashSet};

use super::{
    attributes::Attributes,
    bodies::BodyDraft,
    defaults::MAIN_CLASS,
    document::Document,
    geoms::ContactSettings,
    limits,
    names::Names,
    settings::{ContactOverride, DEFAULT_PAIR_FRICTION, Physics, SoftnessMix},
};
use crate::{
    Model,
    error::Result,
    model::{Pair, PairFriction, Softness},
};

pub fn read(
    document: &Document,
    model: &Model,
    names: &Names,
    bodies: &[BodyDraft],
) -> Result<Vec<Pair>> {
    let (mut pairs, mut excluded) = (Vec::new(), HashSet::new());
    for element in document.root.section("contact") {
        match element.tag.as_str() {
            "pair" => {
                let given = document.defaults.apply(element, "pair", MAIN_CLASS)?;
                pairs.push(read_pair(&given, model, names)?);
            }
            "exclude" => {
                let given = Attributes::of(element);
                given.ignore(&["name"]);
                let [a, b] = ["body1", "body2"].map(|key| names.required("body", &given, key));
                let (a, b) = (a?, b?);
                excluded.extend([[a, b], [b, a]]);
            }
            _ => return Err(element.unknown()),
        }
    }
    let physics = &document.physics;
    if !physics.flags.contact {
        return Ok(Vec::new());
    }

    let explicit: HashSet<[usize; 2]> = pairs.iter().map(|pair| pair.geoms).collect();
    let settings = Vec::from_iter(bodies.iter().flat_map(|it| &it.geoms).map(|it| it.contact));
    let last_dofs = Vec::from_iter(model.geoms.iter().map(|it| model.bodies[it.body].last_dof));
    let can_approach = |[a, b]: [usize; 2]| last_dofs[a] != last_dofs[b];
    pairs.retain(|pair| can_approach(pair.geoms));
    let welds = weld_roots(bodies);
    let is_parent =
        |a: usize, b: usize| welds[a] != 0 && welds[a] == welds[bodies[welds[b]].parent];
    for (a, first) in settings.iter().enumerate() {
        for (b, second) in settings.iter().enumerate().skip(a + 1) {
            let bits = (first.contype & second.conaffinity) | (second.contype & first.conaffinity);
            if bits == 0 || !can_approach([a, b]) {
                continue;
            }
            let (geoms, owners) = (sorted([a, b], model), [a, b].map(|it| model.geoms[it].body));
            let are_related = is_parent(owners[0], owners[1]) || is_parent(owners[1], owners[0]);
            let is_filtered =
                (are_related && physics.flags.filterparent) || excluded.contains(&owners);
            if !is_filtered && !explicit.contains(&geoms) {
                pairs.push(mixed_pair(geoms, &settings, physics));
                limits::PAIRS.check(pairs.len(), &model.geoms[b].location)?;
            }
        }
    }
    if let Some(ContactOverride { margin, softness, friction }) = physics.contact_override {
        let (friction, solreffriction) = (PairFriction::Explicit(friction), softness.solref);
        for pair in &mut pairs {
            *pair = Pair { margin, softness, friction, solreffriction, ..*pair };
        }
    }
    Ok(pairs)
}

/// For each body, the topmost one that it is fixed to. A mocap body is not fixed to the world.
fn weld_roots(bodies: &[BodyDraft]) -> Vec<usize> {
    let mut roots = vec![0];
    for (number, body) in bodies.iter().enumerate().skip(1) {
        let is_fixed = body.joints.is_empty() && !body.is_mocap;
        roots.push(if is_fixed { roots[body.parent] } else { number });
    }
    roots
}

fn sorted(mut geoms: [usize; 2], model: &Model) -> [usize; 2] {
    geoms.sort_by_key(|&geom| (model.geoms[geom].shape, geom));
    geoms
}

fn read_pair(given: &Attributes, model: &Model, names: &Names) -> Result<Pair> {
    given.ignore(&["name", "gap"]);
    given.refuse_nonzero(&["adhesion"])?;
    let geoms = [names.required("geom", given, "geom1")?, names.required("geom", given, "geom2")?];
    let softness = given.softness("solref", "solimp")?;
    let solreffriction = given.solref("solreffriction", [0.0; 2])?;
    Ok(Pair {
        geoms: sorted(geoms, model),
        condim: given.condim()?,
        friction: PairFriction::Explicit(given.padded("friction", DEFAULT_PAIR_FRICTION)?),
        margin: given.number("margin", 0.0)?,
        softness,
        solreffriction: if solreffriction == [0.0; 2] { softness.solref } else { solreffriction },
    })
}

fn mixed_pair(geoms: [usize; 2], settings: &[ContactSettings], physics: &Physics) -> Pair {
    let priorities = geoms.map(|geom| settings[geom].priority);
    let sources = from_fn(|k| geoms[if priorities[k] < priorities[1 - k] { 1 - k } else { k }]);
    let [a, b] = sources.map(|geom| settings[geom]);
    let softness = match physics.solmix {
        _ if a.softness == b.softness => a.softness,
        SoftnessMix::Average => average(a.softness, b.softness),
        SoftnessMix::Series => in_series(a.softness, b.softness),
    };
    Pair {
        geoms,
        condim: a.condim.max(b.condim),
        friction: PairFriction::Mixed(sources, physics.fricmix),
        margin: geoms.iter().map(|&geom| settings[geom].margin).sum(),
        softness,
        solreffriction: softness.solref,
    }
}

/// Whether `solref` holds a time constant and a damping ratio, and not a stiffness and a damping.
fn is_standard(softness: Softness) -> bool {
    softness.solref[0] > 0.0
}

fn average(a: Softness, b: Softness) -> Softness {
    let mix = if is_standard(a) && is_standard(b) { f64::midpoint } else { f64::min };
    Softness {
        solref: from_fn(|k| mix(a.solref[k], b.solref[k])),
        solimp: from_fn(|k| a.solimp[k].midpoint(b.solimp[k])),
    }
}

/// Two compliant surfaces, one after the other: the softer one dominates.
fn in_series(a: Softness, b: Softness) -> Softness {
    let harmonic = |a: f64, b: f64| if a > 0.0 && b > 0.0 { 2.0 * a * b / (a + b) } else { 0.0 };
    let [(ka, ba), (kb, bb)] = [a, b].map(|softness| match softness.solref {
        [time, ratio] if is_standard(softness) => ((time * ratio).powi(-2), 2.0 / time),
        [stiffness, damping] => (-stiffness, -damping),
    });
    let stiffness = harmonic(ka, kb);
    let damping = match (ka > 0.0, kb > 0.0) {
        (true, true) => stiffness.sqrt() * (kb * ba / ka.sqrt() + ka * bb / kb.sqrt()) / (ka + kb),
        (true, false) => bb,
        (false, true) => ba,
        (false, false) => harmonic(ba, bb),
    };
    let solref = match is_standard(a) && is_standard(b) {
        true => [2.0 / damping, damping / (2.0 * stiffness.sqrt())],
        false => [-stiffness, -damping],
    };
    let mut solimp = average(a, b).solimp;
    solimp[..2].copy_from_slice(&[0, 1].map(|k| harmonic(a.solimp[k], b.solimp[k])));
    Softness { solref, solimp }
}
