//! Setting and reading a transformer's parameters.

use std::ops::Range;

use tensorhal::{Context, DType, Format, Quantization, Tensor};

use super::Transformer;
use crate::config::{Kind, LayerPart, Parameter, Part, QkvOrder};
use crate::error::require;
use crate::{
    Affine, EmbeddingParameters, Error, ExtraNormParameters, LayerParameters, LmHeadParameters,
    ModelSetter, Result, TaskHeadParameters, overflow,
};

impl Transformer {
    /// `None` if the configuration has no such parameter. A tied output layer gives the embedding.
    pub(crate) fn optional(&self, parameter @ (part, kind): Parameter) -> Result<Option<&Tensor>> {
        if parameter == (Part::OutputLayer, Kind::Weight) && self.config.is_tied {
            return self.optional((Part::WordEmbeddings, kind));
        }
        let tensor = self.parameters.get(&parameter);
        require!(
            tensor.is_some() || self.config.shape_of(parameter).is_none(),
            "the parameter {part}.{kind} was never set"
        );
        Ok(tensor)
    }

    pub(crate) fn weight(&self, part: Part) -> Result<&Tensor> {
        self.optional((part, Kind::Weight))?
            .ok_or_else(|| Error::input(format!("this model has no {part}")))
    }

    /// Some rows of a parameter that the model has: their blocks, or else floats in ND.
    pub(crate) fn rows_of(&self, parameter: Parameter, rows: Range<usize>) -> Result<Tensor> {
        let whole = self.optional(parameter)?.expect("the configuration has the parameter");
        Ok(self.context.contiguous(whole)?.slice(0, rows)?)
    }

    /// That of what [`rows_of`](Self::rows_of) gives.
    #[allow(dead_code)]
    pub(crate) fn scheme_of(&self, parameter: Parameter, _: &Range<usize>) -> Option<Quantization> {
        self.parameters.get(&parameter)?.quantization()
    }

    /// What a norm multiplies by.
    pub(super) fn gamma(&self, norm: Part) -> Result<&Tensor> {
        self.offset_gammas.get(&norm).map_or_else(|| self.weight(norm), Ok)
    }

    fn set(&mut self, given: impl IntoIterator<Item = (Part, Affine)>) -> Result<()> {
        self.set_with_order(given, QkvOrder::Stacked)
    }

    /// Everything is checked, and then converted, before anything is changed.
    fn set_with_order(
        &mut self,
        given: impl IntoIterator<Item = (Part, Affine)>,
        order: QkvOrder,
    ) -> Result<()> {
        let mut arguments = Vec::new();
        for (part, Affine { weight, bias }) in given {
            let present = [(Kind::Weight, weight), (Kind::Bias, bias)].into_iter();
            arguments.extend(present.filter_map(|(kind, tensor)| Some(((part, kind), tensor?))));
        }
        for (parameter @ (part, kind), tensor) in &arguments {
            let (dtype, actual) = (tensor.dtype(), tensor.shape());
            let expected = self.config.shape_of(*parameter);
            let expected =
                expected.ok_or_else(|| Error::input(format!("this model has no {part}.{kind}")))?;
            require!(
                expected == actual,
                "{part}.{kind}: expected shape {expected:?}, got {actual:?}"
            );
            require!(dtype.is_float(), "{part}.{kind}: expected floats, got {dtype}");
        }
        let converted = arguments
            .into_iter()
            .map(|(parameter, tensor)| Ok((parameter, self.converted(parameter, tensor, order)?)));
        for (parameter @ (part, kind), tensor) in converted.collect::<Result<Vec<_>>>()? {
            if self.config.has_zero_centred_norms && part.is_norm() && kind == Kind::Weight {
                self.offset_gammas.insert(part, self.context.add_scalar(&tensor, 1.0)?);
            }
            match self.parameters.get(&parameter) {
                Some(existing) => self.set_tensor(existing, Some(&tensor))?,
                None => _ = self.parameters.insert(parameter, tensor),
            }
        }
        Ok(())
    }

    fn in_layer<const COUNT: usize>(
        &self,
        index: usize,
        parts: [(LayerPart, Affine); COUNT],
    ) -> Result<[(Part, Affine); COUNT]> {
        let layers = self.config.layers;
        require!(index < layers, "this model has {layers} layers, so none numbered {index}");
        Ok(parts.map(|(part, affine)| (Part::Layer(index, part), affine)))
    }

