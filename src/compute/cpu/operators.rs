//! Registers the layers in `layers/` with ONNX Runtime as custom operators.
//!
//! This uses the C API, because `ort`'s own wrappers allocate on each run, which the motion lane must not do.

use std::cell::{Cell, OnceCell};
use std::ffi::{CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ort::sys::{
    ONNXTensorElementDataType as Type, OrtApi, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic as Arity, OrtErrorCode, OrtKernelContext, OrtKernelInfo, OrtMemType,
    OrtStatusPtr,
};

use super::layers::ThreadPool;
use super::layers::attention::{Attention, KvCacheView};
use super::layers::linear::Linear;
use super::layers::motion::{Blend, Projector};
use super::layers::rowwise::{Norm, rope};
use crate::compute::graph::packed::unpack;
use crate::compute::graph::{Fused, Heads};
use crate::compute::{CHANNELS, STRIDE, Scalar};

const MAX_SETTINGS: usize = 4;

/// Why a custom operator failed.
#[derive(Debug, thiserror::Error)]
enum OperatorError {
    #[error("input {0} is missing, empty or of the wrong type")]
    Input(usize),
    #[error("input {0} has the wrong size or alignment")]
    Layout(usize),
    #[error("the output is empty or was requested twice")]
    Output,
    #[error("a layer panicked")]
    Panic,
    #[error("{0}")]
    Runtime(#[from] ort::Error),
}

type Result<T> = std::result::Result<T, OperatorError>;

/// The float attributes of a node. Each operator's function below says what they mean.
type Settings = [f32; MAX_SETTINGS];

/// Inputs: activations, the per-input factors and offsets, and packed weights.
/// Settings: the number of outputs, and the two coefficients of the activation's gate.
fn run_linear(call: &Call, [outputs, gate_linear, gate_cubic, _]: Settings) -> Result<()> {
    let outputs = outputs as usize;
    let x: &[f32] = call.input(0)?;
    let (panel_params, weights) = unpack(call.input(2)?, outputs).ok_or(OperatorError::Layout(2))?;
    let inputs = 4 * weights.len() / panel_params.len();
    let (factors, offsets) = call.input(1)?.split_at_checked(inputs).ok_or(OperatorError::Layout(1))?;
    let gate = (gate_linear != 0.0).then_some([gate_linear, gate_cubic]);
    let out = call.output(&[x.len() / inputs, outputs])?;
    Linear { factors, offsets, weights, panel_params, outputs, gate }.run(call, x, out);
    Ok(())
}

/// Inputs: queries; the KV cache's keys, values and length, if there is one; and any new keys, values and mask.
/// Settings: the numbers of query heads and of key heads, the head dimension, and whether there is a KV cache.
fn run_attention(call: &Call, settings: Settings) -> Result<()> {
    let [query_heads, kv_heads, size, has_cache] = settings.map(|setting| setting as usize);
    let queries: &[f32] = call.input(0)?;
    let cached = match has_cache {
        0 => KvCacheView::default(),
        _ => KvCacheView { keys: call.input(1)?, values: call.input(2)?, len: call.input::<i32>(3)?[0] as usize },
    };
    let first_new = 1 + 3 * has_cache;
    let keys = call.optional_input(first_new)?.unwrap_or_default();
    let values = call.optional_input(first_new + 1)?.unwrap_or_default();
    let mask = call.optional_input(first_new + 2)?.unwrap_or_default();
    let width = query_heads * size;
    let heads = Heads { query_heads, kv_heads, head_dim: size };
    let out = call.output(&[queries.len() / width, width])?;
    Attention { heads, queries, cached, keys, values, mask }.run(call, out);
    Ok(())
}

/// Inputs: activations, the gain, and the bias if it is a layer norm. Settings: epsilon.
fn run_norm(call: &Call, [epsilon, ..]: Settings) -> Result<()> {
    let x: &[f32] = call.input(0)?;
    let gain: &[f32] = call.input(1)?;
    let out = call.output(&[x.len() / gain.len(), gain.len()])?;
    Norm { gain, bias: call.optional_input(2)?, epsilon }.run(call, x, out);
    Ok(())
}

/// Inputs: activations, cosines and sines. Settings: the head dimension.
fn run_rope(call: &Call, [head_dim, ..]: Settings) -> Result<()> {
    let head_dim = head_dim as usize;
    let x: &[f32] = call.input(0)?;
    let cos: &[f32] = call.input(1)?;
    let sin: &[f32] = call.input(2)?;
    let tokens = cos.len() / head_dim;
    rope(head_dim, x, cos, sin, call.output(&[tokens, x.len() / tokens])?);
    Ok(())
}

/// Inputs: pixels and packed weights. Settings: the side of a patch, and the bound on the pixels' magnitude.
fn run_projector(call: &Call, [patch, bound, ..]: Settings) -> Result<()> {
    let patch = patch as usize;
    let pixels: &[f32] = call.input(0)?;
    let (panel_params, weights) = unpack(call.input(1)?, CHANNELS).ok_or(OperatorError::Layout(1))?;
    let grid = ((pixels.len() / 3).isqrt() - patch) / STRIDE + 1;
    let out = call.output(&[1, grid, grid, CHANNELS])?;
    Projector { pixels, bound, patch, weights, panel_params: &panel_params[0], out }.run();
    Ok(())
}

/// Inputs: the cells' features, and their logits for each neighbour. Settings: the number of cells on a side.
fn run_blend(call: &Call, [side, ..]: Settings) -> Result<()> {
    let side = side as usize;
    Blend { side, evidence: call.input(0)?, logits: call.input(1)?, out: call.output(&[1, 2, side, side])? }.run();
    Ok(())
}

/// One execution of one node, with access to its inputs, its output and the thread pool.
struct Call {
    context: *mut OrtKernelContext,
    has_output: Cell<bool>,
    /// The first failure of a parallel loop.
    loop_error: OnceCell<OperatorError>,
}

fn check(status: OrtStatusPtr) -> ort::Result<()> {
    // SAFETY: every status here is one that ONNX Runtime has just returned.
    unsafe { ort::Error::result_from_status(status) }
}

impl Call {
    /// An input that must be present. The slice is never empty.
    fn input<T: Scalar>(&self, index: usize) -> Result<&[T]> {
        self.optional_input(index)?.ok_or(OperatorError::Input(index))
    }

    /// Returns `None` if the input is absent, empty or not of type `T`.
    fn optional_input<T: Scalar>(&self, index: usize) -> Result<Option<&[T]>> {
        let api = ort::api();
        // SAFETY: the context and its tensors outlive `self`, and the slice has the tensor's own type and length.
        unsafe {
            let mut input_count = 0;
            check((api.KernelContext_GetInputCount)(self.context, &mut input_count))?;
            if index >= input_count {
                return Ok(None);
            }
            let mut value = null();
            check((api.KernelContext_GetInput)(self.context, index, &mut value))?;
            let mut info = null_mut();
            check((api.GetTensorTypeAndShape)(value, &mut info))?;
            let mut element = Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
            let mut count = 0;
            let got_element = check((api.GetTensorElementType)(info, &mut element));
            let got_count = check((api.GetTensorShapeElementCount)(info, &mut count));
            (api.ReleaseTensorTypeAndShapeInfo)(info);
            got_element?;
            got_count?;
            if element as i32 != T::ELEMENT as i32 || count == 0 {
                return Ok(None);
            }
            let mut data = null_mut();
            check((api.GetTensorMutableData)(value.cast_mut(), &mut data))?;
            Ok(Some(std::slice::from_raw_parts(data.cast(), count)))
        }
    }

    /// Allocates the node's only output. A second call fails, so the mutable slice is never aliased.
    #[allow(clippy::mut_from_ref)]
    fn output<const RANK: usize>(&self, shape: &[usize; RANK]) -> Result<&mut [f32]> {
        let api = ort::api();
        let count: usize = shape.iter().product();
        if self.has_output.replace(true) || count == 0 {
            return Err(OperatorError::Output);
        }
        // SAFETY: every operator declares an f32 output, and ONNX Runtime makes it in this shape, apart from the inputs.
        unsafe {
            let mut value = null_mut();
            check((api.KernelContext_GetOutput)(
                self.context,
                0,
                shape.map(|size| size as i64).as_ptr(),
                RANK,
                &mut value,
            ))?;
            let mut data = null_mut();
            check((api.GetTensorMutableData)(value, &mut data))?;
            Ok(std::slice::from_raw_parts_mut(data.cast(), count))
        }
    }
}

impl ThreadPool for Call {
    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        struct Job<'a> {
            task: &'a (dyn Fn(usize) + Sync),
            panicked: AtomicBool,
        }
        unsafe extern "C" fn work(job: *mut c_void, index: usize) {
            // SAFETY: it is the `Job` below, which outlives the loop.
            let job = unsafe { &*job.cast::<Job>() };
            if catch_unwind(AssertUnwindSafe(|| (job.task)(index))).is_err() {
                job.panicked.store(true, Relaxed);
            }
        }
        let mut job = Job { task, panicked: false.into() };
        // SAFETY: the call returns only when every task has ended.
        let status =
            unsafe { (ort::api().KernelContext_ParallelFor)(self.context, work, count, 0, (&raw mut job).cast()) };
        if let Err(error) = check(status) {
            let _ = self.loop_error.set(error.into());
        } else if job.panicked.into_inner() {
            let _ = self.loop_error.set(OperatorError::Panic);
        }
    }
}

