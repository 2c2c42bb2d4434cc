//! The pre-norm transformer block that SigLIP, CLIP, Llama and Whisper share, and the layers around it.

use super::weights::{ANY, Weights};
use crate::Result;
use crate::compute::graph::{Activation, Graph, Heads, PastKv, Value};

/// Applies the linear layer `name`, with its bias if it has one. `shape` is `[outputs, inputs]`.
pub fn linear(graph: &mut Graph, weights: &Weights, name: &str, x: Value, shape: [usize; 2]) -> Result<Value> {
    Ok(graph.linear(x, &weights.linear(name, shape)?, None))
}

/// Applies a [`linear`] layer and then an activation function.
pub fn linear_with_activation(
    graph: &mut Graph,
    weights: &Weights,
    name: &str,
    x: Value,
    shape: [usize; 2],
    activation: Activation,
) -> Result<Value> {
    Ok(graph.linear(x, &weights.linear(name, shape)?, Some(activation)))
}

/// A vision transformer's patch embedding: from pixels `[1, 3, size, size]` to tokens `[patch_embedding, width]`.
pub fn patch_embedding(
    graph: &mut Graph,
    weights: &Weights,
    pixels: Value,
    width: usize,
    size: usize,
    patch: usize,
) -> Result<Value> {
    let (weight, bias) = weights.layer("embeddings.patch_embedding", &[width, 3, patch, patch])?;
    graph.tokens = (size / patch).pow(2);
    let grid = graph.conv(pixels, &weight, bias.as_ref(), [patch as i64, 0, 1]);
    let columns = graph.reshape(grid, &[width as i64, -1]);
    Ok(graph.transpose(columns, &[1, 0]))
}

/// A stack of transformer blocks, with its hyperparameters as `config.json` gives them.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Transformer {
    #[serde(rename = "hidden_size")]
    pub width: usize,
    #[serde(rename = "num_attention_heads")]
    pub heads: usize,
    /// With grouped-query attention there are fewer key and value heads than query heads.
    #[serde(rename = "num_key_value_heads")]
    pub kv_heads: Option<usize>,
    #[serde(rename = "num_hidden_layers", default = "default_layers")]
    pub layers: usize,
    #[serde(rename = "layer_norm_eps", alias = "rms_norm_eps", default = "default_epsilon")]
    pub epsilon: f32,
    #[serde(rename = "hidden_act")]
    pub activation: Option<Activation>,
}

// SmolVLM's config.json leaves these to `transformers`' defaults.
fn default_layers() -> usize {
    12
}

fn default_epsilon() -> f32 {
    1e-6
}

/// The `vision_config` of a vision transformer.
#[derive(serde::Deserialize)]
pub struct VisionConfig {
    #[serde(flatten)]
    pub transformer: Transformer,
    pub patch_size: std::num::NonZeroUsize,
}

/// The variants of the block, which differ in their layers and in the names of their weights.
#[derive(Clone, Copy)]
pub enum BlockStyle<'a> {
    /// LayerNorm and a two-layer MLP.
    Clip,
    /// RMSNorm and a gated MLP (SwiGLU).
    Llama,
    /// The same layers as CLIP. Whisper's decoder adds cross-attention to the encoded audio, and passes each layer's
    /// KV cache for that.
    Whisper { cross_kv: Option<&'a [PastKv]> },
}

/// The names of a block's layers in the checkpoint.
struct LayerNames {
    attention_norm: &'static str,
    attention_out: &'static str,
    mlp_norm: &'static str,
    /// The MLP layer that the activation follows.
    mlp_in: &'static str,
    mlp_out: &'static str,
}

impl BlockStyle<'_> {
    fn layer_names(self) -> LayerNames {
        match self {
            Self::Clip => LayerNames {
                attention_norm: "layer_norm1",
                attention_out: "out_proj",
                mlp_norm: "layer_norm2",
                mlp_in: "fc1",
                mlp_out: "fc2",
            },
            Self::Whisper { .. } => LayerNames {
                attention_norm: "self_attn_layer_norm",
                attention_out: "out_proj",
                mlp_norm: "final_layer_norm",
                mlp_in: "fc1",
                mlp_out: "fc2",
            },
            Self::Llama => LayerNames {
                attention_norm: "input_layernorm",
                attention_out: "o_proj",
                mlp_norm: "post_attention_layernorm",
                mlp_in: "gate_proj",
                mlp_out: "down_proj",
            },
        }
    }

    /// The activation to use if `config.json` names none.
    fn default_activation(self) -> Activation {
        match self {
            Self::Clip => Activation::GeluPytorchTanh,
            Self::Whisper { .. } => Activation::Gelu,
            Self::Llama => Activation::Silu,
        }
    }
}

