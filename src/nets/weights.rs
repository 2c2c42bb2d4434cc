//! Safetensors files, read lazily.

use std::path::Path;
use std::sync::Arc;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::compute::graph::{Linear, Weight};
use crate::{Error, Result};

const ADAPTER_VERSION: &str = "1";
/// In an adapter, `NAME.lora_b · NAME.lora_a` is added to the tensor `NAME`.
const LORA: [&str; 2] = [".lora_a", ".lora_b"];
/// An adapter may also hold the reader's output layer, which no published model has.
pub const READER_HEAD: &str = "reader.head";

type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// One file of a model's weights.
struct Shard {
    bytes: Bytes,
    /// Where its tensors begin.
    start: usize,
    header: Metadata,
}

impl Shard {
    fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static, file: &str) -> Result<Self> {
        let (length, header) = SafeTensors::read_metadata(bytes.as_ref())
            .map_err(|error| Error::Model(format!("the model file {file} is damaged ({error})")))?;
        Ok(Self { bytes: Arc::new(bytes), start: size_of::<u64>() + length, header })
    }

    fn map(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path).map_err(Error::at(path))?;
        // SAFETY: the hub's cache and `deploy` replace files and never rewrite one, and the docs ask the same of a user's folder.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.map_err(Error::at(path))?;
        Self::new(bytes, &path.to_string_lossy())
    }
}

/// A model's tensors, or those under one prefix.
#[derive(Clone)]
pub struct Weights {
    /// There is at least one.
    shards: Arc<[Shard]>,
    file: Arc<str>,
    /// Identifies the file's contents.
    pub hash: Arc<str>,
    prefix: String,
    adapter: Option<Arc<Self>>,
    /// `LAYER.ranges` and `LAYER.smoothing` for the linear layers that were calibrated.
    calibration: Option<Arc<Self>>,
}

/// A matrix whose rows are looked up by token.
#[derive(Clone)]
pub struct Table {
    bytes: Bytes,
    start: usize,
    dtype: Dtype,
    pub rows: usize,
    pub width: usize,
}

impl Table {
    fn values(&self, first_row: usize, rows: usize) -> Vec<f32> {
        let row_bytes = self.width * self.dtype.bitsize() / 8;
        let bytes = &(*self.bytes).as_ref()[self.start + first_row * row_bytes..][..rows * row_bytes];
        match self.dtype {
            Dtype::F16 => bytes.as_chunks().0.iter().map(|&value| f16::from_le_bytes(value).into()).collect(),
            Dtype::BF16 => bytes.as_chunks().0.iter().map(|&value| bf16::from_le_bytes(value).into()).collect(),
            _ => bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect(),
        }
    }

    pub fn row(&self, index: usize) -> Result<Vec<f32>> {
        if index >= self.rows {
            return Err(Error::Model(format!("token {index} is outside the model's {} embeddings", self.rows)));
        }
        Ok(self.values(index, 1))
    }
}