/// One registered operator. ONNX Runtime passes each callback a pointer to `table`, which must therefore be the first
/// field.
#[repr(C)]
struct Operator {
    table: OrtCustomOp,
    op: Fused,
    name: CString,
}

struct Node {
    op: Fused,
    settings: Settings,
}

impl Node {
    fn run(&self, context: *mut OrtKernelContext) -> Result<()> {
        let call = Call { context, has_output: false.into(), loop_error: OnceCell::new() };
        match self.op {
            Fused::Linear => run_linear(&call, self.settings)?,
            Fused::Attention => run_attention(&call, self.settings)?,
            Fused::Norm => run_norm(&call, self.settings)?,
            Fused::Rope => run_rope(&call, self.settings)?,
            Fused::Projector => run_projector(&call, self.settings)?,
            Fused::Blend => run_blend(&call, self.settings)?,
        }
        call.loop_error.into_inner().map_or(Ok(()), Err)
    }
}

unsafe extern "system" fn create(
    table: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    out: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: `table` begins an `Operator`, and no more settings are written than `count` allows.
    unsafe {
        let mut node = Box::new(Node { op: (*table.cast::<Operator>()).op, settings: [0.0; MAX_SETTINGS] });
        let mut count = MAX_SETTINGS;
        let status = (ort::api().KernelInfoGetAttributeArray_float)(
            info,
            Fused::SETTINGS.as_ptr(),
            node.settings.as_mut_ptr(),
            &mut count,
        );
        *out = Box::into_raw(node).cast();
        status
    }
}

