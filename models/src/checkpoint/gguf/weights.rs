//! A checkpoint's weights as a GGUF file is to have them, made one at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use tensorhal::{Context, DType, Quantization, Tensor};

use crate::adapter::{Copied, Fitted, MergeLoss, Pair};
use crate::architecture::Family;
use crate::architecture::gguf::{DIVISORS, Described};
use crate::checkpoint::recipe::Recipe;
use crate::config::{Cut, Kind, Parameter, Part};
use crate::error::require;
use crate::files::gguf::Planned;
use crate::files::{Stored, StoredType};
use crate::mixture::scheme_for;
use crate::transformer::holds;
use crate::{Adapter, Checkpoint, Config, Error, Result, overflow};

/// A weight is adapted and rounded about this many elements at a time.
const BAND_ELEMENTS: usize = 1 << 20;

pub(super) enum Content {
    Divisors(Vec<f32>),
    Piece(Piece),
}

pub(super) struct Piece {
    parameter: Parameter,
    /// Its place among the parameter's pieces.
    index: usize,
    rows: Range<usize>,
    pairs_rows: bool,
}

pub(super) struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    context: &'a Context,
    /// The checkpoint's, unless the adapter unties it.
    config: Config,
    /// The adapter's factors, by the part and the first row that they change.
    updates: BTreeMap<(Part, usize), &'a Pair>,
    /// The parameter that was read last, which may have more pieces to give.
    held: Option<(Parameter, Tensor)>,
    /// In the weights that stay floats.
    pub(super) loss: MergeLoss,
}

impl<'a> Weights<'a> {
    pub(super) fn new(
        checkpoint: &'a Checkpoint,
        context: &'a Context,
        adapter: Option<&'a Adapter>,
    ) -> Result<Self> {
        let mut config = checkpoint.config.clone();
        let mut updates = BTreeMap::new();
        if let Some(adapter) = adapter {
            let fitted = adapter.fit(&config, |copied| is_held(checkpoint, context, copied))?;
            for Fitted { part, rows, pair } in fitted {
                config.is_tied &= !matches!(part, Part::WordEmbeddings | Part::OutputLayer);
                updates.insert((part, rows.start), pair);
            }
        }
        Ok(Self { checkpoint, context, config, updates, held: None, loss: MergeLoss::default() })
    }

    pub(super) fn plan(
        &self,
        Described { architecture, divisors, .. }: Described,
        dtype: DType,
        scheme: Option<Quantization>,
    ) -> Result<Vec<Planned<Content>>> {
        let config = &self.config;
        let mut plan = Vec::from_iter(divisors.map(|divisors| Planned {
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
                let pairs_rows = architecture.pairs_rows(part, index);
                let piece = Piece { parameter, index, rows, pairs_rows };
                let is_requantized = matches!(stored_type, StoredType::Quantized(_))
                    && self.blocks_of(&piece).is_some();
                require!(
                    !is_requantized || self.update_of(&piece).is_none(),
                    "an adapter cannot be merged into {name}, which is quantised and would be again: \
                     rounding would lose most of it; merge it into the float model and quantise that"
                );
                plan.push(Planned { name, stored_type, shape, key: Content::Piece(piece) });
            }
        }
        Ok(plan)
    }

    /// Whether it is made from blocks that cannot be kept as they are.
    pub(super) fn decodes(&self, planned: &Planned<Content>) -> bool {
        let Content::Piece(piece) = &planned.key else { return false };
        self.blocks_of(piece).is_some() && self.kept_blocks(piece, &planned.stored_type).is_none()
    }

    pub(super) fn bytes(&mut self, planned: &Planned<Content>) -> Result<Vec<u8>> {
        let piece = match &planned.key {
            Content::Divisors(all) => {
                return Ok(all.iter().flat_map(|x| x.to_le_bytes()).collect());
            }
            Content::Piece(piece) => piece,
        };
        let mut bytes = Vec::new();
        if let Some(blocks) = self.kept_blocks(piece, &planned.stored_type) {
            bytes.resize(blocks.bytes(), 0);
            blocks.read_into(&mut bytes)?;
        } else {
            self.encode(planned, piece, &mut bytes)?;
        }
        if piece.pairs_rows {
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

    /// Only a GGUF file has blocks, and its pieces are these pieces.
    fn blocks_of(&self, piece: &Piece) -> Option<&'a Stored> {
        let stored = recipe(self.checkpoint, piece.parameter).pieces.get(piece.index)?;
        stored.quantization().map(|_| stored)
    }

    fn kept_blocks(&self, piece: &Piece, wanted: &StoredType) -> Option<&'a Stored> {
        let stored = self.blocks_of(piece).filter(|_| self.update_of(piece).is_none())?;
        (stored.quantization().map(StoredType::Quantized).as_ref() == Some(wanted))
            .then_some(stored)
    }

    fn update_of(
        &self,
        &Piece { parameter: (part, kind), ref rows, .. }: &Piece,
    ) -> Option<&'a Pair> {
        self.updates.get(&(part, rows.start)).copied().filter(|_| kind == Kind::Weight)
    }

    /// In `f32`, with its rows in transformers' order.
    fn widened(&mut self, parameter @ (part, kind): Parameter) -> Result<Tensor> {
        if let Some((_, tensor)) = self.held.as_ref().filter(|(held, _)| *held == parameter) {
            return Ok(tensor.clone());
        }
        self.held = None;
        self.context.release_memory()?;
        let mut tensor = widened(self.checkpoint, self.context, parameter)?;
        if self.config.has_zero_centred_norms && part.is_norm() && kind == Kind::Weight {
            tensor = self.context.add_scalar(&tensor, 1.0)?;
        }
        Ok(self.held.insert((parameter, tensor)).1.clone())
    }

    fn encode(
        &mut self,
        planned: &Planned<Content>,
        piece: &Piece,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let Planned { name, stored_type, .. } = planned;
        let context = self.context;
        let floats = self.widened(piece.parameter)?.slice(0, piece.rows.clone())?;
        let update = self.update_of(piece).map(|pair| pair.widened(context)).transpose()?;
        let rows = piece.rows.len();
        let step = BAND_ELEMENTS.div_ceil(floats.elements() / rows);
        for band in (0..rows).step_by(step).map(|start| start..rows.min(start + step)) {
            let stored = floats.slice(0, band.clone())?;
            let change =
                update.as_ref().map(|[up, down]| context.matmul(&up.slice(0, band)?, down));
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

fn widened(checkpoint: &Checkpoint, context: &Context, parameter: Parameter) -> Result<Tensor> {
    let recipe = recipe(checkpoint, parameter);
    checkpoint.assemble(context, parameter.0, recipe)
}

pub(in crate::checkpoint) fn is_held(
    checkpoint: &Checkpoint,
    context: &Context,
    copied: Copied<'_>,
) -> Result<bool> {
    let recipe = recipe(checkpoint, copied.parameter);
    let groups = match recipe.quantization() {
        Some(_) => recipe.pieces.iter().map(|piece| piece.load(context)).collect::<Result<_>>()?,
        None => vec![widened(checkpoint, context, copied.parameter)?],
    };
    let whole = Cut::whole(copied.piece.rows.end);
    holds(context, &groups, &whole, recipe.pieces[0].dtype()?, copied)
}
