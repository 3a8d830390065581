//! Wavefront OBJ. Only `v` and `f` statements matter.

use super::{EXCERPT, numbered_lines, parse_position, surface::check_size};
use crate::Mesh;
use crate::error::{MeshError, Result, ensure};

#[derive(Default)]
struct ObjStatements {
    vertices: Vec<[f64; 3]>,
    /// The line of each face and its vertices, counted from zero. They may come later in the file.
    faces: Vec<(usize, Vec<usize>)>,
}

pub fn read(text: &str) -> Result<Mesh> {
    let uncommented = |(number, line)| (number, str::split(line, '#').next().unwrap_or_default());
    let mut lines = numbered_lines(text).map(uncommented);
    let (mut statements, mut words) = (ObjStatements::default(), Vec::new());
    while let Some((number, mut line)) = lines.next() {
        words.clear();
        // A backslash joins a line to the next.
        while let Some(part) = line.trim_end().strip_suffix('\\') {
            words.extend(part.split_whitespace());
            line = lines.next().map_or("", |(_, next)| next);
        }
        words.extend(line.split_whitespace());
        statements.read(number, &words).map_err(|error| error.at(format!("line {number}")))?;
    }

    let ObjStatements { vertices, faces } = statements;
    for (line, face) in &faces {
        if let Some(vertex) = face.iter().find(|&&vertex| vertex >= vertices.len()) {
            let (vertex, count) = (vertex + 1, vertices.len());
            let reason = format!("there is no vertex {vertex}, as the file has {count}");
            return Err(MeshError::new(reason).at(format!("line {line}")));
        }
    }
    Mesh::surface(vertices, faces.into_iter().map(|(_, face)| face))
}

impl ObjStatements {
    fn read(&mut self, line: usize, words: &[&str]) -> Result<()> {
        match words {
            ["v" | "V", numbers @ ..] => self.vertices.push(parse_position(numbers)?),
            ["f" | "F", corners @ ..] => {
                let face: Vec<_> =
                    corners.iter().map(|word| self.corner(word)).collect::<Result<_>>()?;
                check_size(&face)?;
                self.faces.push((line, face));
            }
            // To skip a mistyped vertex would change the numbers of all that follow it.
            [word, ..] => {
                ensure!(
                    !is_run_together(word),
                    "expected spaces between the parts of `{word:.EXCERPT$}`"
                );
            }
            [] => {}
        }
        Ok(())
    }

    /// The vertex of `VERTEX/TEXTURE/NORMAL`. A negative number counts back from the latest vertex.
    fn corner(&self, word: &str) -> Result<usize> {
        let count = self.vertices.len();
        let vertex = match word.split('/').next().unwrap_or_default().parse::<isize>() {
            Ok(number @ 1..) => Ok(number.unsigned_abs() - 1),
            Ok(0) => Err("there is no vertex 0, as they are counted from 1".into()),
            Ok(number) => count.checked_add_signed(number).ok_or_else(|| {
                format!("there is no vertex {number}, as {count} come before this line")
            }),
            Err(_) => Err(format!("expected the number of a vertex, found `{word:.EXCERPT$}`")),
        };
        vertex.map_err(MeshError::new)
    }
}

/// Whether a word is a `v` or an `f` with no space after it, as in `v0.5` or `f,1,2,3`.
fn is_run_together(word: &str) -> bool {
    let rest = word.strip_prefix(['v', 'V', 'f', 'F']);
    rest.is_some_and(|rest| {
        rest.starts_with(|next: char| next.is_ascii_digit() || "+-.,;".contains(next))
    })
}
