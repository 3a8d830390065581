//! The host's calls for kernels and elements whose types are values.

use super::{Kernel, Runtime};
use crate::{
    dsl::{
        KEY_ARGUMENTS, Supplied,
        dynamic::{DynExpr, DynField, Input, ParameterType},
        refuse_host_call,
    },
    error::{Error, Result},
    ir::StructureOp,
};

/// A [`Kernel`] whose arguments are checked at each launch, from [`Runtime::dyn_kernel`].
#[derive(Debug)]
pub struct DynKernel {
    /// Its type says nothing of its parameters.
    kernel: Kernel,
    parameters: Vec<ParameterType>,
}

impl Runtime {
    /// As [`kernel`](Self::kernel). `body` is given an input for each of `parameters`.
    #[track_caller]
    pub fn dyn_kernel(
        &self,
        name: &str,
        parameters: &[ParameterType],
        body: impl FnOnce(&[Input]),
    ) -> Result<DynKernel> {
        let body = || body(&Vec::from_iter(parameters.iter().map(|ty| ty.declare())));
        Ok(DynKernel { kernel: self.record_kernel(name, body)?, parameters: parameters.into() })
    }

    /// As [`set`](Self::set), with the scalars of the element in row-major order.
    #[track_caller]
    pub fn dyn_set(&self, field: DynField, coordinates: &[i32], value: &[DynExpr]) -> Result<()> {
        let coordinates = Vec::from_iter(coordinates.iter().map(|&index| index.into()));
        self.set_bits(&field, &coordinates, field.element_type().bits_of(value)?.scalars)
    }

    /// As [`fill`](Self::fill), with the scalars of the element in row-major order.
    #[track_caller]
    pub fn dyn_fill(&self, field: DynField, value: &[DynExpr]) -> Result<()> {
        self.fill_bits(&field, &field.element_type().bits_of(value)?.scalars)
    }

    /// As [`append`](Self::append), with the scalars of the element in row-major order.
    #[track_caller]
    pub fn dyn_append(&self, field: DynField, list: &[i32], value: &[DynExpr]) -> Result<()> {
        let list = Vec::from_iter(list.iter().map(|&index| index.into()));
        let element = field.element_type().bits_of(value)?.scalars;
        self.change(&field, StructureOp::Append, &list[..], &element)
    }
}

impl DynKernel {
    /// Queues a run, with an argument for each parameter.
    #[track_caller]
    #[inline]
    pub fn launch(&self, arguments: impl IntoIterator<Item = Input>) -> Result<()> {
        let (mut supplied, mut count) = (Supplied::new(KEY_ARGUMENTS), 0);
        refuse_host_call(supplied.at)?;
        for argument in arguments {
            if let Some(parameter) = self.parameters.get(count) {
                parameter.supply(argument, &mut supplied)?;
            }
            count += 1;
        }
        if count != self.parameters.len() {
            let (at, wanted) = (supplied.at, self.parameters.len());
            let message = format!("{at}: {count} arguments are given for {wanted} parameters");
            return Err(Error::InvalidArgument(message));
        }
        self.kernel.enqueue(&mut supplied)
    }
}
