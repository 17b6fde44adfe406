//! Each family's modules for each part. Those of a layer are named from within the layer.

use crate::config::LayerPart::*;
use crate::config::Part::{self, *};

type Modules = &'static [&'static str];

pub(super) fn bert(part: Part) -> Modules {
    match part {
        WordEmbeddings => &["embeddings.word_embeddings"],
        PositionEmbeddings => &["embeddings.position_embeddings"],
        TokenTypeEmbeddings => &["embeddings.token_type_embeddings"],
        EmbeddingNorm => &["embeddings.LayerNorm"],
        Layer(_, Qkv) => &["attention.self.query", "attention.self.key", "attention.self.value"],
        Layer(_, Projection) => &["attention.output.dense"],
        Layer(_, AttentionNorm) => &["attention.output.LayerNorm"],
        Layer(_, Fc1) => &["intermediate.dense"],
        Layer(_, Fc2) => &["output.dense"],
        Layer(_, MlpNorm) => &["output.LayerNorm"],
        Pooler => &["pooler.dense"],
        LmHeadDense => &["cls.predictions.transform.dense"],
        LmHeadNorm => &["cls.predictions.transform.LayerNorm"],
        OutputLayer => &["cls.predictions.decoder"],
        BinaryHead => &["cls.seq_relationship"],
        TaskOutput => &["classifier"],
        _ => &[],
    }
}

pub(super) fn roberta(part: Part, classifies_tokens: bool) -> Modules {
    match part {
        LmHeadDense => &["lm_head.dense"],
        LmHeadNorm => &["lm_head.layer_norm"],
        OutputLayer => &["lm_head.decoder"],
        TaskDense => &["classifier.dense"],
        TaskOutput if !classifies_tokens => &["classifier.out_proj"],
        _ => bert(part),
    }
}

pub(super) fn distilbert(part: Part) -> Modules {
    match part {
        WordEmbeddings | PositionEmbeddings | EmbeddingNorm | TaskOutput => bert(part),
        Layer(_, Qkv) => &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
        Layer(_, Projection) => &["attention.out_lin"],
        Layer(_, AttentionNorm) => &["sa_layer_norm"],
        Layer(_, Fc1) => &["ffn.lin1"],
        Layer(_, Fc2) => &["ffn.lin2"],
        Layer(_, MlpNorm) => &["output_layer_norm"],
        LmHeadDense => &["vocab_transform"],
        LmHeadNorm => &["vocab_layer_norm"],
        OutputLayer => &["vocab_projector"],
        TaskDense => &["pre_classifier"],
        _ => &[],
    }
}

pub(super) fn gpt2(part: Part, classifies_tokens: bool) -> Modules {
    match part {
        WordEmbeddings => &["wte"],
        PositionEmbeddings => &["wpe"],
        Layer(_, AttentionNorm) => &["ln_1"],
        Layer(_, Qkv) => &["attn.c_attn"],
        Layer(_, Projection) => &["attn.c_proj"],
        Layer(_, MlpNorm) => &["ln_2"],
        Layer(_, Fc1) => &["mlp.c_fc"],
        Layer(_, Fc2) => &["mlp.c_proj"],
        FinalNorm => &["ln_f"],
        OutputLayer => &["lm_head"],
        TaskOutput if classifies_tokens => &["classifier"],
        TaskOutput => &["score"],
        _ => &[],
    }
}

pub(super) fn llama(part: Part) -> Modules {
    match part {
        WordEmbeddings => &["embed_tokens"],
        Layer(_, AttentionNorm) => &["input_layernorm"],
        Layer(_, Qkv) => &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        Layer(_, QueryNorm) => &["self_attn.q_norm"],
        Layer(_, KeyNorm) => &["self_attn.k_norm"],
        Layer(_, Projection) => &["self_attn.o_proj"],
        Layer(_, MlpNorm) => &["post_attention_layernorm"],
        Layer(_, Fc1) => &["mlp.gate_proj", "mlp.up_proj"],
        Layer(_, Fc2) => &["mlp.down_proj"],
        FinalNorm => &["norm"],
        OutputLayer => &["lm_head"],
        TaskOutput => &["score"],
        _ => &[],
    }
}

/// Gemma's `post_attention_layernorm` normalises attention's output. Llama's norm of that name
/// normalises the MLP's input.
pub(super) fn gemma(part: Part) -> Modules {
    match part {
        Layer(_, AttentionOutputNorm) => &["post_attention_layernorm"],
        Layer(_, MlpNorm) => &["pre_feedforward_layernorm"],
        Layer(_, MlpOutputNorm) => &["post_feedforward_layernorm"],
        _ => llama(part),
    }
}
