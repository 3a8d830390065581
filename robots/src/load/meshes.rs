//! Mesh assets: their convex hulls and their inertias. Each is read when a geom first uses it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use nalgebra::Matrix3;

use super::{
    attributes::Attributes,
    defaults::MAIN_CLASS,
    document::Document,
    hull::convex_hull,
    includes::locate,
    mass::{MassProperties, NEGLIGIBLE},
    orientation::{Vec3, unit_quaternion},
    xml::Element,
};
use crate::{error::Result, model::Mesh};

#[derive(Clone, Copy)]
pub struct MeshAsset {
    /// Its place among the hulls.
    pub number: usize,
    /// At unit density, in the frame of the file. The hull is given along these principal axes.
    pub unit_mass: MassProperties,
    pub is_shell: bool,
    /// The corners of the box about the hull.
    pub bounds: [Vec3; 2],
}

pub struct MeshAssets<'a> {
    elements: HashMap<&'a str, &'a Element>,
    loaded: HashMap<&'a str, MeshAsset>,
    pub hulls: Vec<Mesh>,
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum InertiaRule {
    /// Counts each face's pyramid as positive, even where the face looks inwards.
    Legacy,
    Exact,
    Convex,
    Shell,
}

impl<'a> MeshAssets<'a> {
    pub fn find(root: &'a Element) -> Result<Self> {
        let mut elements = HashMap::new();
        for element in root.section("asset").filter(|element| element.tag == "mesh") {
            let stem = || Path::new(file_name(element.peek("file")?)).file_stem()?.to_str();
            let name = element.peek("name").or_else(stem);
            let name = name.ok_or_else(|| element.invalid("`name` is missing"))?;
            let is_new = elements.insert(name, element).is_none();
            element.ensure(is_new, format!("another mesh is called `{name}` too"))?;
        }
        Ok(Self { elements, loaded: HashMap::new(), hulls: Vec::new(), files: Vec::new() })
    }

    pub fn get(&mut self, name: &'a str, geom: &Element, of: &Document<'a>) -> Result<MeshAsset> {
        if let Some(&asset) = self.loaded.get(name) {
            return Ok(asset);
        }
        let unknown = || geom.invalid(format!("there is no mesh called `{name}`"));
        let element = *self.elements.get(name).ok_or_else(unknown)?;
        let given = of.defaults.apply(element, "mesh", MAIN_CLASS)?;
        let file = given.text("file").map(|file| locate_mesh(file, element, of));
        let (asset, hull) = read(&given, file.as_deref(), self.hulls.len())?;
        self.hulls.push(hull);
        self.files.extend(file);
        self.loaded.insert(name, asset);
        Ok(asset)
    }

    /// The number of a new hull with no vertices, for a geom that is only seen and whose mesh is bad.
    pub fn add_empty(&mut self) -> usize {
        self.hulls.push(Mesh {
            vertices: Vec::new(),
            triangles: Vec::new(),
            axes: [1.0, 0.0, 0.0, 0.0],
        });
        self.hulls.len() - 1
    }

