//! The attention layer: its initialisation, masks, modes and cache.

use std::sync::atomic::Ordering::Relaxed;

use tensorhal::layers::{KvCache, Linear, MultiheadAttention, MultiheadAttentionBuilder};
use tensorhal::{Causal, Context, DType, ErrorKind, Format, Generator, Seed, Tensor};

use crate::support::spy::Spy;
use crate::support::*;

fn build(builder: MultiheadAttentionBuilder, context: &Context) -> MultiheadAttention {
    builder.build(context, &mut Generator::new(1)).unwrap()
}

fn largest(tensor: &Tensor) -> f32 {
    floats(tensor).into_iter().map(f32::abs).fold(0.0, f32::max)
}

#[test]
fn attention_is_initialised_as_in_torch_npu() {
    let cpu = cpu();
    let assert_bound = |tensor: &Tensor, bound: f32| {
        assert!((0.98 * bound..1.0001 * bound).contains(&largest(tensor)), "{bound}")
    };
    let layer = build(MultiheadAttention::builder(1024, 16), &cpu);
    for projection in [layer.q_proj(), layer.k_proj(), layer.v_proj()] {
        assert_bound(projection.weight(), 0.038_273);
        assert_bound(projection.bias().unwrap(), 0.031_25);
    }
    assert_bound(layer.out_proj().weight(), 0.054_127);
    assert_eq!(largest(layer.out_proj().bias().unwrap()), 0.0);
    assert_ne!(floats(layer.q_proj().weight()), floats(layer.k_proj().weight()));

    let unequal = build(MultiheadAttention::builder(100, 4).kdim(50).bias(false), &cpu);
    assert_bound(unequal.q_proj().weight(), (6.0f32 / 200.0).sqrt());
    assert_bound(unequal.k_proj().weight(), (6.0f32 / 150.0).sqrt());
    assert!(unequal.v_proj().bias().is_none());
}

#[test]
fn the_constructor_checks_its_settings() {
    let builder = MultiheadAttention::builder;
    for bad in [
        builder(10, 3),
        builder(8, 0),
        builder(0, 1),
        builder(8, 2).self_attention(true).vdim(4),
        builder(8, 2).dropout(1.5),
    ] {
        assert_eq!(
            bad.clone().build(&cpu(), &mut Generator::new(0)).unwrap_err().kind(),
            ErrorKind::InvalidOption,
            "{bad:?}"
        );
    }
}

#[test]
fn cross_attention_matches_the_reference() {
    for dtype in FLOATS {
        let shapes = [
            ("query", vec![10, 24]),
            ("key", vec![38, 7]),
            ("value", vec![38, 35]),
            ("q_weight", vec![24, 24]),
            ("k_weight", vec![24, 7]),
            ("v_weight", vec![24, 35]),
            ("out_weight", vec![24, 24]),
            ("v_bias", vec![24]),
            ("mask", vec![2, 1, 5, 19]),
        ];
        let inputs = (0..).zip(shapes).map(|(salt, (name, shape))| {
            (name, array(dtype, &shape, noise(salt).map(|unit| unit / 2.0)))
        });
        assert_matches_reference(
            "multi_head_attention",
            r#"{"batch": 2, "heads": 3, "causal": "bottom_right", "dropout": 0.2}"#,
            inputs,
        );
    }
}

#[test]
fn the_result_has_the_shape_and_format_of_the_query() {
    for context in contexts() {
        let layer = build(MultiheadAttention::builder(16, 2), &context);
        let x = random_on(&context, DType::F32, &[3, 5, 16], 1);
        let want = layer.forward(&context, &x, &x, &x).unwrap();
        for shape in [&[3, 5, 16][..], &[15, 16]] {
            for format in [Format::Nd, Format::Nz] {
                let query = context.to_format(&x.reshape(shape).unwrap(), format).unwrap();
                let y = layer.call(&context, &query, &x, &query).batch(3).run().unwrap();
                assert_eq!(y.format(), format);
                assert_close(&y, &want.reshape(shape).unwrap());
            }
        }
        let rows = x.reshape(&[15, 16]).unwrap();
        let call = layer.call(&context, &rows, &rows, &rows);
        for unclear in [call, call.batch(2), call.batch(0)] {
            assert_eq!(unclear.run().unwrap_err().kind(), ErrorKind::InvalidShape);
        }
    }
}

