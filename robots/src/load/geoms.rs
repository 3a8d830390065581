//! Geoms and sites.

use std::collections::{HashMap, HashSet};

use super::{
    attributes::Attributes,
    defaults::MAIN_CLASS,
    document::Document,
    mass::MassProperties,
    meshes::{MeshAsset, MeshAssets},
    orientation::{Transform, Vec3, direction, read_transform, turn_z_to},
    xml::Element,
};
use crate::{
    error::Result,
    model::{Geom, Shape, Site, Softness},
};

const SOLIDS: [(&str, Shape); 5] = [
    ("sphere", Shape::Sphere),
    ("capsule", Shape::Capsule),
    ("ellipsoid", Shape::Ellipsoid),
    ("cylinder", Shape::Cylinder),
    ("box", Shape::Box),
];
const GREY: [f64; 4] = [0.5, 0.5, 0.5, 1.0];

/// What a geom brings to its contacts, beside its friction.
#[derive(Clone, Copy)]
pub struct ContactSettings {
    pub contype: u32,
    pub conaffinity: u32,
    pub condim: usize,
    pub priority: i64,
    pub margin: f64,
    pub softness: Softness,
}

pub struct GeomDraft<'a> {
    pub element: &'a Element,
    /// Its `body` is not yet known.
    pub geom: Geom,
    pub contact: ContactSettings,
    /// What it adds to its body, in the body's frame.
    pub mass: MassProperties,
    /// Whether it never collides, and no other element names it.
    pub is_visual: bool,
}

pub struct GeomReader<'a, 'b> {
    document: &'b Document<'a>,
    pub meshes: MeshAssets<'a>,
    materials: HashMap<&'a str, [f64; 4]>,
    referenced: HashSet<&'a str>,
}

impl<'a, 'b> GeomReader<'a, 'b> {
    pub fn new(document: &'b Document<'a>) -> Result<Self> {
        let mut materials = HashMap::new();
        for element in document.root.section("asset") {
            match element.tag.as_str() {
                "mesh" => continue,
                "material" => {
                    let given = document.defaults.apply(element, "material", MAIN_CLASS)?;
                    let rgba = given.padded("rgba", [1.0; 4])?;
                    materials.extend(given.text("name").map(|name| (name, rgba)));
                    given.layers.iter().for_each(|layer| layer.ignore());
                }
                // An element that would bring a height field or a model into play is refused itself.
                "texture" | "skin" | "hfield" | "model" => element.ignore(),
                _ => return Err(element.unknown()),
            }
        }
        let referenced = document.references(&["geom", "geom1", "geom2"], &["geom"]);
        Ok(Self { document, meshes: MeshAssets::find(document.root)?, materials, referenced })
    }

    /// `mass_matters` is whether the physics depends on the masses of this body's geoms.
    pub fn read(
        &mut self,
        given: &Attributes<'a>,
        frame: Transform,
        mass_matters: bool,
    ) -> Result<GeomDraft<'a>> {
        let (element, compiler) = (given.element, &self.document.compiler);
        given.ignore(&["user", "castshadow", "solmix", "fluidcoef", "gap"]);
        given.refuse_nonzero(&["adhesion", "surfacevel"])?;
        given.refuse_unless("fluidshape", "none")?;
        let contact = ContactSettings {
            contype: given.integer("contype", 1)? as u32,
            conaffinity: given.integer("conaffinity", 1)? as u32,
            condim: given.condim()?,
            priority: given.integer("priority", 0)?,
            margin: given.number("margin", 0.0)?,
            softness: given.softness("solref", "solimp")?,
        };
        let name = given.name();
        let is_visual =
            contact.contype | contact.conaffinity == 0 && !self.referenced.contains(name.as_str());
        let [first, last] = compiler.inertiagrouprange;
        let is_counted = (first..=last).contains(&(given.integer("group", 0)? as f64));
        let (mass, density) = (given.optional_number("mass")?, given.number("density", 1000.0)?);
        element.ensure(mass.unwrap_or(density) >= 0.0, "the mass or the density is negative")?;
        let has_mass = is_counted && mass.unwrap_or(density) > 0.0;

        let shapes = [&SOLIDS[..], &[("plane", Shape::Plane), ("mesh", Shape::Mesh(0))]].concat();
        let mut shape = given.keyword("type", &shapes, Shape::Sphere)?;
        let (mut size, mut transform) = read_extent(given, shape, [0.0; 3], self.document)?;
        let (fitscale, is_shell) =
            (given.positive("fitscale", 1.0)?, given.boolean("shellinertia", false)?);
        let mut mesh_mass = None;
        let is_needed = !is_visual || (has_mass && mass_matters);
        if given.text("mesh").is_some() && !is_needed && !has_mass && compiler.discardvisual {
            shape = Shape::Mesh(0);
        } else if given.text("mesh").is_some() || shape == Shape::Mesh(0) {
            match self.meshes.get(given.required_text("mesh")?, element, self.document) {
                Ok(asset) if shape == Shape::Mesh(0) => {
                    shape = Shape::Mesh(asset.number);
                    size = asset.bounds[1].sup(&-asset.bounds[0]).into();
                    transform *= asset.unit_mass.frame;
                    mesh_mass =
                        Some(MassProperties { frame: Transform::identity(), ..asset.unit_mass });
                }
                Ok(asset) => {
                    let (fitted, frame) = fit(shape, &asset, compiler.fitaabb, element)?;
                    (size, transform) = ((fitted * fitscale).into(), transform * frame);
                }
                Err(_) if !is_needed => {
                    shape = Shape::Mesh(self.meshes.add_empty());
                }
                Err(error) => return Err(error),
            }
        }
        check_size(shape, size, element)?;
        let unit = mesh_mass.unwrap_or_else(|| MassProperties::of_primitive(shape, size, is_shell));
        let density = match has_mass && unit.mass > 0.0 {
            true => mass.map_or(density, |mass| mass / unit.mass),
            false => 0.0,
        };

