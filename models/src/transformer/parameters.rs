//! Setting and reading a transformer's parameters.

use tensorhal::{Context, DType, Tensor};

use super::Transformer;
use crate::config::{Kind, LayerPart, Parameter, Part, QkvOrder};
use crate::error::require;
use crate::{
    Affine, EmbeddingParameters, Error, ExtraNormParameters, LayerParameters, LmHeadParameters,
    ModelSetter, Result, TaskHeadParameters,
};

impl Transformer {
    /// Its groups of rows, or none if the configuration has no such parameter. A tied output layer
    /// gives the embedding.
    pub(super) fn groups(&self, parameter @ (part, kind): Parameter) -> Result<&[Tensor]> {
        if parameter == (Part::OutputLayer, Kind::Weight) && self.config.is_tied {
            return self.groups((Part::WordEmbeddings, kind));
        }
        let groups = self.parameters.get(&parameter);
        require!(
            groups.is_some() || self.shape_of(parameter).is_none(),
            "the parameter {part}.{kind} was never set"
        );
        Ok(groups.map_or(&[], Vec::as_slice))
    }

    /// The groups of rows of a weight that the model must have.
    pub(super) fn weight(&self, part: Part) -> Result<&[Tensor]> {
        let groups = self.groups((part, Kind::Weight))?;
        require!(!groups.is_empty(), "this model has no {part}");
        Ok(groups)
    }

    /// What a norm multiplies by.
    pub(super) fn gamma(&self, norm: Part) -> Result<&Tensor> {
        self.offset_gammas.get(&norm).map_or_else(|| Ok(&self.weight(norm)?[0]), Ok)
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
        for (part, Affine { weight, bias, mut weight_parts }) in given {
            require!(
                weight_parts.is_empty() || (part.is_fused() && weight.is_none()),
                "{part}: only qkv and fc1 take weight_parts, and only in place of a weight"
            );
            weight_parts.extend(weight);
            let both =
                [((part, Kind::Weight), weight_parts), ((part, Kind::Bias), Vec::from_iter(bias))];
            arguments.extend(both.into_iter().filter(|(_, tensors)| !tensors.is_empty()));
        }
        arguments.iter().try_for_each(|(parameter, tensors)| self.check(*parameter, tensors))?;
        let converted = arguments.into_iter().map(|(parameter, tensors)| {
            Ok((parameter, self.convert_argument(parameter, tensors, order)?))
        });
        for (parameter @ (part, kind), groups) in converted.collect::<Result<Vec<_>>>()? {
            if self.config.has_zero_centered_norms && part.is_norm() && kind == Kind::Weight {
                self.offset_gammas.insert(part, self.context.add_scalar(&groups[0], 1.0)?);
            }
            match (self.parameters.get(&parameter).map(Vec::as_slice), &groups[..]) {
                (Some([old]), [new]) if old.quantization().or(new.quantization()).is_none() => {
                    self.set_tensor(old, Some(new))?
                }
                _ => _ = self.parameters.insert(parameter, groups),
            }
        }
        Ok(())
    }

    fn check(&self, parameter @ (part, kind): Parameter, tensors: &[Tensor]) -> Result<()> {
        let expected = self.shape_of(parameter);
        let expected =
            expected.ok_or_else(|| Error::input(format!("this model has no {part}.{kind}")))?;
        let shapes: Vec<_> = tensors.iter().map(Tensor::shape).collect();
        let fits = shapes.iter().all(|shape| shape.get(1..) == Some(&expected[1..]))
            && shapes.iter().map(|shape| shape[0]).sum::<usize>() == expected[0];
        let actual = || shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>();
        require!(fits, "{part}.{kind}: expected shape {expected:?}, got {}", actual().join(" + "));
        for dtype in tensors.iter().map(Tensor::dtype) {
            require!(dtype.is_float(), "{part}.{kind}: expected floats, got {dtype}");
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

    fn set_output_word_embeddings(&mut self, mut table: Affine) -> Result<()> {
        let bias = table.bias.take();
        let part = if self.config.is_tied { Part::WordEmbeddings } else { Part::OutputLayer };
        self.set([(part, table), (Part::OutputLayer, Affine::new(None, bias))])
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

    fn takes_quantized_weights(&self) -> bool {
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