    /// Accepts the meshes that the physics has had no use for.
    pub fn ignore_unused(&self) {
        let unused = self.elements.iter().filter(|(name, _)| !self.loaded.contains_key(*name));
        unused.for_each(|(_, element)| element.ignore());
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn locate_mesh(file: &str, element: &Element, document: &Document) -> PathBuf {
    let file = if document.compiler.strippath { file_name(file) } else { file };
    locate(file, &document.folder.join(document.compiler.meshdir), element)
}

fn read(given: &Attributes, file: Option<&Path>, number: usize) -> Result<(MeshAsset, Mesh)> {
    let element = given.element;
    given.ignore(&["name", "content_type", "material", "smoothnormal"]);
    given.ignore(&["normal", "texcoord", "facetexcoord"]);
    let most_corners = given.integer("maxhullvert", -1)?;
    let rules = [
        ("legacy", InertiaRule::Legacy),
        ("exact", InertiaRule::Exact),
        ("convex", InertiaRule::Convex),
        ("shell", InertiaRule::Shell),
    ];
    let rule = given.keyword("inertia", &rules, InertiaRule::Legacy)?;
    let scale = Vec3::from(given.array("scale")?.unwrap_or([1.0; 3]));
    let refpos = Vec3::from(given.array::<3>("refpos")?.unwrap_or_default());
    let refquat = unit_quaternion(given.array("refquat")?.unwrap_or([1.0, 0.0, 0.0, 0.0]));
    let refquat = refquat.ok_or_else(|| element.invalid("`refquat` is zero"))?;

    let Surface { vertices, mut triangles } = read_surface(given, file)?;
    let place = |vertex| (refquat.inverse() * (single(vertex) - refpos)).component_mul(&scale);
    let vertices = Vec::from_iter(vertices.into_iter().map(|vertex| place(vertex.into())));
    if scale.product() < 0.0 {
        triangles.iter_mut().for_each(|triangle| triangle.swap(1, 2));
    }
    let (corners, faces) = compact_hull(&vertices, element)?;
    if (0..corners.len() as i64).contains(&most_corners) {
        return Err(element.unsupported("a `maxhullvert` below the hull's number of vertices"));
    }
    let unit_mass = match rule == InertiaRule::Convex || triangles.is_empty() {
        true => mass_properties(&corners, &faces, rule),
        false => mass_properties(&vertices, &triangles, rule),
    };
    let has_volume = unit_mass.mass > NEGLIGIBLE && unit_mass.moments.min() > 0.0;
    element.ensure(has_volume, "the mesh has no volume, or its faces look inwards")?;

    let align =
        |&corner: &Vec3| single(unit_mass.frame.inverse_transform_point(&corner.into()).coords);
    let corners = Vec::from_iter(corners.iter().map(align));
    let bounds =
        [Vec3::inf, Vec3::sup].map(|pick| corners.iter().fold(corners[0], |a, b| pick(&a, b)));
    let asset = MeshAsset { number, unit_mass, is_shell: rule == InertiaRule::Shell, bounds };
    let axes = unit_mass.frame.rotation;
    let (vertices, axes) =
        (corners.into_iter().map(Into::into).collect(), [axes.w, axes.i, axes.j, axes.k]);
    Ok((asset, Mesh { vertices, triangles: faces, axes }))
}

/// MuJoCo keeps vertices in single precision, and a stiff contact shows the difference.
fn single(vertex: Vec3) -> Vec3 {
    vertex.map(|coordinate| f64::from(coordinate as f32))
}

/// A mesh as its file or its element gives it.
struct Surface {
    vertices: Vec<[f64; 3]>,
    triangles: Vec<[usize; 3]>,
}

fn read_surface(given: &Attributes, file: Option<&Path>) -> Result<Surface> {
    let element = given.element;
    if element.peek("builtin").is_some() || !element.children.is_empty() {
        return Err(element.unsupported("a mesh that is built in, or that a plugin makes"));
    }
    if let Some(path) = file {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("msh")) {
            return Err(element.unsupported("MuJoCo's MSH files; convert this one to OBJ or STL"));
        }
        let mesh =
            costate_meshes::Mesh::read(path).map_err(|error| element.invalid(error))?.triangles();
        let triangles = mesh.cells().map(|cell| [cell[0], cell[1], cell[2]]).collect();
        return Ok(Surface { vertices: mesh.vertices().to_vec(), triangles });
    }
    let (coordinates, corners) = (given.list("vertex")?, given.list("face")?);
    let ((vertices, []), (triangles, [])) = (coordinates.as_chunks(), corners.as_chunks()) else {
        return Err(element.invalid("`vertex` and `face` must each hold triples of numbers"));
    };
    let is_vertex = |&it: &f64| it.fract() == 0.0 && (0.0..vertices.len() as f64).contains(&it);
    element.ensure(corners.iter().all(is_vertex), "`face` names a vertex that is not there")?;
    let triangles = triangles.iter().map(|triangle| triangle.map(|corner| corner as usize));
    Ok(Surface { vertices: vertices.to_vec(), triangles: triangles.collect() })
}

/// The vertices of the convex hull, in the order of the mesh, and its faces.
fn compact_hull(vertices: &[Vec3], element: &Element) -> Result<(Vec<Vec3>, Vec<[usize; 3]>)> {
    let is_finite = vertices.iter().all(|&it| single(it).iter().all(|entry| entry.is_finite()));
    element.ensure(is_finite, "a vertex is not finite")?;
    let faces = convex_hull(vertices);
    element.ensure(!faces.is_empty(), "the mesh is flat, or has under four vertices")?;
    let mut used = faces.as_flattened().to_vec();
    used.sort_unstable();
    used.dedup();
    let renumber = |corner| used.partition_point(|&it| it < corner);
    let faces = faces.iter().map(|face| face.map(renumber)).collect();
    Ok((used.iter().map(|&corner| vertices[corner]).collect(), faces))
}

/// Sums over the pyramids that join each face to a point inside, or over the faces of a shell.
fn mass_properties(vertices: &[Vec3], faces: &[[usize; 3]], rule: InertiaRule) -> MassProperties {
    let from = |apex: Vec3| faces.iter().map(move |face| face.map(|it| vertices[it] - apex));
    let area = |[a, b, c]: [Vec3; 3]| (b - a).cross(&(c - a)).norm() / 2.0;
    let mass = |[a, b, c]: [Vec3; 3]| match rule {
        InertiaRule::Shell => area([a, b, c]),
        InertiaRule::Legacy => a.dot(&b.cross(&c)).abs() / 6.0,
        InertiaRule::Exact | InertiaRule::Convex => a.dot(&b.cross(&c)) / 6.0,
    };
    let mean = |apex, weight: &dyn Fn([Vec3; 3]) -> f64| {
        let moment: Vec3 = from(apex).map(|it| it.iter().sum::<Vec3>() * weight(it)).sum();
        moment / from(apex).map(weight).sum::<f64>()
    };
    let corners = if rule == InertiaRule::Shell { 3.0 } else { 4.0 };
    let apex = mean(Vec3::zeros(), &area) / 3.0;
    let centre = apex + mean(apex, &mass) / corners;
    let second_moment = |face: [Vec3; 3]| {
        let points = [face[0], face[1], face[2], face.iter().sum()];
        let squares: Matrix3<f64> = points.iter().map(|point| point * point.transpose()).sum();
        squares * mass(face) / (corners * (corners + 1.0))
    };
    let second: Matrix3<f64> = from(centre).map(second_moment).sum();
    let tensor = Matrix3::identity() * second.trace() - second;
    // The vertices have single precision, and their rounding is not to turn the axes of a cube.
    MassProperties::from_rough_tensor(from(centre).map(mass).sum(), centre, tensor, 1e-7)
}
