//! The contract of `ModelSetter`, for `Transformer` and for a custom model.

use std::sync::Arc;

use tensorhal::observe::Profile;
use tensorhal::{Context, DType, Format, Seed, Tensor};
use tensorhal_models::{
    Affine, Batch, Checkpoint, Config, EmbeddingParameters, LayerParameters, LmHeadParameters,
    ModelSetter, Result, Transformer,
};

use crate::support::*;

fn random(context: &Context, shape: &[usize]) -> Tensor {
    context.uniform(shape, DType::F32, -1.0..1.0, Seed::new(5)).unwrap()
}

fn logits(model: &Transformer) -> Tensor {
    model.forward(model.context(), &Batch::new(&[[5, 6, 7]])).unwrap().logits.unwrap()
}

#[test]
fn a_parameter_that_was_never_set_is_named() {
    let mut model = Transformer::new(&CPU, Config::new(10, 8, 1, 2), DType::F32).unwrap();
    let run = |model: &Transformer| model.forward(&CPU, &Batch::new(&[[1]]));
    assert_refused(run(&model), &["embeddings.word.weight", "never set"]);
    let mut embeddings = EmbeddingParameters::default();
    let mut layer = LayerParameters::default();
    embeddings.word = Some(random(&CPU, &[10, 8]));
    embeddings.position = Some(random(&CPU, &[1024, 8]));
    layer.attention_norm.weight = Some(random(&CPU, &[8]));
    model.set_embeddings(embeddings).and_then(|()| model.set_layer(0, layer)).unwrap();
    assert_refused(run(&model), &["layers.0.attention_norm.bias", "never set"]);
}

#[test]
fn a_window_on_a_layer_that_is_not_there_is_refused() {
    let mut config = Config::new(10, 8, 2, 2);
    config.window = 4;
    config.windowed_layers = vec![1, 2];
    assert_refused(Transformer::new(&CPU, config, DType::F32), &["windowed layer 2", "2 layers"]);
}

#[test]
fn a_cache_of_impossible_size_is_refused_even_with_no_layers_to_allocate() {
    let model = Transformer::new(&CPU, Config::new(10, 8, 0, 2), DType::F32).unwrap();
    for (rows, capacity) in [(usize::MAX, 1), (2, usize::MAX), (0, 1), (1, 0)] {
        assert_refused(model.new_cache(rows, capacity), &["cache", "expected 1 to"]);
    }
}

#[test]
fn an_absent_argument_or_a_refused_call_changes_nothing() {
    let mut model = load(fixture("llama3"), &CPU);
    let with_norm = |change: &dyn Fn(&mut LayerParameters)| {
        let mut layer = LayerParameters::default();
        layer.attention_norm.weight = Some(random(&CPU, &[24]));
        change(&mut layer);
        layer
    };
    model
        .set_layer(0, LayerParameters::default())
        .and_then(|()| model.set_output_word_embeddings(Affine::default()))
        .unwrap();
    let transposed = with_norm(&|layer| layer.fc2.weight = Some(random(&CPU, &[40, 24])));
    assert_refused(
        model.set_layer(0, transposed),
        &["layers.0.fc2.weight", "[24, 40]", "[40, 24]"],
    );
    let unwanted = with_norm(&|layer| layer.mlp_norm.bias = Some(random(&CPU, &[24])));
    assert_refused(model.set_layer(0, unwanted), &["no layers.0.mlp_norm.bias"]);
    let integers = with_norm(&|layer| layer.mlp_norm.weight = Some(CPU.arange(0..24).unwrap()));
    assert_refused(model.set_layer(0, integers), &["floats"]);
    assert_refused(model.set_layer(2, with_norm(&|_| {})), &["2 layers"]);
    assert_refused(model.set_pooler(Affine::new(random(&CPU, &[24, 24]), None)), &["no pooler"]);
    assert!(!model.has_position_embeddings() && error_on("llama3", &model, &CPU) < TOLERANCE);
}

