//! This machine's processor, and the way from a module to code for it.

use std::sync::Once;

use inkwell::{
    OptimizationLevel,
    module::Module,
    passes::PassBuilderOptions,
    targets::{self, CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine},
};

/// The code is vectorised already, and runs no faster for LLVM's full pipeline.
const PASSES: &str =
    "function(lower-expect,sroa,early-cse,instsimplify,simplifycfg,loop-mssa(licm),adce)";

pub struct Target {
    cpu: String,
    features: String,
    pub vector_bits: usize,
    /// A masked store costs no more than a plain one.
    pub has_cheap_masks: bool,
    /// It has instructions that convert 16-bit floats. Without them LLVM would call a library.
    pub converts_halves: bool,
}

impl Target {
    pub fn host(most_bits: Option<u32>) -> Result<Self, String> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| {
            drop(targets::Target::initialize_native(&InitializationConfig::default()))
        });
        if most_bits.is_some_and(|bits| ![128, 256, 512].contains(&bits)) {
            return Err("vectors have 128, 256 or 512 bits".into());
        }
        let mut features = TargetMachine::get_host_cpu_features().to_string();
        let has = |feature| features.split(',').any(|found| found == feature);
        let converts_halves = has("+f16c") || cfg!(target_arch = "aarch64");
        let widest =
            [("+avx512vl", 512), ("+avx2", 256)].into_iter().find(|&(feature, _)| has(feature));
        let widest = widest.map_or(128, |(_, bits)| bits);
        let vector_bits = most_bits.map_or(widest, |bits| widest.min(bits as usize));
        if widest == 512 && vector_bits < 512 {
            features += ",-avx512f";
        }
        let cpu = TargetMachine::get_host_cpu_name().to_string();
        Ok(Self {
            cpu,
            features,
            vector_bits,
            has_cheap_masks: vector_bits == 512,
            converts_halves,
        })
    }

    pub fn vector_registers(&self) -> usize {
        if self.vector_bits == 512 || cfg!(target_arch = "aarch64") { 32 } else { 16 }
    }

    /// All that the code depends on, beside the module.
    pub fn fingerprint(&self) -> String {
        let (llvm, triple) =
            (inkwell::support::get_llvm_version(), TargetMachine::get_default_triple());
        format!("{llvm:?} {triple} {} {} {PASSES}", self.cpu, self.features)
    }

    pub fn compile(&self, module: &Module, output: FileType) -> Result<Vec<u8>, String> {
        debug_assert_eq!(module.verify().map_err(|fault| fault.to_string()), Ok(()));
        let triple = TargetMachine::get_default_triple();
        let target = targets::Target::from_triple(&triple).map_err(|error| error.to_string())?;
        let (level, relocation) = (OptimizationLevel::Less, RelocMode::PIC);
        let machine = target.create_target_machine(
            &triple,
            &self.cpu,
            &self.features,
            level,
            relocation,
            CodeModel::Small,
        );
        let machine = machine.ok_or("LLVM cannot generate code for this processor")?;
        module.set_triple(&triple);
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        let code = module
            .run_passes(PASSES, &machine, PassBuilderOptions::create())
            .and_then(|()| machine.write_to_memory_buffer(module, output));
        code.map(|code| code.as_slice().to_vec()).map_err(|error| error.to_string())
    }
}