unsafe extern "system" fn run(node: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    // SAFETY: `create` made it.
    let node = unsafe { &*node.cast::<Node>() };
    let error = match catch_unwind(AssertUnwindSafe(|| node.run(context))) {
        Ok(Ok(())) => return OrtStatusPtr(null_mut()),
        Ok(Err(error)) => error,
        Err(_) => OperatorError::Panic,
    };
    let message = CString::new(format!("its inputs do not fit it, or memory ran out ({error})")).unwrap_or_default();
    // SAFETY: it copies the message.
    unsafe { (ort::api().CreateStatus)(OrtErrorCode::ORT_FAIL, message.as_ptr()) }
}

unsafe extern "system" fn destroy(node: *mut c_void) {
    // SAFETY: `create` made it, and it is destroyed once.
    drop(unsafe { Box::from_raw(node.cast::<Node>()) });
}

unsafe extern "system" fn name(table: *const OrtCustomOp) -> *const c_char {
    // SAFETY: `table` begins an `Operator`, which is never freed.
    unsafe { (*table.cast::<Operator>()).name.as_ptr() }
}

/// Defines a callback that returns a constant.
macro_rules! constant_callback {
    ($value:expr => $kind:ty $(, $more:ty)*) => {{
        extern "system" fn callback(_: *const OrtCustomOp $(, _: $more)*) -> $kind {
            $value
        }
        Some(callback)
    }};
}

