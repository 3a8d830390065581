use costate_robots::Model;
use tempfile::tempdir;

use super::{TETRAHEDRON, assert_near, assert_says, mjcf, parse, write};

#[test]
fn included_files_and_meshes_are_found() {
    let folder = tempdir().unwrap();
    let (folder, main) = (folder.path(), folder.path().join("main.xml"));
    write(
        folder,
        "main.xml",
        mjcf(r#"<include file="parts/assets.xml"/>"#, r#"<include file="parts\arm.xml"/>"#),
    );
    write(
        folder,
        "parts/assets.xml",
        r#"<mujoco>
        <compiler meshdir="meshes"/> <asset> <mesh file="tip.obj" scale="1 -2 3"/> </asset>
    </mujoco>"#,
    );
    write(folder, "parts/arm.xml", r#"<any> <body> <include file="tip.xml"/> </body> </any>"#);
    write(folder, "parts/tip.xml", "<any>\n<geom type='mesh' mesh='tip'/> </any>");
    write(folder, "meshes/tip.obj", TETRAHEDRON);
    let model = Model::load(&main).unwrap();
    assert_near(&[model.bodies()[1].mass], &[1000.0]);
    assert_near(&model.geoms()[0].placement.pos, &[0.25, -0.5, 0.75]);
    assert_says(&model.geoms()[0].location, &["tip.xml, line 2"]);
    let files = ["meshes/tip.obj", "parts/assets.xml", "parts/arm.xml", "parts/tip.xml"];
    assert_eq!(model.files(), files.map(|file| folder.join(file)));

    write(folder, "parts/tip.xml", "<any>\n<include file='parts/../main.xml'/> </any>");
    assert_says(Model::load(&main).unwrap_err(), &["tip.xml, line 2", "includes itself"]);
    write(folder, "parts/tip.xml", "<any>\n<include file='lost.xml'/> </any>");
    assert_says(Model::load(&main).unwrap_err(), &["tip.xml, line 2", "lost.xml"]);
}

#[test]
fn a_missing_file_matters_only_if_the_physics_needs_it() {
    let assets = r#"<visual> <map znear="1"/> </visual> <asset>
        <texture name="t" file="lost.png"/> <material name="red" texture="t" rgba="1 0 0 1"/>
        <mesh name="m" file="lost.stl"/> <mesh file="unused.stl"/>
    </asset>"#;
    let body = |shell: &str| {
        format!(
            r#"<body> <joint/> <light/> <camera/> <geom size="1" material="red"/>
            <geom type="mesh" mesh="m" {shell}/> </body>"#
        )
    };
    let model = parse(assets, &body(r#"contype="0" conaffinity="0" density="0""#));
    assert_eq!((model.geoms().len(), model.geoms()[0].rgba), (2, [1.0, 0.0, 0.0, 1.0]));
    for collides_or_weighs in [r#"density="0""#, r#"contype="0" conaffinity="0""#] {
        let error = Model::parse(&mjcf(assets, &body(collides_or_weighs))).unwrap_err();
        assert_says(error, &["line 3", "<mesh>", "lost.stl"]);
    }
}

#[test]
fn the_hull_of_a_thin_plate_full_of_coplanar_points_is_right() {
    let point = |k: usize| format!("{} {} {}e-4 ", k % 7, k / 7 % 7, k / 49 % 7);
    let vertices = String::from_iter((0..700).map(|k| point(k * 101)));
    for turn in ["1 0 0 0", "1 0.2 0.3 0.1"] {
        let assets =
            format!(r#"<asset> <mesh name="m" vertex="{vertices}" refquat="{turn}"/> </asset>"#);
        let model = parse(&assets, r#"<body> <geom type="mesh" mesh="m"/> </body>"#);
        assert_near(&[model.bodies()[1].mass], &[1000.0 * 36.0 * f64::from(6e-4f32)]);
        assert!(turn != "1 0 0 0" || model.meshes()[0].vertices.len() == 8);
    }
}

#[test]
fn a_mesh_without_volume_is_refused() {
    for vertices in ["", "0 0 0", "0 0 0 1 0 0 0 1 0 1 1 0", "0 0 0 1 0 0 0 1 0 0 0 1e60"] {
        let assets = format!(r#"<asset> <mesh name="m" vertex="{vertices}"/> </asset>"#);
        let error = Model::parse(&mjcf(&assets, r#"<geom type="mesh" mesh="m"/>"#)).unwrap_err();
        assert_says(error, &["<mesh>"]);
    }
}

#[test]
fn a_file_as_editors_save_it_reads_like_a_clean_one() {
    let folder = tempdir().unwrap();
    let text = b"\xef\xbb\xbf<!-- ---- M\xfcller ---- -->\r\n<?xml version='1.0'?>\r\n\
        <mujoco xmlns:xsi='x' xsi:noNamespaceSchemaLocation='y'><worldbody>\r\n\
        <geom name='a &amp; b' size=' +1.\r\n\t2E0 .3' condim='3.0'/></worldbody></mujoco>\r\n";
    write(folder.path(), "model.xml", text);
    let model = Model::load(folder.path().join("model.xml")).unwrap();
    let geom = &model.geoms()[0];
    assert_eq!((geom.name.as_str(), geom.size, geom.location.line), ("a & b", [1.0, 2.0, 0.3], 4));
}
