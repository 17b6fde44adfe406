//! Convolution over one axis or two.

use tensorhal_hal::{DType, Format, Fusion, Op, Result, Sweep, TensorDesc};

use super::setters;
use crate::execute::Call;
use crate::operations::matmul::Transpose;
use crate::{Context, Padding, Tensor, check};

/// The most elements of patches that the decomposition holds at once, unless one position has more.
const PATCH_ELEMENTS: usize = 16 << 20;

/// As in PyTorch, the weight is not flipped. Sums are taken in `f32` or wider.
impl Context {
    /// The convolution of `x [B, C, L]` with `weight [O, C / groups, K]`, which is `[B, O, Lo]`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[1, 1, 4], &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let weight = cpu.tensor(&[1, 1, 3], &[1.0f32, 10.0, 100.0])?;
    /// let y = cpu.conv1d(&x, &weight).stride([2]).padding([1]).run()?;
    /// assert_eq!(y.to_vec::<f32>()?, [210.0, 432.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn conv1d<'a>(&'a self, x: &'a Tensor, weight: &'a Tensor) -> ConvolutionCall<'a, 1> {
        ConvolutionCall::new(self, x, weight)
    }

    /// The convolution of `x [B, C, H, W]` with `weight [O, C / groups, Kh, Kw]`, which is
    /// `[B, O, Ho, Wo]`.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[1, 1, 2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let weight = cpu.tensor(&[1, 1, 2, 1], &[1.0f32, 10.0])?;
    /// assert_eq!(cpu.conv2d(&x, &weight).run()?.to_vec::<f32>()?, [31.0, 42.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn conv2d<'a>(&'a self, x: &'a Tensor, weight: &'a Tensor) -> ConvolutionCall<'a, 2> {
        ConvolutionCall::new(self, x, weight)
    }
}

/// A call of [`Context::conv1d`] or [`Context::conv2d`]. Options have a value for each of `AXES`.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct ConvolutionCall<'a, const AXES: usize> {
    context: &'a Context,
    x: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
    stride: [usize; AXES],
    padding: [usize; AXES],
    dilation: [usize; AXES],
    groups: usize,
}

impl<'a, const AXES: usize> ConvolutionCall<'a, AXES> {
    const NAME: &'static str = if AXES == 1 { "conv1d" } else { "conv2d" };

    fn new(context: &'a Context, x: &'a Tensor, weight: &'a Tensor) -> Self {
        let stride = [1; AXES];
        let padding = [0; AXES];
        let dilation = [1; AXES];
        Self { context, x, weight, bias: None, stride, padding, dilation, groups: 1 }
    }

    setters! {
        /// `[O]`, added to each output channel.
        bias: impl Into<Option<&'a Tensor>>;
        /// The distance between successive positions of the weight. The default is 1.
        stride: [usize; AXES];
        /// The zeros at each end. The default is none, and [`Context::pad`] gives other kinds.
        padding: [usize; AXES];
        /// The spacing between the weight's elements (its taps). The default is 1.
        dilation: [usize; AXES];
        /// Cuts the input and output channels into this many separate convolutions.
        groups: usize;
    }

    /// Computes the result. An axis has `(L + 2·padding - dilation·(K - 1) - 1) / stride + 1`
    /// positions, and must have at least one.
    pub fn run(self) -> Result<Tensor> {
        let Self { context, bias, groups, .. } = self;
        context.operation(Self::NAME, || {
            let result = context.output(self.x.dtype(), &self.validate()?)?;
            // A 1-D convolution runs as a 2-D one of height 1.
            let planar = |tensor: &Tensor| match AXES {
                1 => context.to_format(tensor, Format::Nd)?.unsqueeze(2),
                _ => Ok(tensor.clone()),
            };
            let x = planar(self.x)?;
            let weight = planar(self.weight)?;
            let y = planar(&result)?;
            let down = if AXES == 1 { Sweep::new(1, 0, 1) } else { self.sweep(0) };
            let sweeps = [down, self.sweep(AXES - 1)];
            let inputs = [Some(&x), Some(&weight), bias];
            let outputs = [&y];
            let call = Call::new(Op::convolution(sweeps, groups), &inputs, &outputs);
            context.dispatch_fused(Fusion::Convolution, call, || {
                self.decompose([&x, &weight, &y], sweeps)
            })?;
            Ok(result)
        })
    }

    fn sweep(self, axis: usize) -> Sweep {
        Sweep::new(self.stride[axis], self.padding[axis], self.dilation[axis])
    }

