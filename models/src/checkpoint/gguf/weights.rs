//! Encodes a checkpoint's weights for a GGUF file, one at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use tensorhal::{Context, DType, Quantization, Tensor};

use crate::adapter::{FittedPair, LoraPair, MergeLoss, SavedWeight};
use crate::architecture::Family;
use crate::architecture::gguf::{DIVISORS, GgufArchitecture};
use crate::checkpoint::recipe::Recipe;
use crate::config::{Kind, Parameter, Part, ShardSlice};
use crate::error::require;
use crate::files::gguf::OutputTensor;
use crate::files::{Stored, StoredType};
use crate::mixture::scheme_for;
use crate::transformer::matches_saved_weight;
use crate::{Adapter, Checkpoint, Config, Error, Result, overflow};

/// A weight is adapted and rounded about this many elements at a time.
const BATCH_ELEMENTS: usize = 1 << 20;

pub(super) enum Content {
    Divisors(Vec<f32>),
    Piece(WeightPiece),
}

pub(super) struct WeightPiece {
    parameter: Parameter,
    /// Its place among the parameter's pieces.
    index: usize,
    rows: Range<usize>,
    interleaves_halves: bool,
}

pub(super) struct WeightEncoder<'a> {
    checkpoint: &'a Checkpoint,
    context: &'a Context,
    /// The checkpoint's configuration, untied if the adapter needs that.
    config: Config,
    /// The adapter's factors, by the part and the first row that they change.
    updates: BTreeMap<(Part, usize), &'a LoraPair>,
    /// The last parameter read, kept because the next piece may be of the same one.
    cached: Option<(Parameter, Tensor)>,
    /// What rounding loses of the adapter, in the weights that are not quantised.
    pub(super) loss: MergeLoss,
}

impl<'a> WeightEncoder<'a> {
    pub(super) fn new(
        checkpoint: &'a Checkpoint,
        context: &'a Context,
        adapter: Option<&'a Adapter>,
    ) -> Result<Self> {
        let mut config = checkpoint.config.clone();
        let mut updates = BTreeMap::new();
        if let Some(adapter) = adapter {
            let fitted = adapter.fit(&config, |saved_weight| {
                stores_same_weight(checkpoint, context, saved_weight)
            })?;
            for FittedPair { part, rows, pair } in fitted {
                config.is_tied &= !matches!(part, Part::WordEmbeddings | Part::OutputLayer);
                updates.insert((part, rows.start), pair);
            }
        }
        Ok(Self { checkpoint, context, config, updates, cached: None, loss: MergeLoss::default() })
    }

    pub(super) fn outputs(
        &self,
        GgufArchitecture { architecture, divisors, .. }: GgufArchitecture,
        dtype: DType,
        scheme: Option<Quantization>,
    ) -> Result<Vec<OutputTensor<Content>>> {
        let config = &self.config;
        let mut outputs = Vec::from_iter(divisors.map(|divisors| OutputTensor {
            name: DIVISORS.to_owned(),
            stored_type: StoredType::Native(DType::F32),
            shape: vec![divisors.len()],
            key: Content::Divisors(divisors),
        }));
        for (parameter @ (part, _), whole) in config.parameters() {
            let pieces = Family::of(config).pieces(config, parameter).into_iter();
            let named = architecture.tensor_names(parameter).into_iter().zip(pieces);
            for (index, (name, rows)) in named.map(|(name, piece)| (name, piece.rows)).enumerate() {
                // llama.cpp adds and multiplies element by element only in `f32`.
                let stored_type = if whole.len() == 1 || part == Part::PositionEmbeddings {
                    StoredType::Native(DType::F32)
                } else {
                    let scheme = scheme.and_then(|asked| scheme_for(config, part, &rows, asked));
                    scheme.map_or(StoredType::Native(dtype), StoredType::Quantized)
                };
                let shape = [&[rows.len()], &whole[1..]].concat();
                let interleaves_halves = architecture.interleaves_halves(part, index);
                let piece = WeightPiece { parameter, index, rows, interleaves_halves };
                let is_requantized = matches!(stored_type, StoredType::Quantized(_))
                    && self.blocks_of(&piece).is_some();
                require!(
                    !is_requantized || self.update_of(&piece).is_none(),
                    "an adapter cannot be merged into {name}, which is quantised and would be again: \
                     rounding would lose most of it; merge it into the float model and quantise that"
                );
                outputs.push(OutputTensor { name, stored_type, shape, key: Content::Piece(piece) });
            }
        }
        Ok(outputs)
    }

    /// Whether `output` comes from quantised blocks that cannot be copied unchanged.
    pub(super) fn dequantizes(&self, output: &OutputTensor<Content>) -> bool {
        let Content::Piece(piece) = &output.key else { return false };
        self.blocks_of(piece).is_some() && self.kept_blocks(piece, &output.stored_type).is_none()
    }