        let material = given.text("material").and_then(|name| self.materials.get(name));
        let rgba = given.padded("rgba", GREY)?;
        let geom = Geom {
            name,
            location: element.location.clone(),
            body: 0,
            placement: (frame * transform).into(),
            shape,
            size,
            friction: given.padded("friction", [1.0, 0.005, 0.0001])?,
            rgba: material.filter(|_| rgba == GREY).unwrap_or(&rgba).map(|channel| channel as f32),
        };
        let mass = unit.scaled(density).moved(frame * transform);
        Ok(GeomDraft { element, geom, contact, mass, is_visual })
    }
}

/// Its `body` is not yet known.
pub fn read_site(given: &Attributes, frame: Transform, document: &Document) -> Result<Site> {
    given.ignore(&["user", "group", "material", "rgba"]);
    let shape = given.keyword("type", &SOLIDS, Shape::Sphere)?;
    let (size, transform) = read_extent(given, shape, [0.005; 3], document)?;
    check_size(shape, size, given.element)?;
    Ok(Site { name: given.name(), body: 0, placement: (frame * transform).into(), shape, size })
}

/// The size and the pose, which `fromto` may give together.
fn read_extent(
    given: &Attributes,
    shape: Shape,
    default_size: [f64; 3],
    document: &Document,
) -> Result<([f64; 3], Transform)> {
    let element = given.element;
    let size = given.padded("size", default_size)?;
    let transform = read_transform(given, &document.compiler)?;
    let Some(ends) = given.array::<6>("fromto")? else { return Ok((size, transform)) };
    let has_pos = transform.translation.vector != Vec3::zeros();
    element.ensure(!has_pos, "`fromto` and `pos` exclude each other")?;
    let (from, to) = (Vec3::from_row_slice(&ends[..3]), Vec3::from_row_slice(&ends[3..]));
    let half_length = (from - to).norm() / 2.0;
    let size = match shape {
        Shape::Capsule | Shape::Cylinder => [size[0], half_length, size[2]],
        Shape::Ellipsoid | Shape::Box => [size[0], size[0], half_length],
        _ => return Err(element.invalid("`fromto` needs a capsule, cylinder, ellipsoid or box")),
    };
    let rotation = turn_z_to(direction(from - to, element, "fromto")?);
    Ok((size, Transform::from_parts(((from + to) / 2.0).into(), rotation)))
}

fn check_size(shape: Shape, size: [f64; 3], element: &Element) -> Result<()> {
    let count = match shape {
        Shape::Plane | Shape::Mesh(_) => 0,
        Shape::Sphere => 1,
        Shape::Capsule | Shape::Cylinder => 2,
        Shape::Ellipsoid | Shape::Box => 3,
    };
    let is_positive = size[..count].iter().all(|&length| length > 0.0);
    element.ensure(is_positive, format!("`size` must start with {count} positive numbers"))
}

/// The size and the pose of a primitive that stands in for a mesh: from the box about the mesh, or from
/// the box that has its inertia.
fn fit(
    shape: Shape,
    mesh: &MeshAsset,
    by_bounds: bool,
    geom: &Element,
) -> Result<(Vec3, Transform)> {
    let MassProperties { mass, moments, mut frame } = mesh.unit_mass;
    let (half, radius, ball_radius);
    if by_bounds {
        let [low, high] = mesh.bounds;
        frame *= nalgebra::Translation3::from((low + high) / 2.0);
        half = (high - low) / 2.0;
        (radius, ball_radius) = (half.xy().max(), half.max());
    } else if mesh.is_shell {
        return Err(geom.unsupported("fitting a primitive to the inertia of a shell"));
    } else {
        half = moments.map(|moment| (1.5 * (moments.sum() - 2.0 * moment) / mass).sqrt());
        (radius, ball_radius) = (half.xy().mean(), half.mean());
    }
    let size = match shape {
        Shape::Sphere => Vec3::x() * ball_radius,
        Shape::Capsule if by_bounds => Vec3::new(radius, half.z - radius, 0.0),
        Shape::Capsule => Vec3::new(radius, half.z - radius / 2.0, 0.0),
        Shape::Cylinder => Vec3::new(radius, half.z, 0.0),
        Shape::Ellipsoid | Shape::Box => half,
        Shape::Plane | Shape::Mesh(_) => return Err(geom.invalid("a plane cannot have a mesh")),
    };
    Ok((size, frame))
}
