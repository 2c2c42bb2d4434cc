//! Safetensors weights, read lazily, with LoRA adapters merged in as they are read.

use std::path::Path;
use std::sync::Arc;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::compute::graph::{Linear, Weight};
use crate::{Error, Result};

const ADAPTER_VERSION: &str = "1";
/// In an adapter, the LoRA update `NAME.lora_b · NAME.lora_a` is added to the tensor `NAME`.
const LORA_SUFFIXES: [&str; 2] = [".lora_a", ".lora_b"];
/// In an expected shape, a dimension that may have any size.
pub const ANY: usize = 0;
/// An adapter may also hold the reader's output layer, which no published model has.
pub const READER_HEAD: &str = "reader.head";

type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// One file of a model's weights.
struct Shard {
    bytes: Bytes,
    /// The offset of the tensor data, which follows the header.
    start: usize,
    header: Metadata,
}

impl Shard {
    fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static, file: &str) -> Result<Self> {
        let (length, header) = SafeTensors::read_metadata(bytes.as_ref())
            .map_err(|error| Error::Model(format!("the model file {file} is damaged ({error})")))?;
        Ok(Self { bytes: Arc::new(bytes), start: size_of::<u64>() + length, header })
    }

    fn mmap(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path).map_err(Error::at(path))?;
        // SAFETY: the hub's cache and `deploy` replace files and never rewrite one in place, and docs/models.md asks
        // the same of a user's folder.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.map_err(Error::at(path))?;
        Self::new(bytes, &path.to_string_lossy())
    }
}

/// A model's tensors, or those under one prefix.
#[derive(Clone)]
pub struct Weights {
    /// Never empty.
    shards: Arc<[Shard]>,
    file: Arc<str>,
    /// A hash of the contents, which goes into the cache keys of graphs.
    pub hash: Arc<str>,
    prefix: String,
    adapter: Option<Arc<Self>>,
    /// Quantisation statistics: `LAYER.ranges` and `LAYER.smoothing` for each linear layer that was calibrated.
    calibration: Option<Arc<Self>>,
}

/// An embedding table: a matrix whose rows are converted to f32 as they are looked up.
#[derive(Clone)]
pub struct EmbeddingTable {
    bytes: Bytes,
    start: usize,
    dtype: Dtype,
    pub rows: usize,
    pub width: usize,
}

impl EmbeddingTable {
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
    fn from_shards(shards: Vec<Shard>, file: &str, hash: &str) -> Self {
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
        Ok(Self::from_shards(vec![Shard::new(bytes, file)?], file, hash))
    }

    /// Memory-maps a model's shards. `paths` must not be empty.
    pub fn mmap(paths: &[&Path], hash: &str) -> Result<Self> {
        let shards = paths.iter().map(|path| Shard::mmap(path)).collect::<Result<_>>()?;
        Ok(Self::from_shards(shards, &paths[0].to_string_lossy(), hash))
    }