impl Weights {
    fn of(shards: Vec<Shard>, file: &str, hash: &str) -> Self {
        Self {
            shards: shards.into(),
            file: file.into(),
            hash: hash.into(),
            prefix: String::new(),
            adapter: None,
            calibration: None,
        }
    }

    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static, file: &str, hash: &str) -> Result<Self> {
        Ok(Self::of(vec![Shard::new(bytes, file)?], file, hash))
    }

    /// `paths` holds at least one.
    pub fn map(paths: &[&Path], hash: &str) -> Result<Self> {
        let shards = paths.iter().map(|path| Shard::map(path)).collect::<Result<_>>()?;
        Ok(Self::of(shards, &paths[0].to_string_lossy(), hash))
    }

    /// For a small file of the user's, which training may write again while it is in use.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(Error::at(path))?;
        let hash = crate::cache::key(&[&bytes]);
        Self::new(bytes, &path.to_string_lossy(), &hash)
    }

    /// These weights with `adapter`'s in their place, or its low-rank updates added to them.
    pub fn adapted(self, adapter: Self, repository: &str) -> Result<Self> {
        let refuse = |why: String| Err(Error::Model(format!("the adapter {} cannot be used: {why}", adapter.file)));
        let about = |key| adapter.about(key);
        if about("version") != ADAPTER_VERSION {
            return refuse(format!("its version is {}, and this release reads {ADAPTER_VERSION}", about("version")));
        }
        if about("repository") != repository {
            return refuse(format!("it was tuned for {}, not {repository}", about("repository")));
        }
        for name in adapter.shards[0].header.tensors().keys().filter(|name| !name.starts_with(READER_HEAD)) {
            if !self.has(LORA.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)) {
                return refuse(format!("the model has nothing that {name} belongs to"));
            }
        }
        Ok(Self { hash: format!("{}{}", self.hash, adapter.hash).into(), adapter: Some(Arc::new(adapter)), ..self })
    }

    /// These weights with what models/training/calibrate.py wrote for them, if anything.
    pub fn calibrated(self, calibration: Option<Self>) -> Self {
        Self { calibration: calibration.map(Arc::new), ..self }
    }

    /// A value of the file's metadata.
    pub fn about(&self, key: &str) -> &str {
        self.shards[0].header.metadata().as_ref().and_then(|all| all.get(key)).map_or("none", String::as_str)
    }

    /// How many numbers its files hold.
    pub fn count(&self) -> u64 {
        let tensors = self.shards.iter().flat_map(|shard| shard.header.tensors().into_values());
        tensors.map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum()
    }

    fn info(&self, whole_name: &str) -> Option<(&Shard, &TensorInfo)> {
        self.shards.iter().find_map(|shard| Some((shard, shard.header.info(whole_name)?)))
    }

    fn has(&self, name: &str) -> bool {
        self.info(&format!("{}{name}", self.prefix)).is_some()
    }

    /// The tensors whose names start with `name.`.
    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    fn find(&self, name: &str, wanted: &[usize]) -> Result<(Vec<usize>, Table)> {
        let name = format!("{}{name}", self.prefix);
        let fault = |what| Error::Model(format!("{name} in {} {what}", self.file));
        let (shard, info) = self.info(&name).ok_or_else(|| fault("is missing".to_string()))?;
        let fits = info.shape.len() == wanted.len()
            && info.shape.iter().zip(wanted).all(|(&found, &wanted)| found > 0 && (wanted == ANY || found == wanted));
        if !fits || !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(fault(format!("is {:?} {:?}, where floats of {wanted:?} are needed", info.dtype, info.shape)));
        }
        let start = shard.start + info.data_offsets.0;
        let rows = info.shape[0];
        let width = info.shape[1..].iter().product();
        Ok((info.shape.clone(), Table { bytes: shard.bytes.clone(), start, dtype: info.dtype, rows, width }))
    }

    /// A tensor that must have this shape.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let (dims, table) = self.find(name, shape)?;
        let name = format!("{}{name}", self.prefix);
        let (rows, width) = (table.rows, table.width);
        let [down, up] = LORA.map(|end| format!("{name}{end}"));
        match &self.adapter {
            Some(adapter) if adapter.has(&name) => adapter.get(&name, &dims),
            Some(adapter) if adapter.has(&down) || adapter.has(&up) => {
                let down = adapter.get(&down, &[ANY, width])?;
                let rank = down.dims[0];
                let up = adapter.get(&up, &[rows, down.dims[0]])?;
                Ok(Weight::new(&dims, move || {
                    let mut values = table.values(0, rows);
                    let down = down.values();
                    let up = up.values();
                    for (row, factors) in values.chunks_mut(width).zip(up.chunks(rank)) {
                        for (factor, down) in factors.iter().zip(down.chunks(width)) {
                            row.iter_mut().zip(down).for_each(|(value, down)| *value += factor * down);
                        }
                    }
                    values
                }))
            }
            _ => Ok(Weight::new(&dims, move || table.values(0, rows))),
        }
    }

    /// A layer's `weight` of this shape, and its `bias` if it has one.
    pub fn layer(&self, name: &str, shape: &[usize]) -> Result<(Weight, Option<Weight>)> {
        let weight = self.get(&format!("{name}.weight"), shape)?;
        let bias = format!("{name}.bias");
        let bias = self.has(&bias).then(|| self.get(&bias, &weight.dims[..1])).transpose()?;
        Ok((weight, bias))
    }

    /// A linear layer of this shape.
    pub fn linear(&self, name: &str, shape: [usize; 2]) -> Result<Linear> {
        let (weight, bias) = self.layer(name, &shape)?;
        let calibrated = |part: &str| {
            let name = format!("{}{name}.{part}", self.prefix);
            let calibration = self.calibration.as_ref().filter(|calibration| calibration.has(&name));
            calibration.map(|calibration| calibration.get(&name, &[2, weight.dims[1]])).transpose()
        };
        Ok(Linear { ranges: calibrated("ranges")?, smoothing: calibrated("smoothing")?, weight, bias })
    }

    pub fn table(&self, name: &str, width: usize) -> Result<Table> {
        Ok(self.find(name, &[ANY, width])?.1)
    }
}

/// In a wanted shape: whatever the file has.
pub const ANY: usize = 0;
