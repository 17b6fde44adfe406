//! Setting and reading a transformer's parameters.

use tensorhal::{Context, DType, Format, Tensor};

use super::Transformer;
use crate::error::require;
use crate::part::{Kind, LayerPart, Parameter, Part};
use crate::{
    Affine, EmbeddingParameters, Error, LayerParameters, LmHeadParameters, ModelSetter, Result,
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

    /// Everything is checked, and then converted, before anything is changed.
    fn set(&mut self, given: impl IntoIterator<Item = (Part, Affine)>) -> Result<()> {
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
            .map(|(parameter, tensor)| Ok((parameter, self.converted(parameter, tensor)?)));
        for (parameter, tensor) in converted.collect::<Result<Vec<_>>>()? {
            match self.parameters.get(&parameter) {
                Some(existing) => self.set_tensor(existing, Some(&tensor))?,
                None => _ = self.parameters.insert(parameter, tensor),
            }
        }
        Ok(())
    }

    /// An argument as the model keeps it, in memory that the caller has no handle on.
    fn converted(&self, parameter @ (part, _): Parameter, tensor: Tensor) -> Result<Tensor> {
        let context = &self.context;
        let converted =
            context.contiguous(&context.cast(&context.transfer(&tensor)?, self.dtype)?)?;
        drop(tensor);
        self.kept_form(parameter, self.in_own_order(part, converted)?)
    }

    /// From the order of rows that a setter takes.
    pub(crate) fn in_own_order(&self, part: Part, tensor: Tensor) -> Result<Tensor> {
        if !part.is_qkv() {
            return Ok(tensor);
        }
        let mut order: Vec<_> = (0..).zip(self.config.interleaved_rows()).collect();
        order.sort_by_key(|&(_, place)| place);
        let rows: Vec<i64> = order.into_iter().map(|(row, _)| row).collect();
        Ok(self.context.gather(&tensor, 0, &self.context.tensor(&[rows.len()], &rows)?)?)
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
        let layers = self.config.layers;
        require!(index < layers, "this model has {layers} layers, so none numbered {index}");
        let LayerParameters { attention_norm, qkv, projection, mlp_norm, fc1, fc2 } = layer;
        let parts = LayerPart::ALL.map(|part| Part::Layer(index, part));
        self.set(parts.into_iter().zip([attention_norm, qkv, projection, mlp_norm, fc1, fc2]))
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
}
