//! Stanford PLY. Only the positions of the vertices and the indices of the faces matter.

use ply_rs_bw::parser::{ParseError, Parser, Reader};
use ply_rs_bw::ply::{
    ElementDef, Encoding, Header, Property, PropertyAccess, PropertyAccessResult, PropertyType,
};

use super::{EXCERPT, numbered_lines, parse_number};
use crate::Mesh;
use crate::error::{MeshError, Result, ensure};

const AXES: [&str; 3] = ["x", "y", "z"];
const INDICES: [&str; 2] = ["vertex_indices", "vertex_index"];

/// What is kept of a vertex or a face.
struct PlyRow {
    position: [f64; 3],
    corners: Vec<i64>,
}

impl PropertyAccess for PlyRow {
    fn new() -> Self {
        Self { position: [0.0; 3], corners: Vec::new() }
    }

    fn set_property(&mut self, name: &str, property: Property) -> PropertyAccessResult {
        fn widen(list: Vec<impl Into<i64>>) -> Vec<i64> {
            list.into_iter().map(Into::into).collect()
        }
        if let Some(axis) = AXES.iter().position(|&axis| axis == name) {
            self.position[axis] = match property {
                Property::Char(x) => x.into(),
                Property::UChar(x) => x.into(),
                Property::Short(x) => x.into(),
                Property::UShort(x) => x.into(),
                Property::Int(x) => x.into(),
                Property::UInt(x) => x.into(),
                Property::Float(x) => x.into(),
                Property::Double(x) => x,
                _ => return PropertyAccessResult::UnsupportedType,
            };
        } else if INDICES.contains(&name) {
            self.corners = match property {
                Property::ListChar(list) => widen(list),
                Property::ListUChar(list) => widen(list),
                Property::ListShort(list) => widen(list),
                Property::ListUShort(list) => widen(list),
                Property::ListInt(list) => widen(list),
                Property::ListUInt(list) => widen(list),
                _ => return PropertyAccessResult::UnsupportedType,
            };
        } else {
            return PropertyAccessResult::Ignored;
        }
        PropertyAccessResult::Set
    }
}

pub fn read(bytes: &[u8]) -> Result<Mesh> {
    let (header, payload) = split_header(bytes)?;
    let mut binary = Reader::new(payload);
    let text =
        String::from_utf8_lossy(if header.encoding == Encoding::Ascii { bytes } else { &[] });
    let header_lines =
        bytes[..bytes.len() - payload.len()].iter().filter(|&&byte| byte == b'\n').count();
    let mut lines =
        numbered_lines(&text).skip(header_lines).filter(|(_, line)| !line.trim().is_empty());

    let (mut vertices, mut faces) = (Vec::new(), Vec::new());
    for (name, element) in &header.elements {
        let count = element.count;
        let too_short =
            || MeshError::new(format!("it is too short for {count} elements `{name:.EXCERPT$}`"));
        let read_line = |_| {
            let (number, line) = lines.next().ok_or_else(too_short)?;
            PlyRow::parse(line, element).map_err(|error| error.at(format!("line {number}")))
        };
        let rows: Vec<PlyRow> = match header.encoding {
            _ if count > payload.len() => return Err(too_short()),
            Encoding::Ascii => (0..count).map(read_line).collect::<Result<_>>()?,
            _ => Parser::new().read_payload_for_element(&mut binary, element, &header).map_err(|_| {
                MeshError::new(format!("its {count} elements `{name:.EXCERPT$}` are cut short, or of the wrong type"))
            })?,
        };
        if name == "vertex" {
            let has = |axis: &&str| element.properties.contains_key(*axis);
            ensure!(AXES[..2].iter().all(has), "its vertices have no properties `x` and `y`");
            vertices = rows.into_iter().map(|row| row.position).collect();
        } else if name == "face" {
            faces = rows;
        }
    }
    let unsigned = |(number, face): (usize, PlyRow)| -> Result<Vec<usize>> {
        let refuse =
            |k| MeshError::new(format!("there is no vertex {k}")).at(format!("face {number}"));
        face.corners.into_iter().map(|k| usize::try_from(k).map_err(|_| refuse(k))).collect()
    };
    let faces: Vec<_> = faces.into_iter().enumerate().map(unsigned).collect::<Result<_>>()?;
    let mesh = Mesh::surface(vertices, faces)?;
    match lines.next() {
        Some((number, _)) => Err(MeshError::new("there are more lines than the header counts")
            .at(format!("line {number}"))),
        None => Ok(mesh),
    }
}

/// The header, and the bytes after it. The parser takes only small letters, UTF-8, and no empty line.
fn split_header(bytes: &[u8]) -> Result<(Header, &[u8])> {
    let (mut tidied, mut payload, parser) = (String::new(), bytes, Parser::<PlyRow>::new());
    for (number, line) in (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n')) {
        payload = &payload[line.len()..];
        let line = String::from_utf8_lossy(line).trim().to_ascii_lowercase();
        if line.is_empty() {
            continue;
        } else if parser.read_header_line(&line).is_err() {
            let reason =
                format!("expected a line of a PLY header, found {:?}", format!("{line:.EXCERPT$}"));
            return Err(MeshError::new(reason).at(format!("line {number}")));
        }
        tidied.extend([&line, "\n"]);
        if line == "end_header" {
            break;
        }
    }
    // The parser's messages take several lines.
    let invalid = |error: ParseError| {
        MeshError::new(Vec::from_iter(error.to_string().split_whitespace()).join(" "))
    };
    Ok((parser.read_header(&mut Reader::new(tidied.as_bytes())).map_err(invalid)?, payload))
}

impl PlyRow {
    /// The parser would refuse `.5`, and the `nan` that scanners write for a normal that they lack.
    fn parse(line: &str, element: &ElementDef) -> Result<Self> {
        let (mut row, mut words) = (Self::new(), line.split_whitespace());
        let mut next = || {
            words.next().ok_or_else(|| MeshError::new("it has fewer numbers than the header says"))
        };
        for (name, property) in &element.properties {
            let is_list = matches!(property.data_type, PropertyType::List(..));
            for _ in 0..if is_list { parse_whole(next()?)? } else { 1 } {
                let word = next()?;
                if let Some(axis) = AXES.iter().position(|axis| axis == name) {
                    row.position[axis] = parse_number(word)?;
                } else if INDICES.contains(&&**name) {
                    row.corners.push(parse_whole(word)?);
                }
            }
        }
        ensure!(words.next().is_none(), "it has more numbers than the header says");
        Ok(row)
    }
}

fn parse_whole(word: &str) -> Result<i64> {
    let number = parse_number(word)?;
    ensure!(number.fract() == 0.0, "expected a whole number, found `{word:.EXCERPT$}`");
    Ok(number as i64)
}
