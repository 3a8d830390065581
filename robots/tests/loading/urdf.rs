use std::f64::consts::FRAC_1_SQRT_2;

use costate_robots::{
    Model,
    model::{JointKind, Shape},
};
use tempfile::tempdir;

use super::{TETRAHEDRON, assert_near, assert_says, write};

const ARM: &str = r#"<robot name="arm">
  <link name="base"/>
  <link name="tool"> <collision> <geometry> <box size="0.1 0.1 0.1"/> </geometry> </collision> </link>
  <link name="upper">
    <inertial>
      <origin xyz="0 0 1" rpy="0 0 1.5707963267948966"/> <mass value="3"/>
      <inertia ixx="2" iyy="3" izz="1.5" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual> <geometry> <mesh filename="package://arm/meshes/lost.dae"/> </geometry> </visual>
    <collision> <geometry> <cylinder radius="0.1" length="2"/> </geometry> </collision>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="base"/> <child link="upper"/> <origin xyz="1 2 3" rpy="1.5707963267948966 0 0"/>
    <limit lower="-1" upper="2" effort="30" velocity="4"/> <dynamics damping="0.5" friction="0.25"/>
  </joint>
  <joint name="mount" type="fixed">
    <parent link="upper"/> <child link="tool"/> <origin xyz="0 0 1"/>
  </joint>
  <transmission name="t"> <joint name="shoulder"/> </transmission>
  <gazebo> <plugin name="p"/> </gazebo>
</robot>"#;

#[test]
fn links_become_bodies_and_fixed_ones_are_fused() {
    let model = Model::parse(ARM).unwrap();
    let ([_, body], [joint], [dof]) = (model.bodies(), model.joints(), model.dofs()) else {
        panic!()
    };
    assert_near(&body.placement.pos, &[1.0, 2.0, 3.0]);
    assert_near(&body.placement.quat, &[FRAC_1_SQRT_2, FRAC_1_SQRT_2, 0.0, 0.0]);
    assert_near(&[body.mass], &[4.0]);
    assert_near(&body.inertia, &[3.0, 2.0, 1.5].map(|moment| moment + 0.01 / 6.0));
    assert_near(&body.inertial.quat, &[1.0, 0.0, 0.0, 0.0]);
    assert_eq!((joint.kind, joint.axis), (JointKind::Hinge, [1.0, 0.0, 0.0]));
    assert_eq!(
        (joint.limit.unwrap().range, joint.actuatorfrcrange),
        ([-1., 2.], Some([-30., 30.]))
    );
    assert_eq!((dof.damping, dof.frictionloss), (0.5, 0.25));
    let geoms = Vec::from_iter(model.geoms().iter().map(|geom| (geom.shape, geom.size)));
    assert_eq!(geoms, [(Shape::Cylinder, [0.1, 1.0, 0.0]), (Shape::Box, [0.05; 3])]);
}

#[test]
fn a_package_is_found_above_the_file_whatever_its_folder_is_called() {
    let folder = tempdir().unwrap();
    write(folder.path(), "arm-main/meshes/tool.obj", TETRAHEDRON);
    write(folder.path(), "gripper/meshes/finger.obj", TETRAHEDRON);
    for url in [
        "package://arm/meshes/tool.obj",
        "package://gripper/meshes/finger.obj",
        "../meshes/tool.obj",
    ] {
        let mesh = format!(r#"<mesh filename="{url}" scale="0.1 0.2 0.3"/>"#);
        write(
            folder.path(),
            "arm-main/urdf/arm.urdf",
            ARM.replace(r#"<box size="0.1 0.1 0.1"/>"#, &mesh),
        );
        let model = Model::load(folder.path().join("arm-main/urdf/arm.urdf")).unwrap();
        assert_near(&[model.bodies()[1].mass], &[4.0]);
    }
}

#[test]
fn errors_speak_of_the_lines_and_tags_of_the_file() {
    for (right, wrong, words) in [
        (r#"<parent link="base"/>"#, r#"<parent link="tool"/>"#, ["line 3: <link>", "loop"]),
        (
            r#"<child link="tool"/>"#,
            r#"<child link="upper"/>"#,
            ["line 16: <joint>", "another parent"],
        ),
        (r#"<child link="tool"/>"#, r#"<child link="hand"/>"#, ["line 16: <joint>", "`hand`"]),
        (r#"radius="0.1""#, r#"radius="-1""#, ["line 10: <collision>", "positive"]),
        (r#"xyz="1 2 3""#, r#"xzy="1 2 3""#, ["line 13: <origin>", "`xzy`"]),
        (r#"<mass value="3"/>"#, "", ["line 5: <inertial>", "<mass>"]),
        ("<gazebo>", "<xacro:arm/> <gazebo>", ["line 20: <xacro:arm>", "expanded"]),
        ("<gazebo>", "<mujoco> <actuator/> </mujoco> <gazebo>", ["line 20: <actuator>", "URDF"]),
    ] {
        assert_says(Model::parse(&ARM.replace(right, wrong)).unwrap_err(), &words);
    }
}

#[test]
fn a_joint_with_an_effort_gets_one_motor_unless_it_mimics_another() {
    let wrist = r#""revolute"> <limit effort="5"/> <mimic joint="shoulder"/>"#;
    let mut model = Model::parse(&ARM.replace(r#""fixed">"#, wrist)).unwrap();
    model.add_motors();
    model.add_motors();
    let [motor] = model.actuators() else { panic!("{:?}", model.actuators()) };
    assert_eq!((motor.name.as_str(), motor.ctrlrange), ("shoulder", Some([-30.0, 30.0])));
}
