use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, PI};

use costate_robots::model::{Dynamics, Shape};

use super::{assert_near, parse};

const HINGE: &str = r#"<body>
    <joint name="j" range="0 90"/> <inertial pos="0 0 0" mass="1" diaginertia="2 2 2"/>
</body>"#;

#[test]
fn every_way_to_write_an_orientation_gives_the_same_turn() {
    for (compiler, way) in [
        ("", r#"quat="2 2 0 0""#),
        ("", r#"axisangle="3 0 0 90""#),
        ("", r#"euler="90 0 0""#),
        ("", r#"xyaxes="2 0 0 1 0 1""#),
        ("", r#"zaxis="0 -5 0""#),
        (r#"angle="radian" eulerseq="zyx""#, r#"euler="0 0 1.5707963267949""#),
        (r#"eulerseq="zyz""#, r#"euler="-90 90 90""#),
        (r#"eulerseq="ZYZ""#, r#"euler="90 90 -90""#),
    ] {
        let model = parse(&format!("<compiler {compiler}/>"), &format!("<body {way}/>"));
        assert_near(&model.bodies()[1].placement.quat, &[FRAC_1_SQRT_2, FRAC_1_SQRT_2, 0.0, 0.0]);
    }
}

#[test]
fn classes_are_inherited_and_short_lists_keep_their_defaults() {
    let model = parse(
        r#"<default>
            <default class="outer">
                <geom type="box" friction="0.5" euler="90 0 0"/>
                <default class="inner"> <geom size="4 5"/> </default>
            </default>
            <geom size="1 2 3" friction="0.7 0.8"/>
        </default>"#,
        r#"<body childclass="outer"> <body>
            <geom/> <geom class="inner" size="6" quat="1 0 0 0"/> <geom class="main"/>
        </body> </body>"#,
    );
    let [outer, inner, main] = model.geoms() else { panic!() };
    assert_eq!(
        (outer.shape, outer.size, outer.friction),
        (Shape::Box, [1., 2., 3.], [0.5, 0.8, 1e-4])
    );
    assert_eq!((inner.size, inner.placement.quat), ([6.0, 5.0, 3.0], [1.0, 0.0, 0.0, 0.0]));
    assert_eq!((main.shape, main.friction[0]), (Shape::Sphere, 0.7));
}

#[test]
fn elements_are_numbered_by_body_and_frames_move_their_contents() {
    let model = parse(
        "",
        r#"<body name="a">
            <body name="b"> <joint name="second" type="ball"/> <geom name="third" size="1"/> </body>
            <frame pos="1 0 0" euler="90 0 0">
                <joint name="first" ref="90"/> <geom name="second" size="1" pos="0 1 0"/>
            </frame>
        </body>
        <body name="c" pos="1 2 3"> <freejoint/> <geom name="fourth" size="1"/> </body>
        <geom name="first" size="1"/>"#,
    );
    let geoms = Vec::from_iter(model.geoms().iter().map(|geom| geom.name.as_str()));
    assert_eq!(geoms, ["first", "second", "third", "fourth"]);
    assert_near(&model.geoms()[1].placement.pos, &[1.0, 0.0, 1.0]);
    assert_near(&model.joints()[0].axis, &[0.0, -1.0, 0.0]);
    assert_near(model.qpos0(), &[FRAC_PI_2, 1., 0., 0., 0., 1., 2., 3., 1., 0., 0., 0.]);
    let parents = Vec::from_iter(model.dofs()[..5].iter().map(|dof| dof.parent));
    assert_eq!(parents, [None, Some(0), Some(1), Some(2), None]);
}

#[test]
fn inertia_comes_from_geoms_and_meshes() {
    // Each is a box of 2 by 4 by 6 at unit density.
    let corners = "-1 -2 -3  1 -2 -3  -1 2 -3  1 2 -3  -1 -2 3  1 -2 3  -1 2 3  1 2 3  0 0 0";
    let sections = format!(
        r#"<default> <geom density="1"/> </default> <asset> <mesh name="m" vertex="{corners}"/> </asset>"#
    );
    for contents in [
        r#"<geom type="box" size="1 2 3"/> <geom size="9" group="6"/> <geom size="9" mass="0"/>"#,
        r#"<geom type="box" size="1 2 1" pos="0 0 2"/> <geom type="box" size="1 2 2" pos="0 0 -1"/>"#,
        r#"<geom type="mesh" mesh="m"/>"#,
        r#"<geom type="box" mesh="m"/>"#,
        r#"<inertial pos="0 0 0" mass="48" fullinertia="184 184 80 24 0 0"/> <geom size="9"/>"#,
    ] {
        let model = parse(&sections, &format!("<body>{contents}</body>"));
        let body = &model.bodies()[1];
        assert_near(&[body.mass], &[48.0]);
        assert_near(&body.inertia, &[208.0, 160.0, 80.0]);
        assert_near(&body.inertial.pos, &[0.0; 3]);
        assert!(model.meshes().iter().all(|hull| hull.vertices.len() == 8));
    }
}

#[test]
fn a_capsule_from_two_points_has_the_inertia_of_a_cylinder_and_two_caps() {
    let model = parse(
        "",
        r#"<body> <geom type="capsule" size="1" fromto="0 0 0 2 0 0" density="1"/> </body>"#,
    );
    let (body, cylinder, ball) = (&model.bodies()[1], 2.0 * PI, 4.0 / 3.0 * PI);
    let across = cylinder * 7.0 / 12.0 + ball * (0.4 + 1.0 + 0.75);
    assert_near(&[body.mass], &[cylinder + ball]);
    assert_near(&body.inertia, &[across, across, cylinder / 2.0 + 0.4 * ball]);
    assert_near(&body.inertial.pos, &[1.0, 0.0, 0.0]);
}

#[test]
fn the_compiler_bounds_balances_and_scales_masses() {
    let model = parse(
        r#"<compiler boundmass="2" boundinertia="1" balanceinertia="true" settotalmass="10"/>"#,
        r#"<body> <joint/> </body> <body> <inertial pos="0 0 0" mass="3" diaginertia="1 1 7"/> </body>"#,
    );
    let [_, bounded, balanced] = model.bodies() else { panic!() };
    assert_near(&[bounded.mass, bounded.inertia[0], balanced.mass], &[4.0, 2.0, 6.0]);
    assert_near(&balanced.inertia, &[6.0; 3]);
}

#[test]
fn static_bodies_are_fused_unless_something_refers_to_them() {
    let model = parse(
        r#"<compiler fusestatic="true" alignfree="true"/> <sensor> <subtreecom body="kept"/> </sensor>"#,
        r#"<body name="kept"/>
        <body pos="0 0 1"> <body name="free">
            <freejoint/> <geom size="1" mass="1"/> <body pos="4 0 0"> <geom size="1" mass="3"/> </body>
        </body> </body>"#,
    );
    let [_, kept, free] = model.bodies() else { panic!() };
    assert_eq!((kept.name.as_str(), free.mass, free.inertial.pos), ("kept", 4.0, [0.0; 3]));
    assert_near(&model.qpos0()[..3], &[3.0, 0.0, 1.0]);
}

#[test]
fn fusing_keeps_the_inertia_of_a_parent_without_mass() {
    let model = parse(
        r#"<compiler fusestatic="true"/>"#,
        r#"<body> <joint/> <inertial pos="0 0 0" mass="0" diaginertia="1 1 1"/>
            <body pos="1 0 0"> <inertial pos="0 0 0" mass="1" diaginertia="2 3 4"/> </body>
        </body>"#,
    );
    assert_near(&model.bodies()[1].inertia, &[5.0, 4.0, 3.0]);
}

#[test]
fn springdamper_follows_the_inertia() {
    let model = parse(r#"<default> <joint damping="9" springdamper="0.5 2"/> </default>"#, HINGE);
    assert_near(&[model.joints()[0].stiffness, model.dofs()[0].damping], &[2.0, 8.0]);
}

#[test]
fn a_shortcut_inherits_its_gains_only_from_its_own_kind() {
    let model = parse(
        r#"<default>
            <position kp="4" kv="3" timeconst="2" inheritrange="0.5" gear="7"/>
            <default class="fast"> <velocity kv="5"/> </default>
        </default>
        <actuator>
            <motor joint="j"/> <general joint="j"/>
            <position joint="j" class="fast"/> <velocity joint="j" class="fast" armature="1"/>
        </actuator>"#,
        HINGE,
    );
    let [motor, general, position, velocity] = model.actuators() else { panic!() };
    assert_eq!((motor.gear[0], motor.gainprm[0], motor.ctrlrange), (7.0, 1.0, None));
    for (index, servo) in [general, position].into_iter().enumerate() {
        let activation = servo.activation.as_ref().unwrap();
        assert_eq!((activation.index, activation.dyntype), (index, Dynamics::FilterExact));
        assert_eq!(servo.biasprm[..3], [0.0, -4.0, -3.0]);
        assert_near(&servo.ctrlrange.unwrap(), &[PI / 8.0, 3.0 * PI / 8.0]);
    }
    assert_eq!((velocity.biasprm[2], model.dofs()[0].armature), (-5.0, 49.0));
}

#[test]
fn flags_remove_what_they_disable() {
    let model = parse(
        r#"<option> <flag constraint="disable" gravity="disable" spring="disable"/> </option>
        <default> <joint stiffness="1" damping="2" frictionloss="3"/> </default>"#,
        HINGE,
    );
    let (joint, dof) = (&model.joints()[0], &model.dofs()[0]);
    assert_eq!([joint.stiffness, dof.damping, dof.frictionloss], [0.0, 2.0, 0.0]);
    assert!(joint.limit.is_none() && model.options.gravity == [0.0; 3]);
}

#[test]
fn a_disabled_group_keeps_its_range_of_forces_and_disabled_actuation_does_not() {
    let motor = r#"<actuator> <motor joint="j" group="1" forcerange="1 2"/> </actuator>"#;
    for (option, range) in [
        (r#"<option actuatorgroupdisable="1"/>"#, Some([1.0, 2.0])),
        (r#"<option> <flag actuation="disable"/> </option>"#, None),
    ] {
        let model = parse(&[option, motor].concat(), HINGE);
        let motor = &model.actuators()[0];
        assert_eq!((motor.gainprm[0], motor.forcerange), (0.0, range));
    }
}

#[test]
fn a_keyframe_is_completed_and_normalised() {
    let model = parse(
        r#"<keyframe> <key name="up" qpos="0 0 5 0 2" qvel="7"/> </keyframe>"#,
        r#"<body> <freejoint/> <geom size="1"/> </body>"#,
    );
    assert_eq!(model.keyframes()[0].qpos, [0.0, 0.0, 5.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(model.keyframes()[0].qvel, [7.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
}
