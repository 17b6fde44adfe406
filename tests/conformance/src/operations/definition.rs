//! What the kit must know about an operation, and the type-erased forms that the rest of it uses.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tensorhal::{Context, Fusion, Result, Tensor};

use super::options;
use crate::clauses::{ClauseCase, Clauses};
use crate::generate::CaseBuilder;
use crate::reference::values::Values;
use crate::reference::{Inputs, Rounding};
use crate::tolerance::Scale;
use crate::uploaded::Uploaded;

/// One operation. The type that implements this holds its options, as a case file spells them.
pub(super) trait Operation:
    DeserializeOwned + Debug + Send + Sync + RefUnwindSafe + 'static
{
    /// The name in a case file, and of the check.
    const NAME: &str;
    const INPUTS: &[&str];
    const OPTIONAL_INPUTS: &[&str];
    /// In the order in which `call` and `reference` return them.
    const OUTPUTS: &[&str];
    const JUDGING: Judging;
    /// The fusions that the first variants need, in order. Empty for a primitive.
    const FUSIONS: &[Fusion];
    /// Each variant, such as one unary function, gets its own cases, so none is left to luck.
    const VARIANTS: usize;
    /// The functions that add its fixed cases. Most are in [`crate::clauses`].
    const CLAUSES: &[Clauses];
    const GRADIENTS: Gradients = Gradients::ByDifferences;

    /// Runs the operation on a device.
    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>>;

    /// The outputs by the formula, under the rules of [`crate::reference`]. The case is valid.
    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values>;

    /// How many values the reference holds along the way, if they can far outnumber its inputs and
    /// outputs. The case is valid.
    fn intermediate_elements(&self, _: &Inputs<'_>) -> usize {
        0
    }

    /// Adds the inputs of a variant to `builder`, and returns its options. The order of the choices
    /// fixes what a seed draws.
    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value;

    /// For the leading outputs, the most that each element moves if intermediate values are
    /// rounded. There are none unless reduced precision permits that.
    fn rounding_errors(&self, _: &Inputs<'_>, _: Rounding) -> Vec<Values> {
        Vec::new()
    }

    /// With [`Gradients::ByFormula`], the gradient of each float input, given those of the outputs,
    /// such as `gradient.y`.
    fn gradients(&self, _: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        Vec::new()
    }

    /// The leading outputs that these options ask for.
    fn outputs(&self) -> &'static [&'static str] {
        Self::OUTPUTS
    }

    /// Refuses options that the type alone would let through, and says why.
    fn check_options(_given: &Map<String, Value>) -> Result<(), String> {
        Ok(())
    }

    /// Does the work that a replay neither times nor counts, such as building a layer.
    fn prepare<'a>(&'a self, _: &Context, inputs: &'a Uploaded<'a>) -> Result<Prepared<'a>> {
        Ok(Box::new(move |context| self.call(context, inputs)))
    }
}

/// How an operation's gradients are checked.
#[derive(Clone, Copy)]
pub(crate) enum Gradients {
    /// It has no input that a tape can watch, or the tape refuses it.
    Absent,
    /// In small random cases, against a finite difference of the reference for each element.
    ByDifferences,
    /// Also at sizes that reach every path of a kernel, against a formula that differences confirm.
    ByFormula {
        /// The fusion that a device lists if it has a kernel for the backward pass.
        fusion: Option<Fusion>,
        clauses: Clauses,
    },
}

/// A call that is ready to run, any number of times.
pub(crate) type Prepared<'a> = Box<dyn FnMut(&Context) -> Result<Vec<Tensor>> + 'a>;

/// How the outputs of an operation are compared with its reference.
pub(crate) struct Judging {
    pub(crate) scale: Scale,
    /// Expected floats are kept in `f32`, unless the operation's whole job is to round them.
    pub(crate) expects_output_dtype: bool,
    /// Whether a correct device may round intermediate values to the output's 16-bit type.
    pub(crate) rounds_intermediates: bool,
    /// The input whose very bits `y` must have, if their types are the same.
    pub(crate) keeps_bits_of: Option<&'static str>,
}