    /// An argument as the model keeps it, in memory that the caller has no handle on.
    fn converted(
        &self,
        parameter @ (part, kind): Parameter,
        tensor: Tensor,
        order: QkvOrder,
    ) -> Result<Tensor> {
        let context = &self.context;
        let transferred = context.transfer(&tensor)?;
        overflow::check_tensor(context, &format!("{part}.{kind}"), &transferred, self.dtype)?;
        let converted = context.contiguous(&context.cast(&transferred, self.dtype)?)?;
        drop((tensor, transferred));
        let stacked =
            self.config.reorder_qkv(context, part, converted, order, QkvOrder::Stacked)?;
        self.kept_form(parameter, stacked)
    }

    pub(super) fn kept_form(&self, parameter: Parameter, mut tensor: Tensor) -> Result<Tensor> {
        if self.is_multiplied(parameter) {
            tensor = self.context.pack(&tensor)?;
        }
        Ok(if tensor.format() == Format::Packed { tensor } else { self.context.unshare(tensor)? })
    }

    /// Rows can be looked up in a packed table too, so a tied one is kept only in that form.
    fn is_multiplied(&self, (part, kind): Parameter) -> bool {
        let is_output =
            part == Part::WordEmbeddings && self.config.is_tied && self.config.has_output_layer;
        kind == Kind::Weight && !part.is_norm() && (!part.is_embedding() || is_output)
    }
}

impl ModelSetter for Transformer {
    fn context(&self) -> &Context {
        &self.context
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn has_position_embeddings(&self) -> bool {
        self.config.rope.is_none()
    }

    fn set_embeddings(&mut self, embeddings: EmbeddingParameters) -> Result<()> {
        let EmbeddingParameters { word, position, token_type, norm } = embeddings;
        self.set([
            (Part::WordEmbeddings, Affine::new(word, None)),
            (Part::PositionEmbeddings, Affine::new(position, None)),
            (Part::TokenTypeEmbeddings, Affine::new(token_type, None)),
            (Part::EmbeddingNorm, norm),
        ])
    }

    fn set_output_word_embeddings(&mut self, table: Affine) -> Result<()> {
        let part = if self.config.is_tied { Part::WordEmbeddings } else { Part::OutputLayer };
        self.set([
            (part, Affine::new(table.weight, None)),
            (Part::OutputLayer, Affine::new(None, table.bias)),
        ])
    }

    fn set_layer(&mut self, index: usize, layer: LayerParameters) -> Result<()> {
        let order = if layer.is_qkv_stacked { QkvOrder::Stacked } else { QkvOrder::Interleaved };
        let parts = [
            (LayerPart::AttentionNorm, layer.attention_norm),
            (LayerPart::Qkv, layer.qkv),
            (LayerPart::Projection, layer.projection),
            (LayerPart::MlpNorm, layer.mlp_norm),
            (LayerPart::Fc1, layer.fc1),
            (LayerPart::Fc2, layer.fc2),
        ];
        self.set_with_order(self.in_layer(index, parts)?, order)
    }

    fn takes_stacked_qkv(&self) -> bool {
        true
    }

    fn set_extra_norms(&mut self, index: usize, norms: ExtraNormParameters) -> Result<()> {
        let parts = [
            (LayerPart::QueryNorm, norms.query_norm),
            (LayerPart::KeyNorm, norms.key_norm),
            (LayerPart::AttentionOutputNorm, norms.attention_output_norm),
            (LayerPart::MlpOutputNorm, norms.mlp_output_norm),
        ];
        self.set(self.in_layer(index, parts)?)
    }

    fn set_final_norm(&mut self, norm: Affine) -> Result<()> {
        self.set([(Part::FinalNorm, norm)])
    }

    fn set_output_layer(&mut self, layer: Affine) -> Result<()> {
        require!(
            !self.config.is_tied || layer.weight.is_none(),
            "a tied output layer has no weight of its own; \
             set_output_word_embeddings sets the shared one"
        );
        self.set([(Part::OutputLayer, layer)])
    }

    fn set_pooler(&mut self, pooler: Affine) -> Result<()> {
        self.set([(Part::Pooler, pooler)])
    }

    fn set_lm_head(&mut self, head: LmHeadParameters) -> Result<()> {
        let LmHeadParameters { dense, norm } = head;
        self.set([(Part::LmHeadDense, dense), (Part::LmHeadNorm, norm)])
    }

    fn set_binary_head(&mut self, head: Affine) -> Result<()> {
        self.set([(Part::BinaryHead, head)])
    }

    fn set_task_head(&mut self, head: TaskHeadParameters) -> Result<()> {
        self.set([(Part::TaskDense, head.dense), (Part::TaskOutput, head.output)])
    }
}
