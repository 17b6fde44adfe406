//! `paged_attention`: causal attention over keys and values that lie in pages.

use tensorhal::Causal;

use super::attention::{Options, attention};
use super::prelude::*;
use crate::generate::Paged;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PagedAttention {
    scale: Option<f64>,
    window: Option<usize>,
    soft_cap: Option<f64>,
}

fn longest_sequence(inputs: &Inputs<'_>) -> usize {
    inputs.get("key_lengths").data.into_iter().fold(0.0, f64::max) as usize
}

impl Operation for PagedAttention {
    const NAME: &str = "paged_attention";
    const INPUTS: &[&str] = &["q", "k", "v", "page_table", "key_lengths"];
    const OPTIONAL_INPUTS: &[&str] = &[];
    const OUTPUTS: &[&str] = &["y"];
    const JUDGING: Judging = super::attention::Attention::JUDGING;
    const FUSIONS: &[Fusion] = &[Fusion::PagedAttention];
    /// One query, as in decoding, and any number with a window, a soft cap, both or neither.
    const VARIANTS: usize = 2;
    const CLAUSES: &[Clauses] = &[clauses::paged::paged_attention];

    fn call(&self, context: &Context, inputs: &Uploaded<'_>) -> Result<Vec<Tensor>> {
        let operands = ["q", "k", "v"].map(|name| inputs.get(name));
        let call =
            context.paged_attention(operands, inputs.get("page_table"), inputs.get("key_lengths"));
        Ok(vec![call.scale(self.scale).window(self.window).soft_cap(self.soft_cap).run()?])
    }

    fn reference(&self, inputs: &Inputs<'_>) -> Vec<Values> {
        let table = inputs.get("page_table");
        let longest = longest_sequence(inputs);
        let in_order = |name| {
            let pages = inputs.get(name);
            let batches = table.shape[0];
            let key_heads = pages.shape[1];
            let page_size = pages.shape[2];
            let rows = (0..batches * key_heads * longest).flat_map(|row| {
                let batch = row / longest / key_heads;
                let head = row / longest % key_heads;
                let key = row % longest;
                let page = table.row(batch)[key / page_size] as usize;
                pages.row((page * key_heads + head) * page_size + key % page_size)
            });
            let shape = vec![batches, key_heads, longest, pages.width()];
            Values { shape, data: rows.copied().collect() }
        };
        let &Self { scale, window, soft_cap } = self;
        let causal = Causal::BottomRight;
        let options = Options { scale, causal, window, soft_cap, ..Options::default() };
        vec![attention(inputs, &[inputs.get("q"), in_order("k"), in_order("v")], options)]
    }

    /// Each sequence gets its own copy of the pages that it shares, padded to the longest.
    fn intermediate_elements(&self, inputs: &Inputs<'_>) -> usize {
        let [k, v, table] = ["k", "v", "page_table"].map(|name| inputs.shape(name));
        let sizes = [table[0], k[1], longest_sequence(inputs), k[3].saturating_add(v[3])];
        sizes.into_iter().fold(1, usize::saturating_mul)
    }

    fn generate(builder: &mut CaseBuilder<'_>, variant: usize) -> Value {
        let dtype = builder.dtype(&FLOATS);
        let page_size = builder.page_size();
        let head_size =
            if builder.flag() { builder.head_size() } else { builder.size(&[64, 128, 256]) };
        // A case stays quick if it has either large pages or many.
        let is_small = |limit| !builder.is_for_gradients() && page_size * head_size <= limit;
        let most_sequences = if is_small(4096) { 3 } else { 2 };
        let most_pages = if is_small(512) { 9 } else { most_sequences };
        let length = |builder: &mut CaseBuilder<'_>| {
            let edge = page_size * (1 + builder.below(most_pages));
            builder.pick(&[edge, edge - 1, edge + 1 - page_size, 0, edge - page_size / 3, 2])
        };
        let lengths: Vec<_> =
            (0..=builder.below(most_sequences)).map(|_| length(builder)).collect();
        let key_heads = if page_size * head_size > 2048 { 1 } else { builder.few() };
        let paged = Paged {
            lengths: &lengths,
            page_size,
            heads: key_heads * builder.pick(&[1, 2, 3, 4]),
            key_heads,
            queries: if variant == 0 { 1 } else { builder.size(&[2, 1, 1, 3, 5, 17]) },
            head_size,
            value_size: if builder.below(8) == 7 { builder.head_size() } else { head_size },
            spare_columns: builder.pick(&[0, 1]),
            shares_first_page: builder.rarely(),
            index_dtypes: [(); 2].map(|()| builder.pick(&[DType::I32, DType::I32, DType::I64])),
            salt: builder.below(256) as u64,
        };
        paged.add_to(builder, dtype);
        if builder.rarely() {
            Self::INPUTS.iter().for_each(|name| builder.randomize_layout(name));
        }
        let mut attrs = json!({"scale": builder.pick(&[None, None, Some(0.05), Some(-0.1)])});
        if variant == 1 {
            let windows = [2, 1, page_size, page_size + 1, 33];
            attrs["window"] = builder.flag().then(|| builder.pick(&windows)).into();
            attrs["soft_cap"] = builder.pick(&[None, None, Some(1.5), Some(50.0)]).into();
        }
        attrs
    }
}
