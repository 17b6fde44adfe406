//! `convolution`: over one axis or two, as the rank of `x` says.

use tensorhal::ErrorKind;
use tensorhal::calls::ConvolutionCall;

use super::prelude::*;

/// A list that is left out means its default on every axis.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Convolution {
    stride: Option<Vec<usize>>,
    padding: Option<Vec<usize>>,
    dilation: Option<Vec<usize>>,
    groups: Option<usize>,
}

impl Operation for Convolution {
    const NAME: &str = "convolution";
    const INPUTS: &[&str] = &["x", "weight"];
    const OPTIONAL_INPUTS: &[&str] = &["bias"];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = Judging::USUAL;
    const FUSIONS: &[Fusion] = &[Fusion::Convolution];
    /// Over one axis and over two; then the same with one channel in each group.
    const VARIANTS: usize = 4;
    const CLAUSES: &[Clauses] = &[clauses::convolution::convolution];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let x = inputs.get("x");
        let weight = inputs.get("weight");
        let bias = inputs.optional("bias");
        Ok(vec![match x.rank() {
            3 => self.run(context.conv1d(x, weight).bias(bias))?,
            _ => self.run(context.conv2d(x, weight).bias(bias))?,
        }])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let x = inputs.get("x");
        let weight = inputs.get("weight");
        let bias = inputs.optional("bias");
        let sizes = &x.shape[2..];
        let taps = &weight.shape[2..];
        let on = |list: &Option<Vec<usize>>, default, axis: usize| {
            list.as_ref().map_or(default, |list| list[axis])
        };
        let sweeps: Vec<_> = (0..sizes.len())
            .map(|axis| {
                [on(&self.stride, 1, axis), on(&self.padding, 0, axis), on(&self.dilation, 1, axis)]
            })
            .collect();
        let positions = sweeps.iter().enumerate().map(|(axis, [stride, padding, dilation])| {
            (sizes[axis] + 2 * padding - dilation * (taps[axis] - 1) - 1) / stride + 1
        });
        let positions: Vec<_> = positions.collect();
        // Where in a plane of `x` a tap lies at a position, unless it lies in the padding.
        let place = |mut position: usize, mut tap: usize| {
            let mut place = 0;
            let mut step = 1;
            for (axis, [stride, padding, dilation]) in sweeps.iter().enumerate().rev() {
                let padded = position % positions[axis] * stride + tap % taps[axis] * dilation;
                place += step * padded.checked_sub(*padding).filter(|&at| at < sizes[axis])?;
                position /= positions[axis];
                tap /= taps[axis];
                step *= sizes[axis];
            }
            Some(place)
        };
        let [plane, tap_count, position_count] =
            [sizes, taps, &positions].map(|axes| axes.iter().product::<usize>());
        let channels = x.shape[1];
        let filters = weight.shape[0];
        let group_channels = weight.shape[1];
        let group_filters = filters / self.groups.unwrap_or(1);
        vec![Values::from_fn([&[x.shape[0], filters], &positions[..]].concat(), |index| {
            let batch = index / position_count / filters;
            let filter = index / position_count % filters;
            let first_channel = batch * channels + filter / group_filters * group_channels;
            let mut sum = term_at(&bias, filter);
            for tap in 0..tap_count {
                let place = place(index % position_count, tap);
                for channel in 0..group_channels {
                    let value =
                        place.map_or(0.0, |at| x.data[(first_channel + channel) * plane + at]);
                    sum +=
                        value * weight.data[(filter * group_channels + channel) * tap_count + tap];
                }
            }
            sum
        })]
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let axes = 1 + variant % 2;
        let is_depthwise = variant >= 2;
        let (groups, group_channels, group_filters) = if is_depthwise {
            (builder.size(&[2, 5, 17]), 1, builder.pick(&[1, 1, 2]))
        } else {
            (builder.few(), builder.size(&[3, 1, 2, 8, 19]), builder.size(&[4, 1, 7, 13, 17]))
        };
        let mut x_shape = vec![builder.pick(&[1, 2]), groups * group_channels];
        let mut weight_shape = vec![groups * group_filters, group_channels];
        let mut strides = vec![];
        let mut paddings = vec![];
        let mut dilations = vec![];
        for _ in 0..axes {
            let taps = builder.pick(&[3, 1, 2, 4]);
            let padding = builder.pick(&[0, 1, 2, 5]);
            let dilation = builder.pick(&[1, 1, 2, 3]);
            let spare = builder.size(if axes == 1 {
                &[7, 0, 1, 16, 33, 290]
            } else {
                &[7, 0, 1, 2, 4, 17]
            });
            x_shape
                .push((dilation * (taps - 1) + 1usize).saturating_sub(2 * padding).max(1) + spare);
            weight_shape.push(taps);
            strides.push(builder.pick(&[1, 1, 2, 3]));
            paddings.push(padding);
            dilations.push(dilation);
        }
        let scale = builder.scale(dtype).min(300.0);
        builder.floats("x", dtype, &x_shape, scale);
        builder.floats("weight", dtype, &weight_shape, 0.5);
        if builder.flag() {
            builder.floats("bias", dtype, &weight_shape[..1], scale);
        }
        json!({"stride": strides, "padding": paddings, "dilation": dilations, "groups": groups})
    }
}

impl Convolution {
    fn run<const AXES: usize>(&self, call: ConvolutionCall<'_, AXES>) -> Result<Tensor> {
        let for_each_axis = |name, list: &Option<Vec<usize>>, default| {
            let Some(list) = list else { return Ok([default; AXES]) };
            list[..].try_into().map_err(|_| {
                let expected = format!("{AXES} values");
                let actual = format!("{list:?}");
                tensorhal::Error::mismatch(ErrorKind::InvalidOption, name, expected, actual)
            })
        };
        call.stride(for_each_axis("stride", &self.stride, 1)?)
            .padding(for_each_axis("padding", &self.padding, 0)?)
            .dilation(for_each_axis("dilation", &self.dilation, 1)?)
            .groups(self.groups.unwrap_or(1))
            .run()
    }
}
