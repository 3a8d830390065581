//! Weights in NumPy's `.npz` files.

use std::{
    fs::File,
    io::{BufReader, Cursor, Read, Seek, Write},
    path::Path,
};

use atomic_write_file::AtomicWriteFile;
use ndarray::{ArrayD, Dimension};
use ndarray_npy::{NpzWriter, ReadNpyError, ReadNpyExt, npy::header::Header};
use zip::ZipArchive;

use crate::prelude::*;

/// Why a file cannot be written or read.
type Reason = Box<dyn std::error::Error>;

/// Writes fields to a `.npz` file, as arrays of the given names.
///
/// Values that are not finite are refused. A file that is already there stays whole if that or
/// anything else goes wrong.
pub fn save_weights<T: Real>(
    rt: &Runtime,
    path: impl AsRef<Path>,
    fields: &[(impl AsRef<str>, Field<T>)],
) -> Result<()> {
    let arrays = fields.iter().map(|(name, field)| Ok((name.as_ref(), rt.read(*field)?)));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    write(path.as_ref(), &arrays).map_err(|reason| refusal(path.as_ref(), reason))
}

/// Sets fields from the arrays of the given names in a `.npz` file.
///
/// The file must hold those arrays and no others, with the fields' shapes and finite values, in
/// `float32` or `float64`. Otherwise no field changes.
pub fn load_weights<T: Real>(
    rt: &Runtime,
    path: impl AsRef<Path>,
    fields: &[(impl AsRef<str>, Field<T>)],
) -> Result<()> {
    let shapes = fields.iter().map(|(name, field)| Ok((name.as_ref(), rt.shape(field)?)));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    let arrays =
        read::<T>(path.as_ref(), &shapes).map_err(|reason| refusal(path.as_ref(), reason))?;
    fields.iter().zip(&arrays).try_for_each(|((_, field), array)| rt.write(*field, array))
}

fn refusal(path: &Path, reason: Reason) -> Error {
    Error::WeightsFile { path: path.into(), reason: reason.to_string() }
}

fn write<T: Real>(path: &Path, arrays: &[(&str, ArrayD<T>)]) -> Result<(), Reason> {
    let mut archive = NpzWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        require_finite(name, array)?;
        match size_of::<T>() {
            4 => archive.add_array(*name, &array.mapv(|value| value.as_f64() as f32))?,
            _ => archive.add_array(*name, &array.mapv(T::as_f64))?,
        }
    }
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(archive.finish()?.get_ref())?;
    Ok(file.commit()?)
}

fn read<T: Real>(path: &Path, shapes: &[(&str, Vec<usize>)]) -> Result<Vec<ArrayD<T>>, Reason> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))
        .map_err(|error| format!("it is not a .npz file, or it is cut short ({error})"))?;
    let mut found = Vec::new();
    for number in 0..archive.len() {
        let entry = archive.by_index(number)?;
        let name = entry.name()?;
        found.push(name.strip_suffix(".npy").unwrap_or(&name).to_owned());
    }
    let needed = Vec::from_iter(shapes.iter().map(|&(name, _)| name));
    let mismatch = || format!("it holds the arrays {found:?}, but {needed:?} are needed");
    if found.iter().any(|name| !needed.contains(&name.as_str())) {
        return Err(mismatch().into());
    }
    let mut arrays = Vec::new();
    for (name, shape) in shapes {
        let number = found.iter().position(|other| other == name).ok_or_else(mismatch)?;
        let array = read_array(&mut archive, number, name, shape)?;
        require_finite(name, &array)?;
        arrays.push(array);
    }
    Ok(arrays)
}

fn read_array<T: Real>(
    archive: &mut ZipArchive<impl Read + Seek>,
    number: usize,
    name: &str,
    shape: &[usize],
) -> Result<ArrayD<T>, Reason> {
    let damaged = |error: &dyn std::error::Error| format!("`{name}` is damaged ({error})");
    // The shape is checked first, since reading allocates whatever the header claims.
    let header = Header::from_reader(&mut archive.by_index(number)?).map_err(|e| damaged(&e))?;
    if header.shape != shape {
        let (field, expected) = (name.into(), shape.into());
        return Err(Error::ShapeMismatch { field, expected, found: header.shape }.into());
    }
    let single = ArrayD::<f32>::read_npy(archive.by_index(number)?);
    let array = match single {
        Err(ReadNpyError::WrongDescriptor(_)) => ArrayD::<f64>::read_npy(archive.by_index(number)?),
        single => single.map(|array| array.mapv(f64::from)),
    };
    match array {
        Ok(array) => Ok(array.mapv(T::of)),
        Err(ReadNpyError::WrongDescriptor(kind)) => {
            Err(format!("`{name}` has the type {kind}; save it as float32 or float64").into())
        }
        Err(error) => Err(damaged(&error).into()),
    }
}

fn require_finite<T: Real>(name: &str, array: &ArrayD<T>) -> Result<(), Reason> {
    match array.indexed_iter().find(|(_, value)| !value.is_finite()) {
        Some((index, value)) => {
            Err(format!("`{name}` holds {value} at {:?}", index.slice()).into())
        }
        None => Ok(()),
    }
}
