use costate_robots::{Error, Model};

use super::{assert_says, mjcf};

/// The error for a pendulum with this in its body, on line 3, or with this section, on line 5.
#[track_caller]
fn refusal(in_body: &str, section: &str) -> Error {
    let text = format!(
        r#"<mujoco> <worldbody>
        <body name="b"> <joint name="j"/> <geom name="g" size="1"/> <site name="s"/>
        {in_body}
        </body> </worldbody>
        {section}
        </mujoco>"#
    );
    Model::parse(&text).map(drop).expect_err(&text)
}

#[test]
fn what_would_change_the_physics_is_refused_with_its_element_and_line() {
    let in_bodies = [
        (r#"<geom size="1" fricton="2"/>"#, "geom", "fricton"),
        (r#"<geom size="1" adhesion="2"/>"#, "geom", "adhesion"),
        (r#"<geom size="1" surfacevel="0 1 0"/>"#, "geom", "surfacevel"),
        (r#"<geom size="1" fluidshape="ellipsoid"/>"#, "geom", "fluidshape"),
        (r#"<geom type="hfield" hfield="h"/>"#, "geom", "hfield"),
        (r#"<geom size="1"><plugin/></geom>"#, "plugin", "element"),
        (r#"<joint axis="1 0 0" stiffness="1 0 2"/>"#, "joint", "polynomial"),
        (r#"<frame scale="2"/>"#, "frame", "scale"),
        (r#"<flexcomp name="f"/>"#, "flexcomp", "element"),
        (r#"<replicate count="2"/>"#, "replicate", "element"),
    ];
    let sections = [
        (r#"<option integrator="implicit"/>"#, "option", "implicit"),
        (r#"<option noslip_iterations="3"/>"#, "option", "noslip"),
        (r#"<option><flag sleep="enable"/></option>"#, "flag", "sleep"),
        (r#"<default><joint springyield="1"/></default>"#, "joint", "springyield"),
        (r#"<default><geom colour="red"/></default>"#, "geom", "colour"),
        (
            r#"<worldbody><body simple="false"><joint/><geom size="1"/></body></worldbody>"#,
            "body",
            "simple",
        ),
        (r#"<deformable><flex/></deformable>"#, "flex", "element"),
        (r#"<actuator><motor joint="j" delay="1"/></actuator>"#, "motor", "delay"),
        (r#"<actuator><motor joint="j" kp="1"/></actuator>"#, "motor", "kp"),
        (r#"<actuator><pid joint="j"/></actuator>"#, "pid", "element"),
        (r#"<actuator><motor site="s" refsite="s"/></actuator>"#, "motor", "refsite"),
        (r#"<sensor><rangefinder site="s"/></sensor>"#, "rangefinder", "sensor"),
    ];
    let in_bodies = in_bodies.map(|(text, tag, word)| (refusal(text, ""), 3, tag, word));
    let sections = sections.map(|(text, tag, word)| (refusal("", text), 5, tag, word));
    for (error, line, tag, word) in in_bodies.into_iter().chain(sections) {
        let Error::Unsupported { location, element, feature } = &error else { panic!("{error}") };
        assert!(location.line == line && element == tag && feature.contains(word), "{error}");
    }
}

#[test]
fn values_that_make_no_sense_are_refused() {
    for (text, words) in [
        (r#"<geom size="nan"/>"#, "not a finite number"),
        (r#"<geom size="0,5"/>"#, "`0,5` in `size`"),
        (r#"<geom type="box" size="1 1"/>"#, "3 positive numbers"),
        (r#"<geom size="1" pos="1 2"/>"#, "2 numbers, not 3"),
        (r#"<geom size="1" quat="0 0 0 0"/>"#, "`quat` is zero"),
        (r#"<geom size="1" quat="1 0 0 0" euler="0 0 0"/>"#, "more than one way"),
        (r#"<geom size="1" class="none"/>"#, "no class called `none`"),
        (r#"<geom size="1" name="g"/>"#, "another geom"),
        (r#"<geom size="1" condim="2"/>"#, "condim"),
        (r#"<geom type="plane" size="1 1 1"/>"#, "moving body"),
        (r#"<joint axis="0 0 0"/>"#, "no direction"),
        (r#"<joint limited="true" range="1 0"/>"#, "less than"),
        (r#"<body> <joint/> </body>"#, "positive mass"),
        (r#"<body> <geom size="1e200"/> </body>"#, "overflows"),
        (r#"<body> <freejoint/> <geom size="1"/> </body>"#, "child of the world"),
        (
            r#"<body> <inertial pos="0 0 0" mass="1" diaginertia="1 1 3"/> </body>"#,
            "balanceinertia",
        ),
    ] {
        assert_says(refusal(text, ""), &["line 3", words]);
    }
    for (text, words) in [
        (r#"<option timestep="0"/>"#, "positive"),
        (
            r#"<worldbody><body><joint/><joint axis="0 0 2"/><geom size="1"/></body></worldbody>"#,
            "singular",
        ),
        (r#"<actuator><motor joint="k"/></actuator>"#, "no joint called `k`"),
        (r#"<tendon><spatial><site site="s"/></spatial></tendon>"#, "each branch"),
        (r#"<equality><weld body1="b" body2="b"/></equality>"#, "itself"),
        (r#"<keyframe><key qpos="1 2"/></keyframe>"#, "2 numbers, not 1"),
    ] {
        assert_says(refusal("", text), &["line 5", words]);
    }
}

#[test]
fn malformed_xml_is_refused_with_its_line() {
    for (text, line) in [
        ("", 1),
        ("<mujoco>\n<worldbody>\n</mujoco>", 3),
        ("<mujoco>\n<worldbody>", 2),
        ("<mujoco>\n<option timestep=1/></mujoco>", 2),
        ("<mujoco>\n<option cone='a' cone='b'/></mujoco>", 2),
        ("<mujoco/>\n<mujoco/>", 2),
    ] {
        let error = Model::parse(text).unwrap_err();
        assert!(
            matches!(&error, Error::Malformed { location, .. } if location.line == line),
            "{error}"
        );
    }
}

#[test]
fn models_past_a_limit_are_refused() {
    let chain = |link: &str, count| mjcf("", &(link.repeat(count) + &"</body>".repeat(count)));
    let link = r#"<body pos="1 0 0"><joint/><geom size="0.1"/>"#;
    let chains = (link.repeat(64) + &"</body>".repeat(64)).repeat(4);
    assert_eq!(Model::parse(&mjcf("", &chains)).unwrap().dofs().len(), 256);
    let one_more = mjcf("", &format!("{chains}{link}</body>"));
    assert_eq!(Model::parse(&chain("<body>", 498)).unwrap().bodies().len(), 499);
    for (text, most) in [(one_more, 256), (chain(link, 65), 64), (chain("<body>", 100_000), 500)] {
        assert!(matches!(Model::parse(&text), Err(Error::TooLarge { limit, .. }) if limit == most));
    }
}

#[test]
fn errors_convert_to_and_from_those_of_the_library() {
    let missing = costate::Error::from(Model::load("no such robot.xml").unwrap_err());
    assert!(matches!(missing, costate::Error::Io { kind: std::io::ErrorKind::NotFound, .. }));
    let busy = costate::Error::RuntimeInUse;
    assert_eq!(costate::Error::from(Error::from(busy.clone())), busy);
}
