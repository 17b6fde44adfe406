//! The formula of attention's gradients, for `attention` and `multi_head_attention`.

use super::attention::{Options, for_each_query};
use super::linear::dot;
use super::prelude::*;

/// The gradients with respect to `q`, `k`, `v` and the mask. Without a mask, the last is empty.
pub(super) fn attention_gradients(
    inputs: &Inputs<'_>,
    [q, k, v]: &[Values; 3],
    dy: &Values,
    options: Options,
) -> [Values; 4] {
    let [mut dq, mut dk, mut dv] = [q, k, v].map(|x| x.map(|_, _| 0.0));
    let mask_shape = inputs.case.tensor("mask").map_or(vec![0], |mask| mask.shape().to_vec());
    let mut d_mask = Values::from_fn(mask_shape, |_| 0.0);
    let scores_shape = [q.shape[0], q.shape[1], q.shape[2], k.shape[2]];
    let scale = options.scale_for(q);
    for_each_query(inputs, q, k, options, &mut |row, first_key, weights| {
        let dy = dy.row(row);
        let first_score = row * scores_shape[3];
        let dropped = |key: usize, value| options.drop(value, first_score + key);
        let d_weight = |key| dropped(key, dot(dy, v.row(first_key + key)));
        let d_weights: Vec<_> = (0..weights.len()).map(d_weight).collect();
        let mean = dot(weights, &d_weights);
        for (key, (&weight, d_weight)) in weights.iter().zip(d_weights).enumerate() {
            let d_score = weight * (d_weight - mean);
            if !d_mask.data.is_empty() {
                let place = broadcast_index(first_score + key, &scores_shape, &d_mask.shape);
                d_mask.data[place] += d_score;
            }
            let query = q.row(row);
            let own_key = k.row(first_key + key);
            let of_cap = |cap: f64| 1.0 - (scale * dot(query, own_key) / cap).tanh().powi(2);
            let d_product = d_score * scale * options.soft_cap.map_or(1.0, of_cap);
            dq.add_to_row(row, d_product, own_key);
            dk.add_to_row(first_key + key, d_product, query);
            dv.add_to_row(first_key + key, dropped(key, weight), dy);
        }
    });
    [dq, dk, dv, d_mask]
}