impl Transformer {
    pub fn head_shape(&self) -> Heads {
        let query_heads = self.heads.max(1);
        Heads { query_heads, kv_heads: self.kv_heads.unwrap_or(query_heads).max(1), head_dim: self.width / query_heads }
    }

    /// Applies the normalisation layer `name`: LayerNorm if it has a bias, and RMSNorm otherwise.
    pub fn norm(&self, graph: &mut Graph, weights: &Weights, name: &str, x: Value) -> Result<Value> {
        let (gain, bias) = weights.layer(name, &[self.width])?;
        Ok(graph.norm(x, &gain, bias.as_ref(), self.epsilon))
    }

    /// Applies every block to `x`, which is `[tokens, width]`, with no KV cache. `mask` is added to the attention
    /// scores.
    pub fn encode(
        &self,
        graph: &mut Graph,
        weights: &Weights,
        style: BlockStyle,
        x: Value,
        mask: Option<Value>,
    ) -> Result<Value> {
        self.blocks(graph, weights, style, x, |graph, _, qkv| graph.attention(self.head_shape(), qkv, mask))
    }

    /// Applies every block, with the caller's own self-attention. `attend` receives the layer's index and its queries,
    /// keys and values, so that it can apply RoPE or read a KV cache.
    pub fn blocks(
        &self,
        graph: &mut Graph,
        weights: &Weights,
        style: BlockStyle,
        x: Value,
        mut attend: impl FnMut(&mut Graph, usize, [Value; 3]) -> Value,
    ) -> Result<Value> {
        let width = self.width;
        let heads = self.head_shape();
        let mut x = graph.to_activation_type(x);
        let names = style.layer_names();
        let activation = self.activation.unwrap_or(style.default_activation());
        for layer in 0..self.layers {
            let block = weights.scoped(format!("layers.{layer}"));
            let attention = block.scoped("self_attn");
            let mlp = if let BlockStyle::Whisper { .. } = style { block.clone() } else { block.scoped("mlp") };

            let normed = self.norm(graph, &block, names.attention_norm, x)?;
            let mut project =
                |name, count: usize| linear(graph, &attention, name, normed, [count * heads.head_dim, width]);
            let qkv = [
                project("q_proj", heads.query_heads)?,
                project("k_proj", heads.kv_heads)?,
                project("v_proj", heads.kv_heads)?,
            ];
            let attended = attend(graph, layer, qkv);
            let attended = linear(graph, &attention, names.attention_out, attended, [width, width])?;
            x = graph.op("Add", &[x, attended]);

            if let BlockStyle::Whisper { cross_kv: Some(cross_kv) } = style {
                let normed = self.norm(graph, &block, "encoder_attn_layer_norm", x)?;
                let queries = linear(graph, &block, "encoder_attn.q_proj", normed, [width, width])?;
                let attended = graph.cached_attention(heads, queries, cross_kv[layer], None, None);
                let attended = linear(graph, &block, "encoder_attn.out_proj", attended, [width, width])?;
                x = graph.op("Add", &[x, attended]);
            }

            let normed = self.norm(graph, &block, names.mlp_norm, x)?;
            let mut hidden = linear_with_activation(graph, &mlp, names.mlp_in, normed, [ANY, width], activation)?;
            if let BlockStyle::Llama = style {
                let up = linear(graph, &mlp, "up_proj", normed, [ANY, width])?;
                hidden = graph.op("Mul", &[hidden, up]);
            }
            let mlp_output = linear(graph, &mlp, names.mlp_out, hidden, [width, ANY])?;
            x = graph.op("Add", &[x, mlp_output]);
        }
        Ok(x)
    }
}