    /// Reads a whole file into memory, for a user's small file that training may overwrite while it is in use.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(Error::at(path))?;
        let hash = crate::cache::key(&[&bytes]);
        Self::new(bytes, &path.to_string_lossy(), &hash)
    }

    /// Attaches an adapter, whose tensors either replace those of the same name or are LoRA updates to them.
    pub fn adapted(self, adapter: Self, repository: &str) -> Result<Self> {
        let refuse = |why: String| Err(Error::Model(format!("the adapter {} cannot be used: {why}", adapter.file)));
        let version = adapter.metadata("version");
        if version != ADAPTER_VERSION {
            return refuse(format!("its version is {version}, and this release reads {ADAPTER_VERSION}"));
        }
        let tuned_for = adapter.metadata("repository");
        if tuned_for != repository {
            return refuse(format!("it was tuned for {tuned_for}, not {repository}"));
        }
        for name in adapter.shards[0].header.tensors().keys().filter(|name| !name.starts_with(READER_HEAD)) {
            let base_name = LORA_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
            if !self.has(base_name) {
                return refuse(format!("the model has nothing that {name} belongs to"));
            }
        }
        Ok(Self { hash: format!("{}{}", self.hash, adapter.hash).into(), adapter: Some(Arc::new(adapter)), ..self })
    }

    /// Attaches the quantisation statistics that models/training/calibrate.py wrote, if there are any.
    pub fn calibrated(self, calibration: Option<Self>) -> Self {
        Self { calibration: calibration.map(Arc::new), ..self }
    }

    /// A value from the file's metadata, or `"none"` if the key is absent.
    pub fn metadata(&self, key: &str) -> &str {
        self.shards[0].header.metadata().as_ref().and_then(|all| all.get(key)).map_or("none", String::as_str)
    }

    /// The number of parameters.
    pub fn parameter_count(&self) -> u64 {
        let tensors = self.shards.iter().flat_map(|shard| shard.header.tensors().into_values());
        tensors.map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum()
    }

    fn info(&self, full_name: &str) -> Option<(&Shard, &TensorInfo)> {
        self.shards.iter().find_map(|shard| Some((shard, shard.header.info(full_name)?)))
    }

    fn has(&self, name: &str) -> bool {
        self.info(&format!("{}{name}", self.prefix)).is_some()
    }

    /// A view of the tensors whose names start with `name.`.
    pub fn scoped(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    fn find(&self, name: &str, expected: &[usize]) -> Result<(Vec<usize>, EmbeddingTable)> {
        let name = format!("{}{name}", self.prefix);
        let invalid = |what| Error::Model(format!("{name} in {} {what}", self.file));
        let (shard, info) = self.info(&name).ok_or_else(|| invalid("is missing".to_string()))?;
        let fits = info.shape.len() == expected.len()
            && info
                .shape
                .iter()
                .zip(expected)
                .all(|(&found, &expected)| found > 0 && (expected == ANY || found == expected));
        if !fits || !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(invalid(format!(
                "is {:?} {:?}, where floats of {expected:?} are needed",
                info.dtype, info.shape
            )));
        }
        let start = shard.start + info.data_offsets.0;
        let rows = info.shape[0];
        let width = info.shape[1..].iter().product();
        Ok((info.shape.clone(), EmbeddingTable { bytes: shard.bytes.clone(), start, dtype: info.dtype, rows, width }))
    }

    /// The tensor `name`, which must have this shape, with any adapter applied.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let (dims, table) = self.find(name, shape)?;
        let name = format!("{}{name}", self.prefix);
        let EmbeddingTable { rows, width, .. } = table;
        let [a_name, b_name] = LORA_SUFFIXES.map(|suffix| format!("{name}{suffix}"));
        match &self.adapter {
            Some(adapter) if adapter.has(&name) => adapter.get(&name, &dims),
            Some(adapter) if adapter.has(&a_name) || adapter.has(&b_name) => {
                let lora_a = adapter.get(&a_name, &[ANY, width])?;
                let rank = lora_a.dims[0];
                let lora_b = adapter.get(&b_name, &[rows, rank])?;
                Ok(Weight::new(&dims, move || {
                    let mut values = table.values(0, rows);
                    let lora_a = lora_a.values();
                    let lora_b = lora_b.values();
                    for (row, b_row) in values.chunks_mut(width).zip(lora_b.chunks(rank)) {
                        for (b, a_row) in b_row.iter().zip(lora_a.chunks(width)) {
                            row.iter_mut().zip(a_row).for_each(|(value, a)| *value += b * a);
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

    /// A linear layer of shape `[outputs, inputs]`, with its quantisation statistics if it was calibrated.
    pub fn linear(&self, name: &str, shape: [usize; 2]) -> Result<Linear> {
        let (weight, bias) = self.layer(name, &shape)?;
        let statistics = |part: &str| {
            let name = format!("{}{name}.{part}", self.prefix);
            let calibration = self.calibration.as_ref().filter(|calibration| calibration.has(&name));
            calibration.map(|calibration| calibration.get(&name, &[2, weight.dims[1]])).transpose()
        };
        Ok(Linear { ranges: statistics("ranges")?, smoothing: statistics("smoothing")?, weight, bias })
    }

    /// The embedding table `name`. No adapter is applied to it.
    pub fn table(&self, name: &str, width: usize) -> Result<EmbeddingTable> {
        Ok(self.find(name, &[ANY, width])?.1)
    }
}
