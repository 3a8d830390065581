//! Finds the Vulkan loader at run time, and the devices that it offers.

use std::sync::OnceLock;

use ash::{Entry, ext, khr, vk};

use super::{Adapter, validation};

/// It lives as long as the process: starting one loads every driver.
pub struct Instance {
    pub api: ash::Instance,
    /// The usable devices, the likeliest to be fast first.
    pub adapters: Vec<Adapter>,
    /// Why each other device is not.
    pub rejections: Vec<String>,
    _loader: Entry,
}

/// Empty if the machine has no Vulkan.
pub fn adapters() -> &'static [Adapter] {
    Instance::get().map_or(&[], |instance| &instance.adapters)
}

impl Instance {
    pub fn get() -> Result<&'static Self, String> {
        static INSTANCE: OnceLock<Result<Instance, String>> = OnceLock::new();
        INSTANCE.get_or_init(Self::start).as_ref().map_err(String::clone)
    }

    fn start() -> Result<Self, String> {
        // SAFETY: the system's loader is trusted to be one.
        let loader = unsafe { Entry::load() }.map_err(|error| {
            format!("the Vulkan loader is missing ({error}); it comes with the GPU's driver")
        })?;
        let api = create(&loader).map_err(|error| match error {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => "no Vulkan driver is installed".into(),
            vk::Result::ERROR_LAYER_NOT_PRESENT => validation::missing("the validation layer"),
            _ => format!("Vulkan did not start: {error}"),
        })?;
        // SAFETY: the instance is alive.
        let devices = unsafe { api.enumerate_physical_devices() }.unwrap_or_default();
        let (mut adapters, mut rejections) = (Vec::new(), Vec::new());
        for device in devices {
            match Adapter::examine(&api, device) {
                Ok(adapter) => adapters.push(adapter),
                Err(reason) => rejections.push(reason),
            }
        }
        adapters.sort_by_key(Adapter::rank);
        Ok(Self { api, adapters, rejections, _loader: loader })
    }
}

fn create(loader: &Entry) -> ash::prelude::VkResult<ash::Instance> {
    let application = vk::ApplicationInfo::default().engine_name(c"costate");
    let application = application.api_version(vk::API_VERSION_1_2);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    let (mut extensions, layers) = (Vec::new(), [validation::LAYER.as_ptr()]);

    // Drivers that sit on another API, such as MoltenVK, are hidden unless they are asked for.
    // SAFETY: the call has no precondition.
    let offered = unsafe { loader.enumerate_instance_extension_properties(None) }?;
    let portability = khr::portability_enumeration::NAME;
    if offered.iter().any(|offer| offer.extension_name_as_c_str() == Ok(portability)) {
        extensions.push(portability.as_ptr());
        info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
    }
    let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
    let mut checks = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
    if validation::is_wanted() {
        extensions
            .extend([ext::debug_utils::NAME.as_ptr(), ext::validation_features::NAME.as_ptr()]);
        info = info.enabled_layer_names(&layers).push_next(&mut checks);
    }
    // SAFETY: all that `info` points to outlives the call.
    let api = unsafe { loader.create_instance(&info.enabled_extension_names(&extensions), None) }?;
    if validation::is_wanted() {
        validation::listen(loader, &api)?;
    }
    Ok(api)
}