/// The callback table that all the operators share. Each takes any number of inputs of any type, and outputs one f32
/// tensor.
fn table() -> OrtCustomOp {
    OrtCustomOp {
        version: ort::sys::ORT_API_VERSION,
        CreateKernel: None,
        KernelCompute: None,
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(run),
        KernelDestroy: Some(destroy),
        GetName: Some(name),
        GetExecutionProviderType: constant_callback!(null() => *const c_char),
        GetInputTypeCount: constant_callback!(1 => usize),
        GetInputType: constant_callback!(Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED => Type, usize),
        GetInputCharacteristic: constant_callback!(Arity::INPUT_OUTPUT_VARIADIC => Arity, usize),
        GetInputMemoryType: constant_callback!(OrtMemType::OrtMemTypeDefault => OrtMemType, usize),
        GetVariadicInputMinArity: constant_callback!(1 => c_int),
        GetVariadicInputHomogeneity: constant_callback!(0 => c_int),
        GetOutputTypeCount: constant_callback!(1 => usize),
        GetOutputType: constant_callback!(Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT => Type, usize),
        GetOutputCharacteristic: constant_callback!(Arity::INPUT_OUTPUT_REQUIRED => Arity, usize),
        GetVariadicOutputMinArity: constant_callback!(1 => c_int),
        GetVariadicOutputHomogeneity: constant_callback!(1 => c_int),
        InferOutputShapeFn: None,
        GetStartVersion: constant_callback!(1 => c_int),
        GetEndVersion: constant_callback!(c_int::MAX => c_int),
        GetMayInplace: None,
        ReleaseMayInplace: None,
        GetAliasMap: None,
        ReleaseAliasMap: None,
    }
}

/// The custom operator domain. It is never freed, since every session refers to it.
pub(super) struct Domain(*mut OrtCustomOpDomain);

// SAFETY: it is not changed once it has been made.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    /// Registers every operator. ONNX Runtime must have been loaded first.
    pub fn new() -> ort::Result<Self> {
        let mut domain = null_mut();
        // SAFETY: the name is static, and each operator is leaked.
        unsafe {
            ort::Error::result_from_status((ort::api().CreateCustomOpDomain)(Fused::DOMAIN.as_ptr(), &mut domain))?;
            for op in Fused::ALL {
                let name = CString::new(format!("{op:?}")).expect("a variant's name holds no NUL");
                let operator = Box::into_raw(Box::new(Operator { table: table(), op, name }));
                ort::Error::result_from_status((ort::api().CustomOpDomain_Add)(domain, operator.cast()))?;
            }
        }
        Ok(Self(domain))
    }

    pub fn add_to(&self, builder: &mut ort::session::builder::SessionBuilder) -> ort::Result<()> {
        // SAFETY: both pointers are live.
        unsafe {
            ort::Error::result_from_status((ort::api().AddCustomOpDomain)(ort::AsPointer::ptr_mut(builder), self.0))
        }
    }
}
