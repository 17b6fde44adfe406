//! Works out the revision that a call needs, so that it is kept from an older device.

use crate::signature::Presence;
use crate::{DeviceInfo, Fusions, Op, OpDesc, Quantization, Revision, TensorDesc};

impl OpDesc {
    /// The lowest revision that can express this call.
    ///
    /// A slot counts even when it is empty, because an older device may have room for no more
    /// slots than it knows. Leave new ones off the end to reach such a device.
    pub fn revision(&self) -> Revision {
        let signature = self.op().signature();
        let inputs = signature.inputs.iter().take(self.inputs().len());
        let outputs = signature.outputs.iter().take(self.outputs().len());
        let of_slots = inputs.chain(outputs).map(|slot| match slot.presence {
            Presence::Required => signature.since,
            Presence::Optional(since) => since,
        });
        let of_operands = self.operands().map(TensorDesc::revision);
        let of_options = [self.op().options_revision(), self.precision().since()];
        of_slots.chain(of_operands).chain(of_options).fold(signature.since, Revision::max)
    }

    /// The reason to decline this call on behalf of a device of `revision`, if it is too new.
    #[doc(hidden)]
    pub fn too_new_for(&self, revision: Revision) -> Option<String> {
        let needed = self.revision();
        if needed == Revision::NEVER {
            return Some("it is a custom operation".to_owned());
        }
        (needed > revision)
            .then(|| format!("it was written for revision {revision}, and this needs {needed}"))
    }
}

impl TensorDesc {
    /// The lowest revision that has its type, its format and its quantisation.
    #[doc(hidden)]
    pub fn revision(&self) -> Revision {
        let of_blocks = self.quantization().map_or(Revision::FIRST, Quantization::since);
        self.dtype().since().max(self.format().since()).max(of_blocks)
    }
}

impl Op {
    /// No pattern here ends in `..`, so a new option does not compile until it has a revision. The
    /// options that came with their operation need no more than its own, which the table gives.
    fn options_revision(&self) -> Revision {
        match *self {
            Self::Unary(function) => function.since(),
            Self::Binary(function) => function.since(),
            Self::Reduce { reduction, axis: _ } => reduction.since(),
            Self::Activation(activation)
            | Self::GatedActivation(activation)
            | Self::ActivationGradient(activation)
            | Self::Linear { activation } => activation.since(),
            Self::Math(function) => function.since(),
            Self::Attention { scale: _, causal, dropout: _, window, soft_cap } => {
                match (window, soft_cap) {
                    (None, None) => causal.since(),
                    _ => causal.since().max(Revision::CONVOLUTION_AND_SORT),
                }
            }
            Self::AttentionGradient { scale: _, causal, dropout: _, window: _, soft_cap: _ } => {
                causal.since()
            }
            Self::Copy
            | Self::Fill { value: _ }
            | Self::Arange
            | Self::Select
            | Self::Matmul { transpose_b: _ }
            | Self::Gather { axis: _ }
            | Self::Scatter { axis: _ }
            | Self::RandomUniform
            | Self::RandomKeep(_)
            | Self::Softmax { axis: _ }
            | Self::LayerNorm { eps: _ }
            | Self::RmsNorm { eps: _ }
            | Self::ResidualAdd { ranks: _ }
            | Self::Rope { interleaved: _ }
            | Self::Dropout(_)
            | Self::Convolution { sweeps: _, groups: _ }
            | Self::Sort { axis: _, descending: _ }
            | Self::CumulativeSum { axis: _ }
            | Self::ScatterAdd { axis: _ }
            | Self::GatherElements { axis: _ }
            | Self::PagedAttention { scale: _, window: _, soft_cap: _ }
            | Self::RopeAndCache { interleaved: _ }
            | Self::LayerNormGradient { eps: _ }
            | Self::RmsNormGradient { eps: _ }
            | Self::CrossEntropy
            | Self::Custom { name: _, id: _ } => Revision::FIRST,
        }
    }
}

impl DeviceInfo {
    /// Without whatever is newer than its revision. A device that lists `DType::ALL` or
    /// `Fusions::all()` means those that its author knew.
    #[doc(hidden)]
    #[must_use]
    pub fn within_its_revision(mut self) -> Self {
        self.dtypes.retain(|dtype| dtype.since() <= self.revision);
        self.formats.retain(|format| format.since() <= self.revision);
        let known = self.fusions.iter().filter(|fusion| fusion.since() <= self.revision);
        self.fusions = known.fold(Fusions::none(), Fusions::with);
        self
    }
}
