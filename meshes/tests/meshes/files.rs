//! OBJ, STL and PLY in, and VTK out.

use approx::assert_relative_eq;
use costate::ndarray::array;
use costate_meshes::{CellKind, Mesh};

use crate::support::{assert_refused, enclosed_volume};

const VERTICES: [[f32; 3]; 4] = [[0., 0., 0.], [1., 0., 0.], [0., 2., 0.], [0., 0., 3.]];
const FACES: [[usize; 3]; 4] = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [3, 1, 2]];

fn lines<V>(rows: [V; 4], line: impl Fn(V) -> String) -> String {
    rows.into_iter().map(|row| line(row) + "\n").collect()
}

fn obj() -> String {
    lines(VERTICES, |[x, y, z]| format!("v {x} {y} {z}"))
        + &lines(FACES, |[a, b, c]| format!("f {} {}/1 {}//1", a + 1, b + 1, c + 1))
}

/// Each facet is a solid of its own.
fn text_stl() -> String {
    lines(FACES, |face| {
        let corners = face.map(|k| VERTICES[k]).map(|[x, y, z]| format!("  vertex {x} {y} {z}\n"));
        format!(
            "solid\nfacet normal 0 0 0\n outer loop\n{}endloop\nendfacet\nendsolid",
            corners.concat()
        )
    })
}

/// Its comment starts as a text does, which is how some CAD programs write it.
fn binary_stl() -> Vec<u8> {
    let mut bytes = format!("{:80}", "solid part").into_bytes();
    bytes.extend(4u32.to_le_bytes());
    for face in FACES {
        bytes.extend([0; 12]);
        bytes.extend(face.iter().flat_map(|&k| VERTICES[k]).flat_map(f32::to_le_bytes));
        bytes.extend([0; 2]);
    }
    bytes
}

fn ply_header(format: &str) -> String {
    format!(
        "ply\nformat {format} 1.0\ncomment a test\nelement vertex 4\nproperty float x\n\
         property float y\nproperty float z\nproperty uchar red\nelement face 4\n\
         property list uchar int vertex_indices\nend_header\n"
    )
}

fn text_ply() -> String {
    ply_header("ascii")
        + &lines(VERTICES, |[x, y, z]| format!("{x} {y} {z} 255"))
        + &lines(FACES, |[a, b, c]| format!("3 {a} {b} {c}"))
}

fn binary_ply() -> Vec<u8> {
    let mut bytes = ply_header("binary_big_endian").into_bytes();
    for vertex in VERTICES {
        bytes.extend(vertex.into_iter().flat_map(f32::to_be_bytes).chain([255]));
    }
    for face in FACES {
        bytes
            .extend([3].into_iter().chain(face.into_iter().flat_map(|k| (k as i32).to_be_bytes())));
    }
    bytes
}

#[test]
fn each_format_gives_the_same_closed_surface() {
    let mut files = vec![binary_stl(), [binary_stl(), vec![0; 7]].concat(), binary_ply()];
    for text in [obj(), text_stl(), text_ply()] {
        files.extend([format!("\u{feff}{text}"), text.replace('\n', "\r\n"), text].map(Vec::from));
    }
    files.extend([text_stl(), text_ply()].map(|text| text.to_uppercase().into()));
    let loose =
        text_ply().replace('\n', " \n\n").replace("255", "nan").replace("3 3 1", "3.0 3. 1");
    let latin_1 = [b"ply\ncomment caf\xe9\n", &binary_ply()[4..]].concat();
    files.extend([loose.into(), latin_1]);
    for file in files {
        let mesh = Mesh::parse(&file).unwrap();
        assert_eq!((mesh.vertices().len(), mesh.cells().len()), (4, 4));
        assert_eq!((enclosed_volume(&mesh), mesh.boundary().cells().len()), (1.0, 0));
    }
}

