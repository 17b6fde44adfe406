//! A layer's queries, keys and values, as heads.

use std::ops::Range;

use tensorhal::{Activation, Tensor};

use super::attention::Attention;
use super::pass::Pass;
use super::projection::Projected;
use crate::config::{LayerPart, Part};
use crate::{Config, Result};

pub(super) struct Heads<'a> {
    pass: &'a Pass<'a>,
    layer: usize,
    tokens: usize,
    projected: Projected,
}

impl<'a> Heads<'a> {
    pub(super) fn new(pass: &'a Pass<'a>, layer: usize, x: &Tensor) -> Result<Self> {
        let projected = pass.project(Part::Layer(layer, LayerPart::Qkv), x, Activation::None)?;
        Ok(Self { pass, layer, tokens: x.shape()[0], projected })
    }

    /// Each as `[tokens, heads, size]`, after any norm.
    pub(super) fn by_token(&self) -> Result<[Tensor; 3]> {
        let Config { heads, key_heads, has_qk_norms, .. } = *self.pass.model.local();
        let normed = |norm, x| {
            if has_qk_norms {
                self.pass.norm(Part::Layer(self.layer, norm), &x, None)
            } else {
                Ok(x)
            }
        };
        let q = normed(LayerPart::QueryNorm, self.slice_heads(0..heads)?)?;
        let k = normed(LayerPart::KeyNorm, self.slice_heads(heads..heads + key_heads)?)?;
        Ok([q, k, self.values()?])
    }

    /// Each as `[heads, tokens, size]`, after any norm and rotation.
    pub(super) fn rotated(&self, attention: &Attention<'_>) -> Result<[Tensor; 3]> {
        let Config { heads, key_heads, head_size, has_qk_norms, .. } = *self.pass.model.local();
        let rotated = |x: Tensor| attention.rotate(self.layer, x.transpose(0, 1)?);
        if has_qk_norms || !self.projected.is_in_one_group(0..(heads + key_heads) * head_size) {
            let [q, k, v] = self.by_token()?;
            return Ok([rotated(q)?, rotated(k)?, v.transpose(0, 1)?]);
        }
        // They are neighbours, so one launch rotates both.
        let both = rotated(self.slice_heads(0..heads + key_heads)?)?;
        Ok([both.slice(0, ..heads)?, both.slice(0, heads..)?, self.values()?.transpose(0, 1)?])
    }

    fn values(&self) -> Result<Tensor> {
        let Config { heads, key_heads, .. } = *self.pass.model.local();
        self.slice_heads(heads + key_heads..heads + 2 * key_heads)
    }

    fn slice_heads(&self, heads: Range<usize>) -> Result<Tensor> {
        let size = self.pass.model.config.head_size;
        let context = self.pass.scoped(Part::Layer(self.layer, LayerPart::Qkv));
        let columns = self.projected.columns(&context, heads.start * size..heads.end * size)?;
        Ok(columns.reshape(&[self.tokens, heads.len(), size])?)
    }
}
