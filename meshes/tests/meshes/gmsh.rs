//! Gmsh's files, in both versions and both encodings.

use costate_meshes::{CellKind, Mesh};

use crate::support::assert_refused;

const NAMES: &str = "$PhysicalNames\n2\n1 7 \"low side\"\n2 1 \"plate\"\n$EndPhysicalNames\n";

/// A square of two triangles, in one group and the second also in another, and its lower side. In these
/// templates `i:`, `z:` and `d:` mark an int, a size and a double. What only a binary file has is
/// marked by `b:`, and what only a text has by `t:`.
const VERSION_2: &str = "$Nodes\n4\n\
    i:10 d:0 d:0 d:0\ni:20 d:1 d:0 d:0\ni:30 d:1 d:1 d:0\ni:40 d:0 d:1 d:0\n$EndNodes\n$Elements\n4\n\
    b:1 b:1 b:2 i:1 t:1 t:2 i:7 i:1 i:10 i:20\n\
    b:2 b:3 b:2 i:2 t:2 t:2 i:1 i:1 i:10 i:20 i:30\n\
    i:3 t:2 t:2 i:1 i:2 i:10 i:30 i:40\n\
    i:4 t:2 t:2 i:2 i:2 i:10 i:30 i:40\n$EndElements\n";
const VERSION_4: &str = "$Entities\nz:0 z:1 z:2 z:0\n\
    i:1 d:0 d:0 d:0 d:1 d:0 d:0 z:1 i:7 z:0\n\
    i:1 d:0 d:0 d:0 d:1 d:1 d:0 z:1 i:1 z:1 i:1\n\
    i:2 d:0 d:0 d:0 d:1 d:1 d:0 z:2 i:1 i:2 z:0\n$EndEntities\n\
    $Nodes\nz:2 z:4 z:10 z:40\n\
    i:1 i:1 i:1 z:2 z:10 z:20\nd:0 d:0 d:0 d:0.5\nd:1 d:0 d:0 d:0.5\n\
    i:2 i:1 i:0 z:2 z:30 z:40\nd:1 d:1 d:0\nd:0 d:1 d:0\n$EndNodes\n\
    $Elements\nz:3 z:3 z:1 z:3\n\
    i:1 i:1 i:1 z:1 z:1 z:10 z:20\n\
    i:2 i:1 i:2 z:1 z:2 z:10 z:20 z:30\n\
    i:2 i:2 i:2 z:1 z:3 z:10 z:30 z:40\n$EndElements\n";

fn file(version: &str, template: &str, is_binary: bool) -> Vec<u8> {
    let flag = u8::from(is_binary);
    let template = format!(
        "$MeshFormat\n{version} {flag} 8\nb:1\n$EndMeshFormat\n{NAMES}{template}$Other\nx\n$EndOther\n"
    );
    let mut bytes = Vec::new();
    for word in template.split_inclusive([' ', '\n']) {
        match (word.split_once(':'), is_binary) {
            (None, _) => bytes.extend(word.bytes()),
            (Some(("b", _)), false) | (Some(("t", _)), true) => {}
            (Some((_, number)), false) => bytes.extend(number.bytes()),
            (Some(("d", x)), true) => bytes.extend(x.trim().parse::<f64>().unwrap().to_le_bytes()),
            (Some(("z", k)), true) => bytes.extend(k.trim().parse::<u64>().unwrap().to_le_bytes()),
            (Some((_, k)), true) => bytes.extend(k.trim().parse::<i32>().unwrap().to_le_bytes()),
        }
    }
    bytes
}

#[test]
fn each_version_and_encoding_gives_the_cells_and_the_groups() {
    let clean = Mesh::parse(&file("2.2", VERSION_2, false)).unwrap();
    assert_eq!(Vec::from_iter(clean.cells()), [[0, 1, 2], [0, 2, 3]]);
    assert_eq!(Vec::from_iter(clean.groups()), ["low side", "plate", "surface 2"]);
    assert_eq!(clean.group("low side").unwrap().used_vertices(), [0, 1]);
    assert_eq!(clean.group("curve 7").unwrap().kind(), CellKind::Line);
    assert_eq!(clean.group("surface 2").unwrap().incidence(&clean).row(0), [1]);
    assert_refused(clean.group("top"), r#"no group `top`; its groups are ["low side", "plate""#);

    for (version, template) in [("2.2", VERSION_2), ("4.1", VERSION_4)] {
        let (text, binary) = (file(version, template, false), file(version, template, true));
        let windows = format!("\u{feff}{}", String::from_utf8_lossy(&text).replace('\n', "\r\n"));
        for bytes in [text, binary, windows.into()] {
            assert_eq!(Mesh::parse(&bytes).unwrap(), clean);
            let end = bytes.windows(12).position(|word| word == b"$EndElements").unwrap();
            (0..end).for_each(|len| assert!(Mesh::parse(&bytes[..len]).is_err()));
        }
    }
}

#[test]
fn quadrilaterals_among_triangles_are_cut() {
    let mixed = VERSION_2
        .replace("4\ni:10", "5\ni:50 d:2 d:0 d:0\ni:10")
        .replace("i:2 t:2 t:2 i:1 i:1 i:10 i:20 i:30", "i:2 t:3 t:2 i:3 i:1 i:10 i:20 i:30 i:40")
        .replace("i:10 i:30 i:40", "i:20 i:50 i:30");
    let mesh = Mesh::parse(&file("2.2", &mixed, false)).unwrap();
    assert_eq!((mesh.cells().len(), mesh.boundary().cells().len()), (3, 5));
    assert_eq!(
        Vec::from_iter(mesh.group("surface 3").unwrap().incidence(&mesh).rows()),
        [[0], [1]]
    );
}

#[test]
fn faults_are_refused_with_their_place() {
    for (from, to, complaint) in [
        ("i:20 i:30", "i:20 i:31", "line 19: element 2 has node 31, which the file lacks"),
        ("i:30 d:1 d:1", "i:30 d:2 d:0", "element 2: the cell at [1.0, 0.0, 0.0] has no area"),
        ("i:30 d:1", "i:20 d:1", "line 13: there are two nodes 20"),
        ("$Nodes\n4", "$Nodes\n3", "line 14: expected `$EndNodes`"),
        ("$Nodes\n4", "$Nodes\n4000000000000", "line 15: expected a whole number"),
        ("i:3 t:2", "i:3 t:6", "line 20: prisms and pyramids"),
    ] {
        assert_refused(Mesh::parse(&file("2.2", &VERSION_2.replace(from, to), false)), complaint);
    }
    assert_refused(Mesh::parse(&file("4", VERSION_4, false)), "save the mesh as 4.1 or 2.2");
}
