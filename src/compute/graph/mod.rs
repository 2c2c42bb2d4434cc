//! Networks as ONNX graphs, built in memory and written to the cache.
//!
//! Building a graph reads no weights. They are converted only when the cache lacks the graph.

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

pub use attention::{Heads, MASKED, Past};
use half::f16;
use half::slice::HalfFloatSliceExt;
pub use layers::Activation;
pub use linear::Linear;
pub use precision::{Fused, Precision};
use prost::Message;
pub use signature::{Dim, Element, MAX_RANK, Port, Signature, Variable};

use crate::{Error, Result, cache};

/// The first with Q/DQ in f16. TensorRT 10.3 parses up to 20.
const OPSET: i64 = 19;
/// Raise this when the same graph comes to need different bytes in its weights file.
const WEIGHTS_LAYOUT: u8 = 2;
const MODEL_FILE: &str = "model.onnx";
const WEIGHTS_FILE: &str = "weights.bin";

/// A tensor whose values are read when they are needed.
#[derive(Clone)]
pub struct Weight {
    /// Its shape.
    pub dims: Vec<usize>,
    values: Rc<dyn Fn() -> Vec<f32>>,
}

impl Weight {
    /// `values` must give as many numbers as `dims` holds.
    pub fn new(dims: &[usize], values: impl Fn() -> Vec<f32> + 'static) -> Self {
        Self { dims: dims.into(), values: Rc::new(values) }
    }

