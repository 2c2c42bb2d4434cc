//! Builds networks as ONNX graphs in memory, and writes them to the cache.
//!
//! Building a graph reads no weights. They are read and converted only if the cache lacks the graph.

mod attention;
mod layers;
mod linear;
pub mod packed;
mod precision;
mod proto;
mod signature;

use std::collections::HashMap;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use attention::{Heads, MASKED, PastKv};
use half::f16;
use half::slice::HalfFloatSliceExt;
pub use layers::Activation;
pub use linear::Linear;
pub use precision::{Fused, Precision};
use prost::Message;
pub use signature::{Dim, Element, MAX_RANK, Port, Signature, Variable};

use crate::{Error, Result, cache};

/// The first ONNX opset with quantise and dequantise (Q/DQ) nodes in f16. TensorRT 10.3 parses opsets up to 20.
const OPSET: i64 = 19;
/// The version of the weights file's layout. Increment it when an unchanged graph needs different bytes in that file.
const WEIGHTS_LAYOUT: u8 = 2;
/// Each weight starts on a page boundary, so that it can be mapped and released by itself.
const WEIGHT_ALIGNMENT: u64 = 4096;
const MODEL_FILE: &str = "model.onnx";
const WEIGHTS_FILE: &str = "weights.bin";

/// A weight tensor that is loaded lazily.
#[derive(Clone)]
pub struct Weight {
    /// The tensor's shape.
    pub dims: Vec<usize>,
    values: Rc<dyn Fn() -> Vec<f32>>,
}

impl Weight {
    /// Creates a weight that `values` loads. It must return as many numbers as `dims` implies.
    pub fn new(dims: &[usize], values: impl Fn() -> Vec<f32> + 'static) -> Self {
        Self { dims: dims.into(), values: Rc::new(values) }
    }

    /// Loads the values.
    pub fn values(&self) -> Vec<f32> {
        (self.values)()
    }
}

/// A tensor in a graph.
#[derive(Clone, Copy, Debug)]
pub struct Value {
    number: usize,
    element: Element,
}

impl Value {
    fn name(self) -> String {
        format!("v{}", self.number)
    }
}

/// An ONNX operator attribute: its name and its value.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Float(&'a str, f32),
    Floats(&'a str, &'a [f32]),
    Int(&'a str, i64),
    Ints(&'a str, &'a [i64]),
}

/// Generates the test input on which a new engine is validated. From an element's index and a random number between -1
/// and 1, it returns that element.
pub type TestInput = Box<dyn Fn(usize, f32) -> f32>;

impl Attribute<'_> {
    fn to_proto(self) -> proto::Attribute {
        let empty = |name: &str, kind| proto::Attribute { name: name.into(), kind, ..Default::default() };
        match self {
            Self::Float(name, value) => proto::Attribute { float: Some(value), ..empty(name, proto::KIND_FLOAT) },
            Self::Floats(name, values) => proto::Attribute { floats: values.into(), ..empty(name, proto::KIND_FLOATS) },
            Self::Int(name, value) => proto::Attribute { int: Some(value), ..empty(name, proto::KIND_INT) },
            Self::Ints(name, values) => proto::Attribute { ints: values.into(), ..empty(name, proto::KIND_INTS) },
        }
    }
}

/// A tensor that is stored in the weights file.
struct ExternalWeight {
    offset: u64,
    /// Loads and converts the tensor.
    bytes: Box<dyn Fn() -> Vec<u8>>,
}

fn to_f16(values: &[f32]) -> Vec<f16> {
    let mut converted = vec![f16::ZERO; values.len()];
    converted.convert_from_f32_slice(values);
    converted
}

/// A network under construction, or finished.
pub struct Graph {
    precision: Precision,
    origin: String,
    proto: proto::Graph,
    signature: Signature,
    test_inputs: Vec<TestInput>,
    weights: Vec<ExternalWeight>,
    /// The size of the weights file so far, in bytes.
    weights_end: u64,
    value_count: usize,
    /// Each node and small constant so far, keyed by its encoding, for common subexpression elimination.
    deduplicated: HashMap<Vec<u8>, Value>,
    /// Whether the network is bound by memory bandwidth rather than arithmetic. If so, TensorRT gets every large linear
    /// layer in int8.
    pub is_bound_by_bandwidth: bool,
    /// The usual number of tokens in the layers that are added next. It is used only to count operations for [`Cost`].
    pub tokens: usize,
    operations: usize,
    int8_operations: usize,
}

/// What a graph costs at its usual sizes.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Cost {
    /// The bytes of its weights.
    pub weight_bytes: u64,
    /// The multiplications and additions of its matrix products.
    pub operations: usize,
    /// How many of those operations TensorRT does in int8.
    pub int8_operations: usize,
}

