//! Tokens from the top candidates and from whole rows, against a plain sort of everything.

use tensorhal::Tensor;
use tensorhal::layers::decoding::{DecoderShape, Logits, Rules, Sampling, Step};

use super::*;

const WIDE: usize = 700;
const ROWS: usize = 8;

/// Each token's logits are a row of a table: from flat to steep, and with many ties.
struct Table(Tensor);

impl Table {
    fn new(context: &Context) -> Self {
        let spreads = [0.0, 0.3, 1.0, 2.0, 3.0, 5.0, 8.0, 40.0].into_iter();
        let spreads = spreads.flat_map(|spread| [spread; WIDE]);
        let bell = noise(1).zip(noise(2)).map(|(a, b)| a + b);
        let values = spreads.zip(bell).map(|(spread, value)| spread * value);
        Self(array(DType::BF16, &[ROWS, WIDE], values).upload(context).unwrap())
    }
}

impl Decoder for Table {
    fn shape(&self) -> DecoderShape {
        DecoderShape::new(0, 1, 1, DType::F32)
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        let count = context.full(&[], DType::I32, ROWS as f64)?;
        let rows = context.remainder(&step.last_of_each(step.tokens())?, &count)?;
        context.gather(&self.0, 0, &rows)
    }
}

/// Adds to the logit of every `period`th token, from one that moves with the reply.
#[derive(Clone, Copy, Debug)]
struct Bias {
    period: usize,
    amount: f32,
}

impl Bias {
    fn tokens(self, length: usize) -> impl Iterator<Item = usize> {
        (length % self.period..WIDE).step_by(self.period)
    }
}

impl Rules for Bias {
    fn apply(&self, tokens: &[u32], _: usize, logits: &mut Logits) {
        for token in self.tokens(tokens.len()) {
            match self.amount < 0.0 {
                true => logits.lower(token as u32, |logit| logit + self.amount),
                false => logits.change(token as u32, |logit| logit + self.amount),
            }
        }
    }
}

fn by_sorting(logits: &[f32], sampling: &Sampling, draw: f64) -> u32 {
    let mut ranked = logits.to_vec();
    ranked.sort_by(|a, b| b.total_cmp(a));
    let floor = ranked[sampling.top_k.wrapping_sub(1).min(WIDE - 1)];
    if sampling.temperature == 0.0 {
        return logits.iter().position(|&logit| logit == ranked[0]).unwrap() as u32;
    }
    let weight = |logit: f32| (f64::from(logit - ranked[0]) / sampling.temperature).exp();
    let kept = (0..).zip(logits).filter(|&(_, &logit)| logit >= floor);
    let mut kept = Vec::from_iter(kept.map(|(token, &logit)| (token, weight(logit))));
    let reaching = |kept: &[(u32, f64)], share: f64| {
        let target = share * kept.iter().map(|it| it.1).sum::<f64>();
        let mut sum = 0.0;
        let has_reached = |(_, weight): &(u32, f64)| {
            sum += weight;
            sum >= target
        };
        kept.iter().position(has_reached).unwrap()
    };
    if sampling.top_p < 1.0 {
        kept.sort_by(|a, b| b.1.total_cmp(&a.1));
        kept.truncate(1 + reaching(&kept, sampling.top_p));
    }
    kept.retain(|&(_, weight)| weight >= sampling.min_p);
    kept[reaching(&kept, draw)].0
}

fn expected(table: &[f32], request: &Request, bias: Option<Bias>) -> Vec<u32> {
    let mut tokens = request.prompt.clone();
    for length in 1..=request.max_tokens {
        let mut logits = table[tokens[length - 1] as usize % ROWS * WIDE..][..WIDE].to_vec();
        if let Some(bias) = bias {
            bias.tokens(length).for_each(|token| logits[token] += bias.amount);
        }
        let bits = (request.sampling.generator)(request.sampling.seed, length - 1);
        let draw = ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        tokens.push(by_sorting(&logits, &request.sampling, draw));
    }
    tokens.split_off(1)
}

fn sampled_request(
    first: u32,
    (temperature, top_k, top_p, min_p): (f64, usize, f64, f64),
) -> Request {
    let mut request = Request::new([first], 12);
    let sampling = &mut request.sampling;
    sampling.temperature = temperature;
    sampling.top_k = top_k;
    sampling.top_p = top_p;
    sampling.min_p = min_p;
    sampling.seed = first.into();
    request
}

