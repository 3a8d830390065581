//! The sections of Gmsh's MSH format, in versions 2.2 and 4.1.
//!
//! In version 2.2 each element names its physical group, and is repeated for each further group. In
//! version 4.1 elements come in blocks, one for each entity of the geometry, and entities name groups.

use rustc_hash::FxHashMap;

use super::EXCERPT;
use super::gmsh_cells::{ElementType, MshContents};
use super::scanner::{BinaryLayout, Scanner};
use crate::Mesh;
use crate::error::{Result, ensure};
use crate::mesh::check_position;

struct SectionReader<'a> {
    scanner: Scanner<'a>,
    /// The major version, or zero before the format is known.
    version: u32,
    /// The physical tags of each entity, by its dimension and its tag.
    entities: FxHashMap<(i64, i64), Vec<i64>>,
    contents: MshContents,
}

pub fn read(bytes: &[u8]) -> Result<Mesh> {
    let (scanner, entities, contents) =
        (Scanner::new(bytes), Default::default(), Default::default());
    let mut reader = SectionReader { scanner, version: 0, entities, contents };
    while !reader.scanner.is_at_end() {
        reader.section().map_err(|error| error.at(reader.scanner.place()))?;
    }
    reader.contents.into_mesh()
}

impl SectionReader<'_> {
    fn section(&mut self) -> Result<()> {
        let word = self.scanner.word()?;
        ensure!(
            word.starts_with('$'),
            "expected a section such as `$Nodes`, found `{word:.EXCERPT$}`"
        );
        let (name, end) = (&word[1..], format!("$End{}", &word[1..]));
        ensure!(name != "PartitionedEntities", "the mesh is partitioned; save it in one piece");
        self.scanner.line();
        match (name, self.version) {
            ("MeshFormat", _) => self.format()?,
            ("PhysicalNames", _) => self.names()?,
            ("Nodes" | "ParametricNodes", 2) => self.nodes_2(name != "Nodes")?,
            ("Elements", 2) => self.elements_2()?,
            ("Entities", 4) => self.entities_4()?,
            ("Nodes", 4) => self.nodes_4()?,
            ("Elements", 4) => self.elements_4()?,
            _ => self.scanner.skip_to(&end)?,
        }
        let found = self.scanner.word()?;
        ensure!(found == end, "expected `{end}` as the counts say, found `{found:.EXCERPT$}`");
        Ok(())
    }

    fn format(&mut self) -> Result<()> {
        let version = self.scanner.word()?;
        ensure!(
            matches!(version, "2" | "2.0" | "2.1" | "2.2" | "4.1"),
            "version {version:.EXCERPT$} of Gmsh's format is not read; save the mesh as 4.1 or 2.2"
        );
        self.version = if version == "4.1" { 4 } else { 2 };
        let (is_binary, size) =
            (self.scanner.written_integer()? == 1, self.scanner.written_integer()?);
        self.scanner.line();
        if is_binary {
            // The number one follows, to show the order of bytes.
            let is_big_endian = self.scanner.bytes()? == 1i32.to_be_bytes();
            self.scanner.binary = Some(BinaryLayout { is_big_endian, has_long_sizes: size == 8 });
        }
        Ok(())
    }

    fn names(&mut self) -> Result<()> {
        for _ in 0..self.scanner.written_integer()? {
            let group = (self.scanner.written_integer()?, self.scanner.written_integer()?);
            self.contents.names.insert(group, self.scanner.line().trim_matches('"').into());
        }
        Ok(())
    }

    fn node(&mut self, tag: i64) -> Result<()> {
        let position = [self.scanner.double()?, self.scanner.double()?, self.scanner.double()?];
        self.contents.add_node(tag, check_position(position)?)
    }

    fn count_2(&mut self) -> Result<i64> {
        let count = self.scanner.written_integer()?;
        self.scanner.line();
        Ok(count)
    }

    fn nodes_2(&mut self, are_parametric: bool) -> Result<()> {
        for _ in 0..self.count_2()? {
            let tag = self.scanner.int()?;
            self.node(tag)?;
            if are_parametric {
                // Only the nodes of curves and surfaces have parameters.
                let (dimension, _entity) = (self.scanner.int()?, self.scanner.int()?);
                self.scanner.list(dimension % 3, Scanner::double)?;
            }
        }
        Ok(())
    }

    /// A binary file gives the type and the count of tags once for a run of elements.
    fn elements_2(&mut self) -> Result<()> {
        let (mut left_in_run, mut run) = (0, [0; 2]);
        for _ in 0..self.count_2()? {
            let scanner = &mut self.scanner;
            while scanner.binary.is_some() && left_in_run <= 0 {
                (run[0], left_in_run, run[1]) = (scanner.int()?, scanner.int()?, scanner.int()?);
            }
            left_in_run -= 1;
            let tag = scanner.int()?;
            let [code, tags] = match scanner.binary {
                Some(_) => run,
                None => [scanner.int()?, scanner.int()?],
            };
            let element_type = ElementType::from_code(code)?;
            let group = scanner.list(tags, Scanner::int)?.first().copied().filter(|&tag| tag != 0);
            let nodes = scanner.list(element_type.nodes as i64, Scanner::int)?;
            self.contents.add_element(tag, element_type, &nodes, group.as_slice())?;
        }
        Ok(())
    }

    fn entities_4(&mut self) -> Result<()> {
        let scanner = &mut self.scanner;
        let tags =
            |scanner: &mut Scanner| scanner.size().and_then(|n| scanner.list(n, Scanner::int));
        for (dimension, count) in (0..).zip(scanner.list(4, Scanner::size)?) {
            for _ in 0..count {
                let tag = scanner.int()?;
                let _bounds = scanner.list(if dimension == 0 { 3 } else { 6 }, Scanner::double)?;
                self.entities.insert((dimension, tag), tags(scanner)?);
                if dimension > 0 {
                    let _boundary = tags(scanner)?;
                }
            }
        }
        Ok(())
    }

    /// The count of blocks. The count of all entries and the range of their tags are not needed.
    fn blocks_4(&mut self) -> Result<i64> {
        Ok(self.scanner.list(4, Scanner::size)?[0])
    }

    fn nodes_4(&mut self) -> Result<()> {
        for _ in 0..self.blocks_4()? {
            let scanner = &mut self.scanner;
            let (dimension, _entity, is_parametric) =
                (scanner.int()?, scanner.int()?, scanner.int()? != 0);
            let count = scanner.size()?;
            for tag in scanner.list(count, Scanner::size)? {
                self.node(tag)?;
                self.scanner.list(if is_parametric { dimension } else { 0 }, Scanner::double)?;
            }
        }
        Ok(())
    }

    fn elements_4(&mut self) -> Result<()> {
        for _ in 0..self.blocks_4()? {
            let scanner = &mut self.scanner;
            let groups = self.entities.get(&(scanner.int()?, scanner.int()?));
            let element_type = ElementType::from_code(scanner.int()?)?;
            for _ in 0..scanner.size()? {
                let tag = scanner.size()?;
                let nodes = scanner.list(element_type.nodes as i64, Scanner::size)?;
                self.contents.add_element(
                    tag,
                    element_type,
                    &nodes,
                    groups.map_or(&[], |tags| tags),
                )?;
            }
        }
        Ok(())
    }
}
