//! Links object code into this process, through LLVM's ORC.

use std::{
    ffi::{CStr, CString},
    ptr::null_mut,
};

use inkwell::llvm_sys::{
    core::LLVMCreateMemoryBufferWithMemoryRangeCopy,
    error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage},
    orc2::lljit::{
        LLVMOrcCreateLLJIT, LLVMOrcDisposeLLJIT, LLVMOrcLLJITAddObjectFile,
        LLVMOrcLLJITGetMainJITDylib, LLVMOrcLLJITLookup, LLVMOrcLLJITRef,
    },
};
use rustc_hash::FxHashMap;

pub struct Jit {
    orc: LLVMOrcLLJITRef,
    addresses: FxHashMap<String, usize>,
}

impl Jit {
    pub fn new() -> Result<Self, String> {
        let mut orc = null_mut();
        // SAFETY: a null builder asks for the defaults, and the result is used only on success.
        unsafe { checked(LLVMOrcCreateLLJIT(&mut orc, null_mut()))? };
        Ok(Self { orc, addresses: FxHashMap::default() })
    }

    /// The address of `symbol`, which `object` defines. It is valid until this is dropped.
    pub fn link(&mut self, symbol: &str, object: &[u8]) -> Result<usize, String> {
        if let Some(&address) = self.addresses.get(symbol) {
            return Ok(address);
        }
        let (name, mut address) = (CString::new(symbol).map_err(|error| error.to_string())?, 0);
        // SAFETY: `orc` is alive, and takes ownership of the copy of the object.
        unsafe {
            let copy = LLVMCreateMemoryBufferWithMemoryRangeCopy(
                object.as_ptr().cast(),
                object.len(),
                name.as_ptr(),
            );
            checked(LLVMOrcLLJITAddObjectFile(
                self.orc,
                LLVMOrcLLJITGetMainJITDylib(self.orc),
                copy,
            ))?;
            checked(LLVMOrcLLJITLookup(self.orc, &mut address, name.as_ptr()))?;
        }
        self.addresses.insert(symbol.into(), address as usize);
        Ok(address as usize)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: `orc` is alive, and is not used again.
        let _ = unsafe { checked(LLVMOrcDisposeLLJIT(self.orc)) };
    }
}

/// # Safety
///
/// `error` is null, or an error of LLVM's that nothing else consumes.
unsafe fn checked(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the message is a C string, which is copied before it is disposed of.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(text)
    }
}