#[test]
fn an_argument_of_any_type_device_and_format_is_copied_in_place() {
    let elsewhere = tensorhal::open("cpu").unwrap();
    let weight = elsewhere.cast(&random(&elsewhere, &[61, 24]), DType::F16).unwrap();
    let forms = [
        weight.clone(),
        elsewhere.to_format(&weight, Format::Nz).unwrap(),
        elsewhere.pack(&weight).unwrap(),
    ];
    let mut results = Vec::new();
    for (device, form) in
        DEVICES.iter().flat_map(|device| forms.iter().map(move |form| (device.device(), form)))
    {
        let device = tensorhal::open(device).unwrap();
        let mut model = load(fixture("llama3"), &device);
        let used = device.memory().used_bytes;
        model.set_output_layer(Affine::new(form.clone(), None)).unwrap();
        assert_eq!(device.memory().used_bytes, used);
        results.push(logits(&model));
    }
    assert!(results.iter().all(|result| difference(result, &results[0]) < TOLERANCE));
    assert!(difference(&results[0], &logits(&load(fixture("llama3"), &CPU))) > 0.1);
}

#[test]
fn the_model_never_shares_memory_with_an_argument() {
    let config = Checkpoint::open(fixture("llama3")).unwrap().config().clone();
    let mut model = Transformer::new(&CPU, config, DType::F32).unwrap();
    let gamma = random(&CPU, &[24]);
    model.set_final_norm(Affine::new(gamma.clone(), None)).unwrap();
    Checkpoint::open(fixture("llama3")).unwrap().load_into(&mut model).unwrap();
    assert_eq!(difference(&gamma, &random(&CPU, &[24])), 0.0);
    CPU.fill(&gamma, 0.0).unwrap();
    assert!(error_on("llama3", &model, &CPU) < TOLERANCE);
}

#[test]
fn a_tied_output_is_set_through_the_shared_table() {
    let mut model = load(fixture("llama-linear"), &CPU);
    let zeros = || CPU.zeros(&[61, 24], DType::F32).unwrap();
    assert_refused(model.set_output_layer(Affine::new(zeros(), None)), &["tied"]);
    model.set_output_word_embeddings(Affine::new(zeros(), None)).unwrap();
    assert!(logits(&model).to_f32_vec().unwrap().iter().all(|&logit| logit == 0.0));
}

#[test]
fn the_output_table_takes_the_output_layers_bias() {
    let mut model = load(fixture("bert"), &CPU);
    let bias = random(&CPU, &[61]);
    let zeros = CPU.zeros(&[61, model.config().hidden_size], DType::F32).unwrap();
    model.set_output_word_embeddings(Affine::new(zeros, bias.clone())).unwrap();
    assert_eq!(logits(&model).to_f32_vec().unwrap(), bias.to_f32_vec().unwrap().repeat(3));
}

/// Keeps the first layer's fused weight, in a tensor of its own.
struct FirstQkv(Tensor);

#[rustfmt::skip]
impl ModelSetter for FirstQkv {
    fn context(&self) -> &Context { &CPU }
    fn dtype(&self) -> DType { DType::F32 }
    fn has_position_embeddings(&self) -> bool { false }
    fn set_embeddings(&mut self, _: EmbeddingParameters) -> Result<()> { Ok(()) }
    fn set_output_word_embeddings(&mut self, _: Affine) -> Result<()> { Ok(()) }
    fn set_layer(&mut self, index: usize, layer: LayerParameters) -> Result<()> {
        self.set_tensor(&self.0, layer.qkv.weight.as_ref().filter(|_| index == 0))
    }
    fn set_final_norm(&mut self, _: Affine) -> Result<()> { Ok(()) }
    fn set_output_layer(&mut self, _: Affine) -> Result<()> { Ok(()) }
    fn set_pooler(&mut self, _: Affine) -> Result<()> { Ok(()) }
    fn set_lm_head(&mut self, _: LmHeadParameters) -> Result<()> { Ok(()) }
    fn set_binary_head(&mut self, _: Affine) -> Result<()> { Ok(()) }
}