#[test]
fn faults_are_refused_with_their_place() {
    for (text, from, to, complaint) in [
        (obj(), "f 4", "f 9", "line 8: there is no vertex 9, as the file has 4"),
        (obj(), "v 0 2", "v 0 2,5", "line 3: expected a number such as 1.5, found `2,5`"),
        (text_stl(), "  vertex 0 2 0\n", "", "line 6: a facet needs 3 corners, and this has 2"),
        (text_stl(), "vertex 0 2", "vertex 0 inf", "line 5: a vertex has the coordinate inf"),
        (text_ply(), "3 3 1 2", "3 3 1 4", "face 3: there is no vertex 4"),
        (text_ply(), "3 3 1 2", "3 3 1 -1", "face 3: there is no vertex -1"),
        (text_ply(), "0 2 0", "0 x 0", "line 14: expected a number"),
        (text_ply(), "vertex 4", "vertex 3", "line 15: it has more numbers than the header says"),
        (text_ply(), "face 4", "face 3", "line 19: there are more lines than the header counts"),
        (text_ply(), "float z", "real z", "line 7: expected a line of a PLY header"),
        (text_ply(), "face 4", "face 4000000000", "too short"),
        (text_ply(), "face 4", "face 0", "it has no faces"),
    ] {
        assert_refused(Mesh::parse(text.replacen(from, to, 1).as_bytes()), complaint);
    }
    for file in [binary_stl(), binary_ply()] {
        (0..file.len()).for_each(|len| assert!(Mesh::parse(&file[..len]).is_err()));
    }
    let mut undercounted = binary_stl();
    undercounted[80] -= 1;
    assert_refused(Mesh::parse(&undercounted), "1 more triangles");
    assert_refused(Mesh::read("nowhere.obj"), "nowhere.obj: ");
}

#[test]
fn a_concave_polygon_is_covered_once_at_any_scale() {
    let ell = [[2., 1.], [1., 1.], [1., 2.], [0., 2.], [0., 0.], [2., 0.]];
    for scale in [1e-9, 1.0] {
        let vertices = ell.map(|[x, y]| [0.0, scale * x, scale * y]);
        let mesh = Mesh::surface(vertices.into(), [[0, 1, 2, 3, 4, 5]]).unwrap();
        let areas = mesh.cells().map(|cell| {
            let [a, b, c] = [0, 1, 2].map(|k| ell[cell[k]]);
            0.5 * ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]))
        });
        assert_relative_eq!(areas.inspect(|&area| assert!(area > 0.0)).sum::<f64>(), 3.0);
    }
}

#[test]
fn a_face_that_crosses_itself_leaves_no_hole() {
    let vertices = vec![[0., 0., 0.], [4., 0., 0.], [1., 3., 0.], [2., 3., 0.], [1., 1., 1.]];
    let sides = (0..4).map(|k| vec![k, (k + 1) % 4, 4]);
    let pyramid = Mesh::surface(vertices, sides.chain([vec![3, 2, 1, 0]])).unwrap();
    assert_eq!(pyramid.boundary().cells().len(), 0);
    assert_relative_eq!(enclosed_volume(&pyramid), 1.5);
}

#[test]
fn vtk_holds_the_cells_and_the_arrays() {
    let mesh = Mesh::grid(CellKind::Line, &[1], &[2.0]).unwrap();
    let (shift, label) = (array![[1f32, 2.], [3., 4.]].into_dyn(), array![5f32].into_dyn());
    let bytes = mesh.to_vtk(&[("a shift", shift.view())], &[("label", label.view())]).unwrap();
    let expected = [
        &b"# vtk DataFile Version 3.0\ncostate\nBINARY\nDATASET UNSTRUCTURED_GRID\nPOINTS 2 double\n"[..],
        &[0., 0., 0., 2., 0., 0.].map(f64::to_be_bytes).concat(),
        b"\nCELLS 1 3\n\0\0\0\x02\0\0\0\0\0\0\0\x01\nCELL_TYPES 1\n\0\0\0\x03",
        b"\nPOINT_DATA 2\nFIELD arrays 1\na%20shift 3 2 float\n",
        &[1., 2., 0., 3., 4., 0.].map(f32::to_be_bytes).concat(),
        b"\nCELL_DATA 1\nFIELD arrays 1\nlabel 1 1 float\n\x40\xa0\0\0\n",
    ];
    assert_eq!(bytes, expected.concat());
    assert_refused(mesh.to_vtk(&[("label", label.view())], &[]), "the mesh has 2 vertices");
}
