//! Networks as ONNX graphs, built in memory and written to the cache.
//!
//! Building a graph reads no weights. They are converted only when the cache lacks the graph.

mod layers;
mod proto;
mod signature;

use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use layers::Activation;
use prost::Message;
pub use signature::{Dim, Element, MAX_RANK, Port, Signature, Variable};

use crate::{Error, Result, cache};

/// The newest opset that every supported TensorRT parses in full.
const OPSET: i64 = 17;
/// Raise this when the same graph comes to need different bytes in its weights file.
const WEIGHTS_LAYOUT: u8 = 1;
const MODEL_FILE: &str = "model.onnx";
const WEIGHTS_FILE: &str = "weights.bin";
const CONTRIB: &str = "com.microsoft";

/// How a graph does its matrix products. All else, norms and softmax included, is f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// For ONNX Runtime: the reference that the other two are checked against.
    F32,
    /// For TensorRT: standard operators only.
    F16,
    /// For ONNX Runtime: weights and activations in 8 bits, with a scale for each short block.
    Int8,
}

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
pub struct Value(usize);

impl Value {
    fn name(self) -> String {
        format!("v{}", self.0)
    }
}

/// An operator's named setting.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Float(&'a str, f32),
    Int(&'a str, i64),
    Ints(&'a str, &'a [i64]),
}

/// Gives element `i` of the input that a new engine is checked on, from a number between -1 and 1.
pub type Probe = Box<dyn Fn(usize, f32) -> f32>;

type Bytes = Box<dyn Fn() -> Vec<u8>>;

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
        }
    }

    fn fresh(&mut self) -> Value {
        self.values += 1;
        Value(self.values)
    }

    fn port(value: Value, element: Element, dims: &[Dim]) -> Port {
        let name = std::ffi::CString::new(value.name()).expect("a value's name holds no NUL");
        Port { name, element, dims: dims.into() }
    }

    /// Declares a dimension that is set on each run.
    pub fn variable(&mut self, usual: usize, most: usize) -> Dim {
        self.signature.variables.push(Variable { usual, most });
        Dim::Variable(self.signature.variables.len() - 1)
    }

    /// Declares the next input. An f16 input comes back as f32.
    pub fn input(&mut self, element: Element, dims: &[Dim], probe: impl Fn(usize, f32) -> f32 + 'static) -> Value {
        let value = self.fresh();
        self.signature.inputs.push(Self::port(value, element, dims));
        self.probes.push(Box::new(probe));
        if element == Element::F16 { self.cast(value, Element::F32) } else { value }
    }

    /// Declares the next output, from an f32 value.
    pub fn output(&mut self, value: Value, element: Element, dims: &[Dim]) {
        let value = if element == Element::F32 { value } else { self.cast(value, element) };
        self.signature.outputs.push(Self::port(value, element, dims));
    }

    fn node(&mut self, domain: &str, op: &str, inputs: &[Value], attributes: &[Attribute]) -> Value {
        let attribute = |attribute: &Attribute| match *attribute {
            Attribute::Float(name, value) => {
                proto::Attribute { name: name.into(), float: Some(value), kind: 1, ..Default::default() }
            }
            Attribute::Int(name, value) => {
                proto::Attribute { name: name.into(), int: Some(value), kind: 2, ..Default::default() }
            }
            Attribute::Ints(name, values) => {
                proto::Attribute { name: name.into(), ints: values.into(), kind: 7, ..Default::default() }
            }
        };
        let out = self.fresh();
        self.proto.nodes.push(proto::Node {
            inputs: inputs.iter().map(|input| input.name()).collect(),
            outputs: vec![out.name()],
            name: format!("{op}_{}", out.0),
            op: op.into(),
            attributes: attributes.iter().map(attribute).collect(),
            domain: domain.into(),
        });
        out
    }

    /// A standard operator with attributes.
    pub fn op_with(&mut self, op: &str, inputs: &[Value], attributes: &[Attribute]) -> Value {
        self.node("", op, inputs, attributes)
    }

    /// A standard operator.
    pub fn op(&mut self, op: &str, inputs: &[Value]) -> Value {
        self.op_with(op, inputs, &[])
    }

    fn initializer(&mut self, element: Element, dims: &[usize], rest: proto::Tensor) -> Value {
        let value = self.fresh();
        let dims = dims.iter().map(|&dim| dim as i64).collect();
        self.proto.initializers.push(proto::Tensor { dims, element: element as i32, name: value.name(), ..rest });
        value
    }

    fn inline<T: bytemuck::Pod>(&mut self, element: Element, dims: &[usize], values: &[T]) -> Value {
        self.initializer(
            element,
            dims,
            proto::Tensor { raw: bytemuck::cast_slice(values).into(), ..Default::default() },
        )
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

    /// A list of integers, as shapes and axes are given.
    pub fn ints(&mut self, values: &[i64]) -> Value {
        self.inline(Element::I64, &[values.len()], values)
    }

    /// A weight, in f32.
    pub fn weight(&mut self, weight: &Weight) -> Value {
        let source = weight.clone();
        self.external(Element::F32, &weight.dims, move || bytemuck::cast_slice(&source.values()).into())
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
        let (inputs, outputs) = (ports(&self.signature.inputs), ports(&self.signature.outputs));
        let mut opsets = vec![proto::Opset { domain: String::new(), version: OPSET }];
        if self.proto.nodes.iter().any(|node| node.domain == CONTRIB) {
            opsets.push(proto::Opset { domain: CONTRIB.into(), version: 1 });
        }
        let graph = Some(proto::Graph { inputs, outputs, ..self.proto.clone() });
        proto::Model { ir_version: 8, graph, opsets }.encode_to_vec()
    }

    /// A name that changes whenever the graph, its sizes or its weights do.
    pub fn key(&self) -> String {
        let sizes = format!("{:?}", self.signature.variables);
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