#[test]
fn a_custom_model_gets_the_fused_projection_in_megatrons_order() {
    let checkpoint = Checkpoint::open(fixture("mistral")).unwrap();
    let all = tensors(fixture("mistral/model.safetensors"));
    let Config { key_heads, hidden_size, .. } = *checkpoint.config();
    let by_group = ["q", "k", "v"].map(|name| {
        let weight = &all[&format!("model.layers.0.self_attn.{name}_proj.weight")];
        weight.reshape(&[key_heads, weight.shape()[0] / key_heads, hidden_size]).unwrap()
    });
    let want = CPU.concatenate(&by_group.each_ref(), 1).unwrap();
    let want = want.reshape(&[want.elements() / hidden_size, hidden_size]).unwrap();
    let mut model = FirstQkv(CPU.zeros(want.shape(), DType::F32).unwrap());
    checkpoint.load_into(&mut model).unwrap();
    assert!(key_heads > 1 && difference(&model.0, &want) == 0.0);
}

#[test]
fn a_custom_model_gets_quantised_weights_as_floats() {
    /// Keeps the first layer's arguments.
    struct FirstLayer(Transformer, Option<LayerParameters>);

    #[rustfmt::skip]
    impl ModelSetter for FirstLayer {
        fn context(&self) -> &Context { &CPU }
        fn dtype(&self) -> DType { DType::F32 }
        fn has_position_embeddings(&self) -> bool { false }
        fn set_embeddings(&mut self, all: EmbeddingParameters) -> Result<()> { self.0.set_embeddings(all) }
        fn set_output_word_embeddings(&mut self, _: Affine) -> Result<()> { Ok(()) }
        fn set_layer(&mut self, index: usize, layer: LayerParameters) -> Result<()> {
            self.1.get_or_insert(layer.clone());
            self.0.set_layer(index, layer)
        }
        fn set_final_norm(&mut self, norm: Affine) -> Result<()> { self.0.set_final_norm(norm) }
        fn set_output_layer(&mut self, layer: Affine) -> Result<()> { self.0.set_output_layer(layer) }
        fn set_pooler(&mut self, _: Affine) -> Result<()> { Ok(()) }
        fn set_lm_head(&mut self, _: LmHeadParameters) -> Result<()> { Ok(()) }
        fn set_binary_head(&mut self, _: Affine) -> Result<()> { Ok(()) }
    }

    let checkpoint = Checkpoint::open(fixture("gguf-llama3")).unwrap();
    let inner = Transformer::new(&CPU, checkpoint.config().clone(), DType::F32).unwrap();
    let mut model = FirstLayer(inner, None);
    checkpoint.load_into(&mut model).unwrap();
    let LayerParameters { qkv, fc1, fc2, is_qkv_stacked: false, .. } = model.1.unwrap() else {
        panic!("it was given the stacked order");
    };
    assert!([qkv, fc1, fc2].iter().all(|given| given.weight.as_ref().unwrap().is_contiguous()));
    assert!(error_on("gguf-llama3", &model.0, &CPU) < TOLERANCE);
}

#[test]
fn loading_fails_if_a_custom_model_would_ignore_some_weights() {
    for (name, rows, method) in
        [("qwen3", 64, "set_extra_norms"), ("bert-reranker", 72, "set_task_head")]
    {
        let mut model = FirstQkv(CPU.zeros(&[rows, 24], DType::F32).unwrap());
        assert_refused(Checkpoint::open(fixture(name)).unwrap().load_into(&mut model), &[method]);
    }
}

#[test]
fn a_fused_projection_is_reordered_only_if_it_is_stored_in_another_order() {
    let gathers = |name| {
        let profile = Arc::new(Profile::default());
        let context = CPU.with_observer(profile.clone());
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        let mut model =
            Transformer::new(&context, checkpoint.config().clone(), DType::F32).unwrap();
        checkpoint.load_into(&mut model).unwrap();
        profile.to_string().contains("gather")
    };
    assert!(gathers("megatron-llama") && !gathers("mistral"));
}