impl Judging {
    pub(super) const USUAL: Self = Self {
        scale: Scale::Whole,
        expects_output_dtype: false,
        rounds_intermediates: false,
        keeps_bits_of: None,
    };
}

/// An [`Operation`] before it has options: its name, and how its cases are read and drawn.
pub(crate) struct Family {
    pub(crate) op: &'static str,
    pub(crate) fusions: &'static [Fusion],
    pub(crate) variants: usize,
    clauses: &'static [Clauses],
    pub(crate) gradients: Gradients,
    pub(crate) generate: fn(&mut CaseBuilder<'_>, usize) -> Value,
    pub(super) parse: fn(&str) -> crate::Result<Arc<dyn AnyOperation>>,
    pub(super) check_options: fn(&Map<String, Value>) -> Result<(), String>,
}

impl Family {
    pub(super) const fn of<T: Operation>() -> Self {
        Self {
            op: T::NAME,
            fusions: T::FUSIONS,
            variants: T::VARIANTS,
            clauses: T::CLAUSES,
            gradients: T::GRADIENTS,
            generate: T::generate,
            parse: options::parse_as::<T>,
            check_options: T::check_options,
        }
    }

    /// The same operation, with other random cases and clauses.
    pub(super) const fn drawing(
        self,
        variants: usize,
        generate: fn(&mut CaseBuilder<'_>, usize) -> Value,
        clauses: &'static [Clauses],
    ) -> Self {
        Self { variants, generate, clauses, ..self }
    }

    pub(super) const fn with_gradients(self, gradients: Gradients) -> Self {
        Self { gradients, ..self }
    }

    /// Its fixed cases, the plainest first.
    pub(crate) fn clause_cases(&self) -> Vec<ClauseCase> {
        let mut list = Vec::new();
        self.clauses.iter().for_each(|add| add(&mut list));
        list
    }

    /// The fixed cases of its backward pass.
    pub(crate) fn backward_clause_cases(&self) -> Vec<ClauseCase> {
        let mut list = Vec::new();
        if let Gradients::ByFormula { clauses, .. } = self.gradients {
            clauses(&mut list);
        }
        list
    }
}

/// An [`Operation`] with its options, as a case holds it. A trait with constants cannot be `dyn`.
///
/// The bounds keep the auto traits of the public [`Case`](crate::Case).
pub(crate) trait AnyOperation: Debug + Send + Sync + RefUnwindSafe {
    /// The names of the required inputs, and of the optional ones.
    fn inputs(&self) -> (&'static [&'static str], &'static [&'static str]);
    fn outputs(&self) -> &'static [&'static str];
    fn judging(&self) -> Judging;
    fn prepare<'a>(&'a self, context: &Context, inputs: &'a Uploaded<'a>) -> Result<Prepared<'a>>;
    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values>;
    fn intermediate_elements(&self, inputs: &Inputs<'_>) -> usize;
    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values>;
    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)>;
}

impl<T: Operation> AnyOperation for T {
    fn inputs(&self) -> (&'static [&'static str], &'static [&'static str]) {
        (T::INPUTS, T::OPTIONAL_INPUTS)
    }

    fn outputs(&self) -> &'static [&'static str] {
        Operation::outputs(self)
    }

    fn judging(&self) -> Judging {
        T::JUDGING
    }

    fn prepare<'a>(&'a self, context: &Context, inputs: &'a Uploaded<'a>) -> Result<Prepared<'a>> {
        Operation::prepare(self, context, inputs)
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        Operation::reference(self, inputs)
    }

    fn intermediate_elements(&self, inputs: &Inputs<'_>) -> usize {
        Operation::intermediate_elements(self, inputs)
    }

    fn rounding_errors(&self, inputs: &Inputs<'_>, rounding: Rounding) -> Vec<Values> {
        Operation::rounding_errors(self, inputs, rounding)
    }

    fn gradients(&self, inputs: &Inputs<'_>) -> Vec<(&'static str, Values)> {
        Operation::gradients(self, inputs)
    }
}
