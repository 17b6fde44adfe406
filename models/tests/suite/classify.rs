//! Classifying texts, against transformers' pipelines.

use serde_json::{Value, json};
use tensorhal_models::{Checkpoint, Classification, Classifier};

use crate::support::*;

fn assert_as_expected(classifier: &Classifier, got: &Classification, want: &Value) {
    let floats = |values: Vec<f32>| CPU.tensor(&[values.len()], &values).unwrap();
    let expected = |key| floats(serde_json::from_value(want[key].clone()).unwrap());
    let logits = got.predictions.iter().flat_map(|each| each.logits.clone()).collect();
    assert!(difference(&floats(logits), &expected("logits")) < TOLERANCE, "{want}");

    // The pipeline leaves out the tokens that stand for no text.
    let shown = got.predictions.iter().filter(|each| each.token.is_none() || each.span.is_some());
    let scores = shown.clone().map(|each| each.score).collect();
    assert!(difference(&floats(scores), &expected("scores")) < TOLERANCE, "{want}");
    let labels = shown.clone().map(|each| &*classifier.head().labels[each.label]);
    assert_eq!(labels.collect::<Value>(), want["labels"]);
    let text = want["text"].as_str().unwrap();
    let words = shown.filter_map(|each| Some(&text[each.span.clone()?]));
    assert_eq!(words.collect::<Value>(), want["words"]);
}

#[test]
fn pairs_and_tokens_are_labelled_as_by_the_pipelines() {
    for name in ["bert-reranker", "distilbert-tokens"] {
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        let classifier = checkpoint.classifier().unwrap();
        let expected = json(fixture(name).join("expected.json"));
        let cases = expected["cases"].as_array().unwrap();
        let texts: Vec<_> = cases.iter().map(|case| case["text"].as_str().unwrap()).collect();
        for device in DEVICES.iter() {
            let model = checkpoint.load(device).unwrap();
            let results = match expected["query"].as_str() {
                Some(query) => {
                    let pairs: Vec<_> = texts.iter().map(|text| [query, text]).collect();
                    classifier.classify_pairs(device, &model, &pairs).unwrap()
                }
                None => classifier.classify(device, &model, &texts).unwrap(),
            };
            assert!(results.len() == cases.len() && results[2].tokens_cut > 0);
            for (got, want) in results.iter().zip(cases) {
                assert_as_expected(&classifier, got, want);
            }
        }
    }
}

#[test]
fn a_regression_scores_by_its_logit() {
    let altered = Altered::of("bert-reranker").with_config(json!({"problem_type": "regression"}));
    let checkpoint = altered.open().unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let results = checkpoint.classifier().unwrap().classify(&CPU, &model, &["a cat"]).unwrap();
    assert_eq!(results[0].predictions[0].logits, [results[0].predictions[0].score]);
}

#[test]
fn a_model_with_no_head_or_another_one_is_refused() {
    assert_refused(Checkpoint::open(fixture("sentences")).unwrap().classifier(), &["no head"]);
    let classifier = Checkpoint::open(fixture("bert-reranker")).unwrap().classifier().unwrap();
    let other = load(fixture("distilbert-tokens"), &CPU);
    assert_refused(classifier.classify(&CPU, &other, &["a cat"]), &["another model"]);
}

#[test]
fn logits_that_are_not_finite_are_an_error_and_not_a_label() {
    let altered = Altered::of("bert-reranker")
        .with_weights(|all| CPU.fill(&all["classifier.bias"], f64::NAN).unwrap());
    let checkpoint = altered.open().unwrap();
    let model = checkpoint.load(&CPU).unwrap();
    let results = checkpoint.classifier().unwrap().classify(&CPU, &model, &["a cat"]);
    assert_refused(results, &["logits are not finite"]);
}

#[test]
fn a_cross_encoders_own_settings_are_applied_or_refused() {
    let saved = |module: &str, settings: Value| {
        let modules =
            json!([{"path": "", "type": format!("sentence_transformers.models.{module}")}]);
        let files = [
            ("modules.json", modules),
            ("config_sentence_transformers.json", json!({"model_type": "CrossEncoder"})),
            ("sentence_bert_config.json", settings),
        ];
        let with_file = |altered: Altered, (name, value): (&str, Value)| {
            altered.with_bytes(name, |bytes| *bytes = value.to_string().into())
        };
        let altered = files.into_iter().fold(Altered::of("bert-reranker"), with_file);
        altered.open().unwrap().classifier()
    };
    let model = load(fixture("bert-reranker"), &CPU);
    let short = saved("Transformer", json!({"max_seq_length": 4})).unwrap();
    assert_eq!(short.classify(&CPU, &model, &["the cat sat"]).unwrap()[0].tokens_cut, 1);
    let no_room = saved("Transformer", json!({"max_seq_length": 2})).unwrap();
    assert_refused(no_room.classify(&CPU, &model, &["the cat sat"]), &["no room for text"]);
    assert_refused(saved("Dense", json!({})), &["Dense"]);
    let for_messages = json!({"modality_config": {"message": {"method": "forward"}}});
    assert_refused(saved("Transformer", for_messages), &["modality_config", "message"]);
}

#[test]
fn a_model_that_only_kept_a_classifiers_settings_still_embeds() {
    let stale = json!({"architectures": ["BertForSequenceClassification"]});
    let altered = Altered::of("sentences").with_config(stale);
    assert!(altered.open().unwrap().embedder().is_ok());
    assert_refused(altered.open().unwrap().classifier(), &["no head"]);
}