impl Graph {
    /// An empty graph. `origin` identifies the weights that it will be built from.
    pub fn new(name: &str, origin: &str, precision: Precision) -> Self {
        Self {
            precision,
            origin: origin.into(),
            proto: proto::Graph { name: name.into(), ..Default::default() },
            signature: Signature::default(),
            test_inputs: Vec::new(),
            weights: Vec::new(),
            weights_end: 0,
            value_count: 0,
            deduplicated: HashMap::new(),
            is_bound_by_bandwidth: false,
            tokens: 1,
            operations: 0,
            int8_operations: 0,
        }
    }

    /// The precision of the graph's arithmetic.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The cost of the layers that have been added so far.
    pub fn cost(&self) -> Cost {
        Cost { weight_bytes: self.weights_end, operations: self.operations, int8_operations: self.int8_operations }
    }

    fn new_value(&mut self, element: Element) -> Value {
        self.value_count += 1;
        Value { number: self.value_count, element }
    }

    fn port(value: Value, dims: &[Dim]) -> Port {
        let name = std::ffi::CString::new(value.name()).expect("a value's name holds no NUL");
        Port { name, element: value.element, dims: dims.into() }
    }

    /// Declares a dynamic dimension, whose size is set on each run. TensorRT optimises for the `usual` size.
    pub fn variable(&mut self, usual: usize, max: usize) -> Dim {
        self.signature.variables.push(Variable { usual, max });
        Dim::Variable(self.signature.variables.len() - 1)
    }

    /// Declares that most runs have every dynamic dimension at 1, as in decoding. TensorRT then gets an optimisation
    /// profile for that.
    pub fn specialise_for_one_token(&mut self) {
        self.signature.has_decode_profile = true;
    }

    /// Declares the next input. `test_input` generates its test values; see [`TestInput`].
    pub fn input(&mut self, element: Element, dims: &[Dim], test_input: impl Fn(usize, f32) -> f32 + 'static) -> Value {
        let value = self.new_value(element);
        self.signature.inputs.push(Self::port(value, dims));
        self.test_inputs.push(Box::new(test_input));
        value
    }

    /// Declares the next output.
    pub fn output(&mut self, value: Value, element: Element, dims: &[Dim]) {
        let value = self.cast(value, element);
        self.signature.outputs.push(Self::port(value, dims));
    }

    fn node(
        &mut self,
        domain: &str,
        op: &str,
        inputs: &[Value],
        attributes: &[Attribute],
        output_type: Element,
    ) -> Value {
        let node = proto::Node {
            inputs: inputs.iter().map(|input| input.name()).collect(),
            op: op.into(),
            attributes: attributes.iter().map(|attribute| attribute.to_proto()).collect(),
            domain: domain.into(),
            ..Default::default()
        };
        self.deduplicate(node.encode_to_vec(), |graph| {
            let out = graph.new_value(output_type);
            graph.proto.nodes.push(proto::Node {
                outputs: vec![out.name()],
                name: format!("{op}_{}", out.number),
                ..node
            });
            out
        })
    }

    fn deduplicate(&mut self, key: Vec<u8>, make: impl FnOnce(&mut Self) -> Value) -> Value {
        let value = self.deduplicated.get(&key).copied().unwrap_or_else(|| make(self));
        self.deduplicated.insert(key, value);
        value
    }

    /// Adds one of our custom operators, which only a graph of [`Precision::Int8`] may hold. Its output is f32.
    pub fn fused(&mut self, op: Fused, inputs: &[Value], settings: &[f32]) -> Value {
        let name = Fused::SETTINGS.to_string_lossy();
        let domain = Fused::DOMAIN.to_string_lossy();
        self.node(&domain, &format!("{op:?}"), inputs, &[Attribute::Floats(&name, settings)], Element::F32)
    }

    /// Adds a standard ONNX operator with attributes. If its inputs mix f16 and f32, it is computed in f32.
    pub fn op_with(&mut self, op: &str, inputs: &[Value], attributes: &[Attribute]) -> Value {
        let widens = inputs.iter().any(|input| input.element == Element::F32);
        let widen = |&x: &Value| if widens && x.element == Element::F16 { self.cast(x, Element::F32) } else { x };
        let inputs: Vec<Value> = inputs.iter().map(widen).collect();
        self.node("", op, &inputs, attributes, inputs[0].element)
    }

    /// Adds a standard ONNX operator.
    pub fn op(&mut self, op: &str, inputs: &[Value]) -> Value {
        self.op_with(op, inputs, &[])
    }

    /// Casts `x` to another element type, unless it has that type already.
    pub fn cast(&mut self, x: Value, to: Element) -> Value {
        if x.element == to { x } else { self.node("", "Cast", &[x], &[Attribute::Int("to", to as i64)], to) }
    }

    fn initializer(&mut self, element: Element, dims: &[usize], rest: proto::Tensor) -> Value {
        let value = self.new_value(element);
        let dims = dims.iter().map(|&dim| dim as i64).collect();
        self.proto.initializers.push(proto::Tensor { dims, element: element as i32, name: value.name(), ..rest });
        value
    }

