//! With `COSTATE_VALIDATE=1`, has the Khronos validation layer watch every call, and `spirv-val`
//! check every module. What they find becomes an error.

use std::{
    ffi::{CStr, c_void},
    io::Write,
    process::Command,
    sync::{Mutex, PoisonError},
};

use ash::{Entry, ext, prelude::VkResult, vk};

use crate::error::{Error, Result};

const SWITCH: &str = "COSTATE_VALIDATE";
pub const LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

static COMPLAINTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn is_wanted() -> bool {
    std::env::var_os(SWITCH).is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn missing(tool: &str) -> String {
    format!("{SWITCH} is set, but {tool} is not installed")
}

pub fn listen(loader: &Entry, api: &ash::Instance) -> VkResult<()> {
    use vk::{
        DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind,
    };
    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
        .pfn_user_callback(Some(note));
    let messages = ext::debug_utils::Instance::new(loader, api);
    // SAFETY: the extension is enabled. The messenger lives as long as the instance, for ever.
    unsafe { messages.create_debug_utils_messenger(&info, None) }.map(drop)
}

unsafe extern "system" fn note(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes a valid message.
    let text = unsafe { (*data).message_as_c_str() }.unwrap_or_default().to_string_lossy();
    COMPLAINTS.lock().unwrap_or_else(PoisonError::into_inner).push(text.into());
    vk::FALSE
}

/// Fails if the layer has said anything since the last call, of any runtime.
pub fn take_complaints() -> Result<()> {
    let all = std::mem::take(&mut *COMPLAINTS.lock().unwrap_or_else(PoisonError::into_inner));
    all.into_iter().next().map_or(Ok(()), |first| Err(Error::DeviceFailed(first)))
}

pub fn check_module(code: &[u8]) -> Result<()> {
    let run = || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(code)?;
        Command::new("spirv-val").args(["--target-env", "vulkan1.2"]).arg(file.path()).output()
    };
    let reason = match run() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("spirv-val: {}", String::from_utf8_lossy(&output.stderr)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => missing("spirv-val"),
        Err(error) => format!("spirv-val did not run: {error}"),
    };
    Err(Error::DeviceFailed(reason))
}