#[test]
fn a_seed_gives_the_same_tokens_from_candidates_or_whole_rows_on_every_device() {
    // The temperature, `top_k`, `top_p` and `min_p`.
    let settings = [
        (0.0, 0, 1.0, 0.0),
        (1.0, 0, 1.0, 0.0),
        (0.4, 0, 1.0, 0.0),
        (0.7, 0, 0.9, 0.0),
        (1.5, 0, 0.5, 0.0),
        (1.0, 0, 1.0, 0.05),
        (1.0, 0, 0.95, 0.01),
        (1.0, 40, 1.0, 0.0),
        (2.0, 200, 0.8, 0.1),
        // These ask for whole rows, and so their neighbours get those too.
        (1.0, 300, 0.9, 0.0),
        (1e-40, 0, 0.9, 0.0),
    ];
    let biases = [(2, -3.0), (3, f32::NEG_INFINITY), (300, 6.0)];
    let biases = biases.map(|(period, amount)| Some(Bias { period, amount }));
    let cases = settings.into_iter().flat_map(|it| [None].into_iter().chain(biases).zip([it; 4]));
    let mut requests = Vec::new();
    let mut want = Vec::new();
    let table = floats(&Table::new(&cpu()).0);
    for (first, (bias, settings)) in (0..).zip(cases) {
        let mut request = sampled_request(first, settings);
        request.rules = bias.map(|bias| Arc::new(bias) as _);
        want.push(expected(&table, &request, bias));
        requests.push(request);
    }
    for context in devices() {
        // A stand-in is slow to sort.
        let every = if context.device() == "cpu" { 1 } else { 13 };
        let requests = Vec::from_iter(requests.iter().step_by(every).cloned());
        let want = Vec::from_iter(want.iter().step_by(every).cloned());
        let model = Table::new(context);
        let options = small_pages(|options| options.batch = 3);
        assert_eq!(unwrap_tokens(together(context, &model, &options, &requests)), want);
    }
    assert_eq!(alone(&devices()[0], &Table::new(&devices()[0]), &requests), want);
}

#[test]
fn a_whole_row_is_downloaded_only_if_its_candidates_are_not_enough() {
    let mut spy = Spy::accepting(|_| true);
    spy.info = cpu().info().clone();
    let (context, record) = spy.open();
    let model = Table::new(&context);
    let ban = Bias { period: 3, amount: f32::NEG_INFINITY };
    let boost = Bias { period: 100, amount: 1.0 };
    for (row, settings, bias, downloads) in [
        (0, (0.0, 0, 1.0, 0.0), None, 1),
        (4, (0.0, 0, 1.0, 0.0), Some(ban), 1),
        (4, (0.0, 0, 1.0, 0.0), Some(boost), 2),
        (1, (1.0, 40, 0.9, 0.0), Some(ban), 1),
        (7, (1.0, 0, 0.9, 0.0), Some(ban), 1),
        (7, (1.0, 0, 1.0, 0.0), None, 1),
        (0, (1.0, 40, 1.0, 0.0), None, 2),
        (1, (1.0, 0, 1.0, 0.0), None, 2),
    ] {
        let mut request = sampled_request(row, settings);
        request.max_tokens = 1;
        request.rules = bias.map(|bias| Arc::new(bias) as _);
        record.downloads.store(0, Relaxed);
        alone(&context, &model, &[request]);
        assert_eq!(record.downloads.load(Relaxed), downloads, "row {row}, {settings:?}, {bias:?}");
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error_however_tokens_are_chosen() {
    for context in devices() {
        let model = Table::new(context);
        for (row, columns, value) in
            [(0, 600..601, f64::NAN), (1, 3..4, f64::INFINITY), (2, 0..WIDE, f64::NEG_INFINITY)]
        {
            let place = model.0.slice(0, row..=row).unwrap().slice(1, columns).unwrap();
            context.fill(&place, value).unwrap();
            let requests = [(0.0, 0, 1.0, 0.0), (1.0, 0, 0.9, 0.0), (1.0, 500, 1.0, 0.0)]
                .map(|settings| sampled_request(row as u32, settings));
            for mut reply in together(context, &model, &small_pages(|_| {}), &requests) {
                assert_refused(reply.remove(0), ErrorKind::NotFinite, "not finite");
            }
        }
    }
}

#[test]
fn the_default_generator_is_split_mix_64() {
    let words = [0, 1].map(|place| (Sampling::default().generator)(1_234_567, place));
    assert_eq!(words, [6_457_827_717_110_365_317, 3_203_168_211_198_807_973]);
}