#[test]
fn dropout_is_off_in_eval_mode_and_new_on_each_training_call() {
    for context in contexts() {
        let x = random_on(&context, DType::F32, &[2, 9, 16], 1);
        let run =
            |layer: &MultiheadAttention| floats(&layer.forward(&context, &x, &x, &x).unwrap());
        let mut layer = build(MultiheadAttention::builder(16, 2).dropout(0.5), &context);
        let undropped = run(&build(MultiheadAttention::builder(16, 2), &context));
        assert_eq!(run(&layer), undropped);

        layer.set_training(true);
        layer.set_dropout_seed(Seed::new(4));
        let first = run(&layer);
        let second = run(&layer);
        assert!(first != undropped && first != second);
        layer.set_dropout_seed(Seed::new(4).with_offset(1));
        assert_eq!(run(&layer), second);
    }
}

#[test]
fn cached_decoding_equals_the_full_pass_whatever_the_unused_slots_hold() {
    for context in contexts() {
        let layer = build(MultiheadAttention::builder(32, 4).self_attention(true), &context);
        let x = random_on(&context, DType::F32, &[2, 12, 32], 1);
        let full = layer.call(&context, &x, &x, &x).causal(Causal::TopLeft).run().unwrap();

        let mut cache = layer.new_cache(&context, 2, 20).unwrap();
        for slots in [cache.keys(), cache.values()] {
            context.fill(slots, f64::NAN).unwrap();
        }
        let step = |cache: &mut KvCache, positions: std::ops::Range<usize>| {
            let part = x.slice(1, positions.clone()).unwrap();
            let y = layer
                .call(&context, &part, &part, &part)
                .causal(Causal::BottomRight)
                .run_with_cache(cache)
                .unwrap();
            assert_close(&y, &full.slice(1, positions).unwrap());
        };
        [0..7, 7..8, 8..9, 9..12].into_iter().for_each(|positions| step(&mut cache, positions));
        cache.truncate(&context, 8).unwrap();
        step(&mut cache, 8..10);
    }
}

#[test]
fn a_decoding_step_prepares_no_kernel_and_reads_nothing_back() {
    let (spy, record) = Spy::accepting(|_| true).open();
    let layer = build(MultiheadAttention::builder(32, 4), &spy);
    let x = random_on(&spy, DType::F32, &[1, 1, 32], 1);
    let mut cache = layer.new_cache(&spy, 1, 50).unwrap();
    let mut prepared = Vec::new();
    for _ in 0..50 {
        layer
            .call(&spy, &x, &x, &x)
            .causal(Causal::BottomRight)
            .run_with_cache(&mut cache)
            .unwrap();
        prepared.push(record.prepared.load(Relaxed));
    }
    assert_eq!((prepared[49], record.downloads.load(Relaxed)), (prepared[1], 0));
}

#[test]
fn a_refused_call_leaves_the_cache_as_it_was() {
    let cpu = cpu();
    let layer = build(MultiheadAttention::builder(8, 2), &cpu);
    let x = random_on(&cpu, DType::F32, &[1, 3, 8], 1);
    let mut cache = layer.new_cache(&cpu, 1, 7).unwrap();
    let call = layer.call(&cpu, &x, &x, &x);
    call.run_with_cache(&mut cache).unwrap();
    assert_eq!(
        call.mask(&x).run_with_cache(&mut cache).unwrap_err().kind(),
        ErrorKind::InvalidShape
    );
    assert_eq!(cache.len(), 3);
    call.run_with_cache(&mut cache).unwrap();
    let full = call.run_with_cache(&mut cache).unwrap_err();
    assert!(full.to_string().contains("the cache is full") && cache.len() == 6, "{full}");
}

#[test]
fn an_encoders_keys_are_projected_once() {
    let cpu = cpu();
    let layer = build(
        MultiheadAttention::builder(8, 2).kdim(6).vdim(6).encoder_decoder_attention(true),
        &cpu,
    );
    let encoded = random_on(&cpu, DType::F32, &[2, 5, 6], 1);
    let mut cache = layer.new_cache(&cpu, 2, 9).unwrap();
    for step in 0..3 {
        let query = random_on(&cpu, DType::F32, &[2, 1, 8], step);
        let counted = cpu.with_new_counts();
        let y =
            layer.call(&counted, &query, &encoded, &encoded).run_with_cache(&mut cache).unwrap();
        assert_close(&y, &layer.forward(&cpu, &query, &encoded, &encoded).unwrap());
        assert_eq!((cache.len(), counted.routes().native == 3), (5, step > 0));
    }
}

#[test]
fn a_causal_mask_that_would_hide_the_cache_is_refused() {
    let cpu = cpu();
    let layer = build(MultiheadAttention::builder(8, 2), &cpu);
    let x = random_on(&cpu, DType::F32, &[1, 3, 8], 1);
    let mut cache = layer.new_cache(&cpu, 1, 7).unwrap();
    let call = layer.call(&cpu, &x, &x, &x).causal(Causal::TopLeft);
    assert_close(&call.run_with_cache(&mut cache).unwrap(), &call.run().unwrap());
    let error = call.run_with_cache(&mut cache).unwrap_err();
    assert_eq!((error.expected(), cache.len()), (Some("bottom_right"), 3));
}