    fn inline<T: bytemuck::Pod>(&mut self, element: Element, dims: &[usize], values: &[T]) -> Value {
        let raw: Vec<u8> = bytemuck::cast_slice(values).into();
        let key = [format!("{element:?}{dims:?}").as_bytes(), &raw].concat();
        self.deduplicate(key, |graph| graph.initializer(element, dims, proto::Tensor { raw, ..Default::default() }))
    }

    fn external(&mut self, element: Element, dims: &[usize], bytes: impl Fn() -> Vec<u8> + 'static) -> Value {
        let offset = self.weights_end.next_multiple_of(WEIGHT_ALIGNMENT);
        let length = (dims.iter().product::<usize>() * element.size()) as u64;
        self.weights_end = offset + length;
        self.weights.push(ExternalWeight { offset, bytes: Box::new(bytes) });
        let external =
            [("location", WEIGHTS_FILE.into()), ("offset", offset.to_string()), ("length", length.to_string())]
                .map(|(key, value)| proto::Entry { key: key.into(), value });
        self.initializer(
            element,
            dims,
            proto::Tensor { external: external.into(), location: proto::LOCATION_EXTERNAL, ..Default::default() },
        )
    }

    /// A small f32 constant.
    pub fn constant(&mut self, dims: &[usize], values: &[f32]) -> Value {
        self.inline(Element::F32, dims, values)
    }

    /// A small constant in f16 or f32.
    fn constant_as(&mut self, element: Element, dims: &[usize], values: &[f32]) -> Value {
        if element == Element::F16 { self.inline(element, dims, &to_f16(values)) } else { self.constant(dims, values) }
    }

    /// A constant list of integers, such as a shape or a list of axes.
    pub fn ints(&mut self, values: &[i64]) -> Value {
        self.inline(Element::I64, &[values.len()], values)
    }

    /// A weight, in the type of the graph's activations.
    pub fn weight(&mut self, weight: &Weight) -> Value {
        self.weight_as(self.precision.activations(), weight)
    }

    fn weight_as(&mut self, element: Element, weight: &Weight) -> Value {
        let source = weight.clone();
        self.external(element, &weight.dims, move || match element {
            Element::F16 => bytemuck::cast_slice(&to_f16(&source.values())).into(),
            _ => bytemuck::cast_slice(&source.values()).into(),
        })
    }

    /// The network's name.
    pub fn name(&self) -> &str {
        &self.proto.name
    }

    pub(super) fn signature(&self) -> &Signature {
        &self.signature
    }

    pub(super) fn test_inputs(&self) -> &[TestInput] {
        &self.test_inputs
    }

    fn encode(&self) -> Vec<u8> {
        let ports = |ports: &[Port]| ports.iter().map(Port::to_proto).collect();
        let inputs = ports(&self.signature.inputs);
        let outputs = ports(&self.signature.outputs);
        let mut opsets = vec![proto::Opset { domain: String::new(), version: OPSET }];
        if self.precision == Precision::Int8 {
            opsets.push(proto::Opset { domain: Fused::DOMAIN.to_string_lossy().into(), version: 1 });
        }
        let graph = Some(proto::Graph { inputs, outputs, ..self.proto.clone() });
        proto::Model { ir_version: 9, graph, opsets }.encode_to_vec()
    }

    /// The graph's cache key, which changes whenever the graph, its sizes or its weights do.
    pub fn key(&self) -> String {
        let sizes = format!("{:?} {}", self.signature.variables, self.signature.has_decode_profile);
        let hash = cache::key(&[&self.encode(), sizes.as_bytes(), self.origin.as_bytes(), &[WEIGHTS_LAYOUT]]);
        format!("{}-{hash}", self.name())
    }

    /// Writes the graph and its weights into `folder`, and gives the graph's file.
    pub fn save(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(WEIGHTS_FILE);
        let write_weights = || {
            let mut file = BufWriter::new(std::fs::File::create(&path)?);
            for ExternalWeight { offset, bytes } in &self.weights {
                file.seek(SeekFrom::Start(*offset))?;
                file.write_all(&bytes())?;
            }
            file.flush()
        };
        write_weights().map_err(Error::at(&path))?;
        let path = folder.join(MODEL_FILE);
        std::fs::write(&path, self.encode()).map_err(Error::at(&path))?;
        Ok(path)
    }

    /// Returns the path of the graph's ONNX file in the cache, first writing it if it is not there.
    pub fn cached(&self) -> Result<PathBuf> {
        let folder = cache::entry(&format!("graphs/{}", self.key()), |folder| {
            tracing::info!("compiling {} ({} MB), once", self.name(), self.weights_end.div_ceil(1_000_000));
            self.save(folder).map(drop)
        })?;
        Ok(folder.join(MODEL_FILE))
    }
}