    /// The shape of the result.
    fn validate(self) -> Result<Vec<usize>> {
        let Self { x, weight, groups, .. } = self;
        check::float("x", x.dtype())?;
        check::dtype("weight", weight, x.dtype())?;
        check::positive("groups", groups)?;
        let (sizes, taps) = if AXES == 1 { ("L", "K") } else { ("H, W", "Kh, Kw") };
        if x.rank() != AXES + 2 || !x.shape()[1].is_multiple_of(groups) {
            let expected = format!("[B, C, {sizes}] with C a multiple of {groups}");
            return Err(check::wrong_shape("x", expected, x));
        }
        let group_channels = x.shape()[1] / groups;
        if weight.rank() != AXES + 2
            || weight.shape()[1] != group_channels
            || !weight.shape()[0].is_multiple_of(groups)
            || weight.shape()[2..].contains(&0)
        {
            let expected = format!("[O, {group_channels}, {taps}] with O a multiple of {groups}");
            return Err(check::wrong_shape("weight", expected, weight));
        }
        check::operand("bias", self.bias, x.dtype(), &weight.shape()[..1])?;

        let mut shape = vec![x.shape()[0], weight.shape()[0]];
        for axis in 0..AXES {
            let sweep = self.sweep(axis);
            let taps = weight.shape()[2 + axis];
            check::positive("stride", sweep.stride)?;
            check::positive("dilation", sweep.dilation)?;
            shape.push(sweep.positions(x.shape()[2 + axis], taps).ok_or_else(|| {
                let Sweep { padding, dilation, .. } = sweep;
                let expected = format!(
                    "with room on axis {} for {taps} taps {dilation} apart, given {padding} of padding",
                    2 + axis
                );
                check::wrong_shape("x", expected, x)
            })?);
        }
        Ok(shape)
    }

    /// Copies out the patch under each position, a band of them at a time, and multiplies.
    fn decompose(self, [x, weight, y]: [&Tensor; 3], sweeps: [Sweep; 2]) -> Result<()> {
        let Self { context, groups, .. } = self;
        let [batch, filters, rows, columns] = check::sizes("y", y, "[B, O, Ho, Wo]")?;
        let depth = weight.elements() / filters;
        let patches = self.patches([x, weight, y], sweeps)?;
        let weight = context.contiguous(weight)?.reshape(&[groups, filters / groups, depth])?;
        let bias = self.bias.map(|bias| bias.reshape(&[filters, 1, 1])).transpose()?;

        let positions = (PATCH_ELEMENTS / (batch * groups).saturating_mul(depth.max(1))).max(1);
        let height = (positions / columns).max(1);
        let width = positions.min(columns);
        for top in (0..rows).step_by(height) {
            for left in (0..columns).step_by(width) {
                let band = |whole: &Tensor| {
                    let down = whole.slice(-2, top..rows.min(top + height))?;
                    down.slice(-1, left..columns.min(left + width))
                };
                let y = band(y)?;
                let count = y.shape()[2] * y.shape()[3];
                let patches = context.contiguous(&band(&patches)?)?;
                let patches = patches.reshape(&[batch, groups, depth, count])?;
                let sums = context.output(DType::F32, &[batch, groups, filters / groups, count])?;
                context.matmul_into(&sums, &weight, &patches, Transpose::No)?;
                context
                    .assign(&y, &context.add_wide(&sums.reshape(y.shape())?, &[bias.as_ref()])?)?;
            }
        }
        Ok(())
    }

    /// The view `[B, C, Kh, Kw, Ho, Wo]` of the padded input, whose patches overlap.
    fn patches(self, [x, weight, y]: [&Tensor; 3], sweeps: [Sweep; 2]) -> Result<Tensor> {
        let padded = match sweeps.map(|sweep| [sweep.padding; 2]) {
            [[0, 0], [0, 0]] => self.context.to_format(x, Format::Nd)?,
            widths => self.context.pad(x, &widths, Padding::Constant(0.0))?,
        };
        let own = padded.strides().expect("the tensor is ND");
        let shape = [&x.shape()[..2], &weight.shape()[2..], &y.shape()[2..]].concat();
        let [down, across] = sweeps;
        let steps = [1, 1, down.dilation, across.dilation, down.stride, across.stride];
        // An axis of size 1 never takes its step, which may be too large to multiply.
        let strides: [_; 6] = std::array::from_fn(|axis| match shape[axis] {
            0 | 1 => 0,
            _ => steps[axis] * own[[0, 1, 2, 3, 2, 3][axis]],
        });
        Ok(padded.view(TensorDesc::strided(x.dtype(), &shape, &strides)?, 0))
    }
}