    /// Reads them now.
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

/// An operator's named setting.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Float(&'a str, f32),
    Floats(&'a str, &'a [f32]),
    Int(&'a str, i64),
    Ints(&'a str, &'a [i64]),
}

/// Gives element `i` of the input that a new engine is checked on, from a number between -1 and 1.
pub type Probe = Box<dyn Fn(usize, f32) -> f32>;

type Bytes = Box<dyn Fn() -> Vec<u8>>;

fn halves(values: &[f32]) -> Vec<f16> {
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(values);
    halves
}

/// A network under construction, or finished.
pub struct Graph {
    precision: Precision,
    origin: String,
    proto: proto::Graph,
    signature: Signature,
    probes: Vec<Probe>,
    /// The place of each weight in the weights file, and its bytes.
    weights: Vec<(u64, Bytes)>,
    weights_end: u64,
    values: usize,
    /// Each node and small constant so far, by its encoding, so that none is made twice.
    known: HashMap<Vec<u8>, Value>,
    /// Its weights take longer to read than to multiply, so TensorRT gets them all in 8 bits.
    pub is_bound_by_bandwidth: bool,
    /// How many tokens the layers that are added next usually take. It only serves to count their operations.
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
    /// Those of them that TensorRT is to do in 8 bits.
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
            probes: Vec::new(),
            weights: Vec::new(),
            weights_end: 0,
            values: 0,
            known: HashMap::new(),
            is_bound_by_bandwidth: false,
            tokens: 1,
            operations: 0,
            int8_operations: 0,
        }
    }

    /// How it does its arithmetic.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// What it costs so far.
    pub fn cost(&self) -> Cost {
        Cost { weight_bytes: self.weights_end, operations: self.operations, int8_operations: self.int8_operations }
    }

    fn fresh(&mut self, element: Element) -> Value {
        self.values += 1;
        Value { number: self.values, element }
    }

    fn port(value: Value, dims: &[Dim]) -> Port {
        let name = std::ffi::CString::new(value.name()).expect("a value's name holds no NUL");
        Port { name, element: value.element, dims: dims.into() }
    }

    /// Declares a dimension that is set on each run.
    pub fn variable(&mut self, usual: usize, most: usize) -> Dim {
        self.signature.variables.push(Variable { usual, most });
        Dim::Variable(self.signature.variables.len() - 1)
    }

    /// Declares that most runs have every variable at 1.
    pub fn specialise_for_one_token(&mut self) {
        self.signature.has_step = true;
    }

    /// Declares the next input.
    pub fn input(&mut self, element: Element, dims: &[Dim], probe: impl Fn(usize, f32) -> f32 + 'static) -> Value {
        let value = self.fresh(element);
        self.signature.inputs.push(Self::port(value, dims));
        self.probes.push(Box::new(probe));
        value
    }

    /// Declares the next output.
    pub fn output(&mut self, value: Value, element: Element, dims: &[Dim]) {
        let value = self.cast(value, element);
        self.signature.outputs.push(Self::port(value, dims));
    }

    fn node(&mut self, domain: &str, op: &str, inputs: &[Value], attributes: &[Attribute], gives: Element) -> Value {
        let attribute = |attribute: &Attribute| match *attribute {
            Attribute::Float(name, value) => {
                proto::Attribute { name: name.into(), float: Some(value), kind: 1, ..Default::default() }
            }
            Attribute::Floats(name, values) => {
                proto::Attribute { name: name.into(), floats: values.into(), kind: 6, ..Default::default() }
            }
            Attribute::Int(name, value) => {
                proto::Attribute { name: name.into(), int: Some(value), kind: 2, ..Default::default() }
            }
            Attribute::Ints(name, values) => {
                proto::Attribute { name: name.into(), ints: values.into(), kind: 7, ..Default::default() }
            }
        };
        let node = proto::Node {
            inputs: inputs.iter().map(|input| input.name()).collect(),
            op: op.into(),
            attributes: attributes.iter().map(attribute).collect(),
            domain: domain.into(),
            ..Default::default()
        };
        self.once(node.encode_to_vec(), |graph| {
            let out = graph.fresh(gives);
            graph.proto.nodes.push(proto::Node {
                outputs: vec![out.name()],
                name: format!("{op}_{}", out.number),
                ..node
            });
            out
        })
    }

    fn once(&mut self, key: Vec<u8>, make: impl FnOnce(&mut Self) -> Value) -> Value {
        let value = self.known.get(&key).copied().unwrap_or_else(|| make(self));
        self.known.insert(key, value);
        value
    }

    /// One of our own operators, which only a graph of [`Precision::Int8`] may hold. It gives f32.
    pub fn fused(&mut self, op: Fused, inputs: &[Value], settings: &[f32]) -> Value {
        let name = Fused::SETTINGS.to_string_lossy();
        let domain = Fused::DOMAIN.to_string_lossy();
        self.node(&domain, &format!("{op:?}"), inputs, &[Attribute::Floats(&name, settings)], Element::F32)
    }

    /// A standard operator with attributes. If it is given both f16 and f32, it works in f32.
    pub fn op_with(&mut self, op: &str, inputs: &[Value], attributes: &[Attribute]) -> Value {
        let widens = inputs.iter().any(|input| input.element == Element::F32);
        let widen = |&x: &Value| if widens && x.element == Element::F16 { self.cast(x, Element::F32) } else { x };
        let inputs: Vec<Value> = inputs.iter().map(widen).collect();
        self.node("", op, &inputs, attributes, inputs[0].element)
    }

    /// A standard operator.
    pub fn op(&mut self, op: &str, inputs: &[Value]) -> Value {
        self.op_with(op, inputs, &[])
    }

    fn initializer(&mut self, element: Element, dims: &[usize], rest: proto::Tensor) -> Value {
        let value = self.fresh(element);
        let dims = dims.iter().map(|&dim| dim as i64).collect();
        self.proto.initializers.push(proto::Tensor { dims, element: element as i32, name: value.name(), ..rest });
        value
    }

    fn inline<T: bytemuck::Pod>(&mut self, element: Element, dims: &[usize], values: &[T]) -> Value {
        let raw: Vec<u8> = bytemuck::cast_slice(values).into();
        let key = [format!("{element:?}{dims:?}").as_bytes(), &raw].concat();
        self.once(key, |graph| graph.initializer(element, dims, proto::Tensor { raw, ..Default::default() }))
    }

    fn external(&mut self, element: Element, dims: &[usize], bytes: impl Fn() -> Vec<u8> + 'static) -> Value {
        // On a page boundary, so that it can be mapped and released by itself.
        let offset = self.weights_end.next_multiple_of(4096);
        let length = (dims.iter().product::<usize>() * element.size()) as u64;
        self.weights_end = offset + length;
        self.weights.push((offset, Box::new(bytes)));
        let external =
            [("location", WEIGHTS_FILE.into()), ("offset", offset.to_string()), ("length", length.to_string())]
                .map(|(key, value)| proto::Entry { key: key.into(), value });
        self.initializer(element, dims, proto::Tensor { external: external.into(), location: 1, ..Default::default() })
    }

    /// A small f32 constant.
    pub fn constant(&mut self, dims: &[usize], values: &[f32]) -> Value {
        self.inline(Element::F32, dims, values)
    }

    /// The same in f16 or f32.
    fn constant_as(&mut self, element: Element, dims: &[usize], values: &[f32]) -> Value {
        if element == Element::F16 { self.inline(element, dims, &halves(values)) } else { self.constant(dims, values) }
    }

    /// A list of integers, as shapes and axes are given.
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
            Element::F16 => bytemuck::cast_slice(&halves(&source.values())).into(),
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

    pub(super) fn probes(&self) -> &[Probe] {
        &self.probes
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

    /// A name that changes whenever the graph, its sizes or its weights do.
    pub fn key(&self) -> String {
        let sizes = format!("{:?} {}", self.signature.variables, self.signature.has_step);
        let hash = cache::key(&[&self.encode(), sizes.as_bytes(), self.origin.as_bytes(), &[WEIGHTS_LAYOUT]]);
        format!("{}-{hash}", self.name())
    }

    /// Writes the graph and its weights into `folder`, and gives the graph's file.
    pub fn save(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(WEIGHTS_FILE);
        let write_weights = || {
            let mut file = BufWriter::new(std::fs::File::create(&path)?);
            for (offset, bytes) in &self.weights {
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

    /// The graph's file in the cache.
    pub fn cached(&self) -> Result<PathBuf> {
        let folder = cache::entry(&format!("graphs/{}", self.key()), |folder| {
            tracing::info!("compiling {} ({} MB), once", self.name(), self.weights_end.div_ceil(1_000_000));
            self.save(folder).map(drop)
        })?;
        Ok(folder.join(MODEL_FILE))
    }
}