#[test]
fn padded_keys_count_as_absent() {
    for context in contexts() {
        let layer = build(MultiheadAttention::builder(8, 2), &context);
        // As many sequences as queries, so that the wrong axis would broadcast too.
        let x = random_on(&context, DType::F32, &[3, 3, 8], 1);
        let padding = [[false, false, false], [false, true, true], [false, false, true]];
        let padding = context.tensor(&[3, 3], padding.as_flattened()).unwrap();
        let not_second = context.tensor(&[3], &[true, false, true]).unwrap();
        let call = layer.call(&context, &x, &x, &x).key_padding(&padding);
        let mut cache = layer.new_cache(&context, 3, 3).unwrap();
        for (y, step, lengths) in [
            (call.run(), 1, [3, 1, 2]),
            (call.run_with_cache(&mut cache), 1, [3, 1, 2]),
            (call.keep(&not_second).run(), 2, [3, 1, 1]),
        ] {
            let y = y.unwrap();
            for (row, length) in lengths.into_iter().enumerate() {
                let query = x.slice(0, row..=row).unwrap();
                let keys = query.slice(1, ..length).unwrap().step_by(1, step).unwrap();
                let alone = layer.forward(&context, &query, &keys, &keys).unwrap();
                assert_close(&y.slice(0, row..=row).unwrap(), &alone);
            }
        }
        let error = call.key_padding(&not_second).run().unwrap_err();
        assert_eq!(error.expected(), Some("shape [3, 3]"));
    }
}

#[test]
fn an_in_proj_is_the_three_projections_concatenated() {
    for context in devices() {
        let builder = MultiheadAttention::builder(32, 2);
        let layer = build(builder.clone(), context);
        let parts = [layer.q_proj(), layer.k_proj(), layer.v_proj()];
        let weight = context.concatenate(&parts.map(Linear::weight), 0).unwrap();
        let bias = context.concatenate(&parts.map(|part| part.bias().unwrap()), 0).unwrap();
        let in_proj = Linear::from_tensors(context, &weight, Some(&bias)).unwrap();
        let rebuild = |builder: MultiheadAttentionBuilder| {
            builder.build_from_in_proj(context, in_proj.clone(), layer.out_proj().clone())
        };
        let x = random_on(context, DType::F32, &[2, 5, 32], 1);
        let run = |layer: &MultiheadAttention| layer.forward(context, &x, &x, &x).unwrap();
        assert_close(&run(&rebuild(builder.clone()).unwrap()), &run(&layer));

        for (contrary, kind) in [
            (builder.clone().bias(false), ErrorKind::InvalidOption),
            (builder.dtype(DType::F16), ErrorKind::InvalidDType),
            (MultiheadAttention::builder(16, 2), ErrorKind::InvalidShape),
        ] {
            assert_eq!(rebuild(contrary).unwrap_err().kind(), kind);
        }
    }
}

#[test]
fn heads_may_have_a_size_of_their_own_with_a_window_and_a_cache() {
    for context in contexts() {
        let builder = MultiheadAttention::builder(10, 3).head_size(4);
        let layer = builder.build(&context, &mut Generator::new(0)).unwrap();
        assert_eq!(
            [layer.q_proj(), layer.out_proj()].map(|it| it.weight().shape()),
            [[12, 10], [10, 12]]
        );
        let x = random_on(&context, DType::F32, &[1, 5, 10], 1);
        let [q, k, v] = [layer.q_proj(), layer.k_proj(), layer.v_proj()].map(|projection| {
            let projected = projection.forward(&context, &x).unwrap();
            projected.reshape(&[1, 5, 3, 4]).unwrap().transpose(1, 2).unwrap()
        });
        let mixed = context.attention(&q, &k, &v).causal(Causal::TopLeft).window(2).soft_cap(0.1);
        let expected =
            layer.out_proj().forward(&context, &mixed.run_merging_heads().unwrap()).unwrap();

        let mut cache = layer.new_cache(&context, 1, 8).unwrap();
        for step in [0..3, 3..4, 4..5] {
            let x = x.slice(1, step.clone()).unwrap();
            let call = layer.call(&context, &x, &x, &x).window(2).soft_cap(0.1);
            if step.start > 0 {
                assert_refused(
                    call.run_with_cache(&mut cache),
                    ErrorKind::InvalidOption,
                    "bottom_right",
                );
            }
            let y = call.causal(Causal::BottomRight).run_with_cache(&mut cache).unwrap();
            assert_close(&y, &expected.slice(1, step).unwrap());
        }
    }
}
