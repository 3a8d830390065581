//! Starts kernels, one by one or as a graph.

use std::{ffi::c_void, ptr::null_mut};

use cudarc::driver::{result, sys};

use super::driver::failed;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelLaunch {
    pub function: sys::CUfunction,
    pub blocks: usize,
    pub threads: usize,
    /// It may start while the kernel ahead still runs, and waits for that one itself.
    pub is_early: bool,
    /// The addresses of its record and of the logs.
    pub parameters: [u64; 2],
}

impl KernelLaunch {
    /// # Safety
    ///
    /// Its record is valid for it, and its kernel stays loaded until the stream has been waited for.
    pub unsafe fn start(mut self, stream: sys::CUstream) -> Result<()> {
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        value.programmaticStreamSerializationAllowed = 1;
        let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut attribute = sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let config = sys::CUlaunchConfig {
            gridDimX: self.blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream,
            attrs: &mut attribute,
            numAttrs: self.is_early.into(),
        };
        let mut pointers = self.pointers();
        // SAFETY: every kernel takes these two parameters, and the driver copies all that it is given.
        unsafe { sys::cuLaunchKernelEx(&config, self.function, pointers.as_mut_ptr(), null_mut()) }
            .result()
            .map_err(failed)
    }

    fn pointers(&mut self) -> [*mut c_void; 2] {
        self.parameters.each_mut().map(|word| std::ptr::from_mut(word).cast())
    }
}

/// Launches that run one after another.
///
/// It is put together node by node. Capturing a stream would make every other thread of the process fail that
/// waits for the whole card meanwhile, as PyTorch's `synchronize` does.
pub struct CudaGraph(sys::CUgraphExec);

impl CudaGraph {
    pub fn new(launches: &[KernelLaunch]) -> Result<Self> {
        let (mut description, mut executable) = (null_mut(), null_mut());
        // SAFETY: the description is destroyed after its last use, and each node is one of its own.
        unsafe {
            sys::cuGraphCreate(&mut description, 0).result().map_err(failed)?;
            scopeguard::defer!(_ = result::graph::destroy(description););
            let add = |last, &launch| add_node(description, last, launch).map(Some);
            launches.iter().try_fold(None, add)?;
            sys::cuGraphInstantiateWithFlags(&mut executable, description, 0)
        }
        .result()
        .map_err(failed)?;
        Ok(Self(executable))
    }

    /// # Safety
    ///
    /// As for [`KernelLaunch::start`], for each of its launches.
    pub unsafe fn start(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller vouches for the launches.
        unsafe { result::graph::launch(self.0, stream) }.map_err(failed)
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: this value owns the graph, and the driver lets a launch of it finish.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}

/// # Safety
///
/// The graph is live, and `last` is a node of it.
unsafe fn add_node(
    graph: sys::CUgraph,
    last: Option<sys::CUgraphNode>,
    mut launch: KernelLaunch,
) -> Result<sys::CUgraphNode> {
    let (mut pointers, mut node) = (launch.pointers(), null_mut());
    let kernel = sys::CUDA_KERNEL_NODE_PARAMS {
        func: launch.function,
        gridDimX: launch.blocks as u32,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: launch.threads as u32,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: pointers.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    };
    let [overlapped, awaited] =
        [true, false].map(|early| last.filter(|_| launch.is_early == early));
    let awaited = awaited.as_slice();
    // SAFETY: the caller vouches for the graph and the node, and the driver copies the parameters.
    unsafe {
        sys::cuGraphAddKernelNode_v2(&mut node, graph, awaited.as_ptr(), awaited.len(), &kernel)
            .result()
            .map_err(failed)?;
        overlapped.map_or(Ok(()), |last| add_programmatic_edge(graph, last, node))?;
    }
    Ok(node)
}

/// Lets `to` start once `from` says so. The bindings are those of CUDA 12.0, which had no such edges.
///
/// # Safety
///
/// Both are kernel nodes of the graph, and the driver is for CUDA 12.3 or later.
unsafe fn add_programmatic_edge(
    graph: sys::CUgraph,
    from: sys::CUgraphNode,
    to: sys::CUgraphNode,
) -> Result<()> {
    type Node = *const sys::CUgraphNode;
    type AddDependencies =
        unsafe extern "C" fn(sys::CUgraph, Node, Node, *const [u8; 8], usize) -> sys::CUresult;
    /// A `CUgraphEdgeData`: the programmatic port of the first node, the default one of the second, and the
    /// programmatic type.
    const EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

    let (name, mut function) = (c"cuGraphAddDependencies".as_ptr(), null_mut());
    // SAFETY: the function has this type from version 12.3 on, and the caller vouches for its arguments.
    unsafe {
        sys::cuGetProcAddress_v2(name, &mut function, 12_030, 0, null_mut())
            .result()
            .map_err(failed)?;
        let add = std::mem::transmute::<*mut c_void, Option<AddDependencies>>(function);
        add.map_or(sys::CUresult::CUDA_ERROR_NOT_FOUND, |add| add(graph, &from, &to, &EDGE, 1))
    }
    .result()
    .map_err(failed)
}