    pub(super) fn bytes(&mut self, output: &OutputTensor<Content>) -> Result<Vec<u8>> {
        let piece = match &output.key {
            Content::Divisors(all) => {
                return Ok(all.iter().flat_map(|x| x.to_le_bytes()).collect());
            }
            Content::Piece(piece) => piece,
        };
        let mut bytes = Vec::new();
        if let Some(blocks) = self.kept_blocks(piece, &output.stored_type) {
            bytes.resize(blocks.bytes(), 0);
            blocks.read_into(&mut bytes)?;
        } else {
            self.encode(output, piece, &mut bytes)?;
        }
        if piece.interleaves_halves {
            let row_bytes = bytes.len() / piece.rows.len();
            let half = self.config.head_size / 2;
            let heads =
                bytes.chunks(2 * half * row_bytes).map(|head| head.split_at(half * row_bytes));
            let pairs =
                heads.flat_map(|(one, other)| one.chunks(row_bytes).zip(other.chunks(row_bytes)));
            bytes = pairs.flat_map(<[_; 2]>::from).collect::<Vec<_>>().concat();
        }
        Ok(bytes)
    }

    /// The stored piece, if it is quantised. Only GGUF files are, and they split parameters into
    /// the same pieces as the export.
    fn blocks_of(&self, piece: &WeightPiece) -> Option<&'a Stored> {
        let stored = recipe(self.checkpoint, piece.parameter).pieces.get(piece.index)?;
        stored.quantization().map(|_| stored)
    }

    fn kept_blocks(&self, piece: &WeightPiece, wanted: &StoredType) -> Option<&'a Stored> {
        let stored = self.blocks_of(piece).filter(|_| self.update_of(piece).is_none())?;
        (stored.quantization().map(StoredType::Quantized).as_ref() == Some(wanted))
            .then_some(stored)
    }

    fn update_of(
        &self,
        &WeightPiece { parameter: (part, kind), ref rows, .. }: &WeightPiece,
    ) -> Option<&'a LoraPair> {
        self.updates.get(&(part, rows.start)).copied().filter(|_| kind == Kind::Weight)
    }

    /// In `f32`, with its rows in transformers' order.
    fn read_f32(&mut self, parameter @ (part, kind): Parameter) -> Result<Tensor> {
        if let Some((_, tensor)) = self.cached.as_ref().filter(|(cached, _)| *cached == parameter) {
            return Ok(tensor.clone());
        }
        self.cached = None;
        self.context.release_memory()?;
        let mut tensor = read_f32(self.checkpoint, self.context, parameter)?;
        if self.config.has_zero_centered_norms && part.is_norm() && kind == Kind::Weight {
            tensor = self.context.add_scalar(&tensor, 1.0)?;
        }
        Ok(self.cached.insert((parameter, tensor)).1.clone())
    }

    fn encode(
        &mut self,
        output: &OutputTensor<Content>,
        piece: &WeightPiece,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let OutputTensor { name, stored_type, .. } = output;
        let context = self.context;
        let floats = self.read_f32(piece.parameter)?.slice(0, piece.rows.clone())?;
        let update = self.update_of(piece).map(|pair| pair.load_f32(context)).transpose()?;
        let rows = piece.rows.len();
        let step = BATCH_ELEMENTS.div_ceil(floats.elements() / rows);
        for batch in (0..rows).step_by(step).map(|start| start..rows.min(start + step)) {
            let stored = floats.slice(0, batch.clone())?;
            let change =
                update.as_ref().map(|[up, down]| context.matmul(&up.slice(0, batch)?, down));
            let change = change.transpose()?;
            let values =
                change.as_ref().map_or(Ok(stored.clone()), |it| context.add(&stored, it))?;
            bytes.extend(match *stored_type {
                StoredType::Quantized(scheme) => context
                    .quantize(&values, scheme)
                    .map_err(|error| Error::input(format!("{name}: {error}")))?
                    .to_quantized_bytes()?,
                StoredType::Native(dtype) => {
                    overflow::check_tensor(context, name, &values, dtype)?;
                    let rounded = context.cast(&values, dtype)?;
                    if let Some(change) = &change {
                        self.loss.add(context, &stored, &rounded, change)?;
                    }
                    rounded.to_bytes()?
                }
                _ => unreachable!("only floats and blocks are planned"),
            });
        }
        Ok(())
    }
}

fn recipe(checkpoint: &Checkpoint, parameter @ (part, _): Parameter) -> &Recipe {
    checkpoint.recipes.get(&parameter).unwrap_or_else(|| checkpoint.recipe_of_weight(part))
}

fn read_f32(checkpoint: &Checkpoint, context: &Context, parameter: Parameter) -> Result<Tensor> {
    let recipe = recipe(checkpoint, parameter);
    checkpoint.assemble(context, parameter.0, recipe)
}

pub(in crate::checkpoint) fn stores_same_weight(
    checkpoint: &Checkpoint,
    context: &Context,
    saved_weight: SavedWeight<'_>,
) -> Result<bool> {
    let recipe = recipe(checkpoint, saved_weight.parameter);
    let groups = match recipe.quantization() {
        Some(_) => recipe.pieces.iter().map(|piece| piece.load(context)).collect::<Result<_>>()?,
        None => vec![read_f32(checkpoint, context, saved_weight.parameter)?],
    };
    let whole = ShardSlice::whole(saved_weight.piece.rows.end);
    matches_saved_weight(context, &groups, &whole, recipe.pieces[0].dtype()?, saved_weight)
}
