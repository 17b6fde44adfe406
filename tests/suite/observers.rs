//! Observers and scopes, and the profile, the trace, the guard and the comparison built on them.

use std::sync::{Arc, Mutex};

use tensorhal::hal::Op;
use tensorhal::layers::MultiheadAttention;
use tensorhal::observe::{Event, Finish, FiniteGuard, Observer, Profile};
use tensorhal::{
    Activation, Causal, Context, DType, ErrorKind, Format, Fusions, Generator, Order, Padding,
    Result, Seed,
};
use tensorhal_conformance::Comparison;

use crate::support::spy::Spy;
use crate::support::*;

#[derive(Default)]
struct Lines(Mutex<Vec<String>>);

impl Observer for Lines {
    fn after(&self, event: &Event<'_>, finish: &Finish) -> Result<()> {
        let path = [event.parents, &[event.name()]].concat().join(">");
        let values = event.outputs[0].to_f32_vec()?;
        let line = format!("{}: {path} {} {:?}", event.scope, finish.route, values[0]);
        self.0.lock().unwrap().push(line);
        Ok(())
    }
}

/// A device with no kernel for softmax or for `exp`.
fn lacking_device() -> Context {
    Spy::accepting(|desc| !matches!(desc.op(), Op::Softmax { .. } | Op::Unary(_))).open().0
}

#[test]
fn an_observer_sees_every_route_with_its_scope_and_its_parents() {
    let plain = lacking_device();
    let lines = Arc::new(Lines::default());
    let context = plain.with_observer(lines.clone());
    let x = counting(&plain, &[1]);
    context.scope("model").scope(format_args!("layer {}", 3)).softmax(&x, 0).unwrap();
    context.with_fusions(Fusions::none()).add_scalar(&x, 2.0).unwrap();
    plain.scope("unobserved").exp(&x).unwrap();

    let lines = lines.0.lock().unwrap();
    assert!(lines.contains(&"model/layer 3: softmax>exp host 1.0".to_owned()), "{lines:?}");
    let last = ["model/layer 3: softmax decomposed 1.0", ": fill native 2.0", ": add native 2.0"];
    assert_eq!(lines[lines.len() - 3..], last);
    let routes = context.routes();
    assert_eq!(routes.native + routes.decomposed + routes.host, lines.len() as u64 - 2);
}

#[test]
fn a_scope_with_no_observer_never_formats_its_name() {
    struct Unformattable;
    impl std::fmt::Display for Unformattable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            Err(std::fmt::Error)
        }
    }
    let cpu = cpu();
    assert!(std::ptr::eq(&*cpu.scope(Unformattable), &cpu));
}

#[test]
fn a_profile_shows_steps_under_their_operation_and_layers_under_their_scope() {
    let plain = lacking_device();
    let profile = Arc::new(Profile::default());
    let layer = MultiheadAttention::builder(8, 2).build(&plain, &mut Generator::new(0)).unwrap();
    let context = plain.with_observer(profile.clone());
    let x = counting(&plain, &[1, 3, 8]);
    for _ in 0..2 {
        layer.forward(&context.scope("block"), &x, &x, &x).unwrap();
    }
    context.scope("head").softmax(&x, -1).unwrap();

    // Without the times and shares, which vary.
    let text = profile.to_string();
    let rows = text.lines().filter(|line| line.contains('%')).map(|line| {
        let (left, routes) = line.split_once("%  ").unwrap();
        let words: Vec<_> = left.split_whitespace().collect();
        format!(
            "{}{} {} ({routes})",
            &line[..line.len() - line.trim_start().len()],
            words[0],
            words[1]
        )
    });
    let rows: Vec<_> = rows.collect();
    let expected = [
        "linear 8 (8 native)",
        "softmax 1 (1 decomposed)",
        "  exp 1 (1 host)",
        "block 10 (10 native)",
    ];
    assert!(expected.iter().all(|row| rows.contains(&row.to_string())), "{text}");
    assert!(
        rows.iter().any(|row| row.starts_with("head 1 (") && row.ends_with("1 host)")),
        "{text}"
    );
    assert!(rows.iter().any(|row| row.starts_with("total 11 (")), "{text}");
}

#[test]
#[cfg(feature = "trace")]
fn a_trace_is_json_whose_slices_nest_whatever_the_names() {
    let trace = Arc::new(tensorhal::observe::Trace::default());
    let context = lacking_device().with_observer(trace.clone());
    let name = "a \"b\"\n\\ ü";
    let x = context.tensor(&[2], &[0.0f32, 1.0]).unwrap();
    for inner in ["first", "first", "second"] {
        context.scope(name).scope(inner).softmax(&x, 0).unwrap();
    }
    let mut text = Vec::new();
    trace.write_json(&mut text).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let spans = |name: &str| -> Vec<_> {
        let named = json["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name);
        named
            .map(|it| ["ts", "dur"].map(|key| it[key].as_f64().unwrap()))
            .map(|[at, time]| [at, at + time])
            .collect()
    };
    let held = |outer: &str, inner: &str| -> Vec<_> {
        let count = |[start, end]: [f64; 2]| {
            spans(inner).iter().filter(|it| start <= it[0] && it[1] <= end).count()
        };
        spans(outer).into_iter().map(count).collect()
    };
    assert_eq!(
        [held(name, "softmax"), held("first", "softmax"), held("softmax", "exp")],
        [vec![3], vec![2], vec![1; 3]]
    );
}

#[test]
fn the_guard_names_the_operation_that_overflows_f16() {
    for device in contexts() {
        let context = device.with_observer(Arc::new(FiniteGuard::default()));
        let x = array(DType::F16, &[2, 2], [1.0, 1.0, 300.0, 1.0]).upload(&device).unwrap();
        let fine = context.scope("layer 0").activation(&x, Activation::Silu).unwrap();
        let words =
            "linear in layer 1 gave inf at [1, 1] of f16 [2, 2], from finite inputs of up to 3e2";
        assert_refused(
            context.scope("layer 1").linear(&fine, &x).run(),
            ErrorKind::NotFinite,
            words,
        );
    }
}

#[test]
fn the_guard_lets_masks_pass_and_blames_an_input_that_was_bad_already() {
    for fusions in [Fusions::all(), Fusions::none()] {
        let context = cpu().with_fusions(fusions).with_observer(Arc::new(FiniteGuard::default()));
        let x = counting(&context, &[1, 1, 2, 2]);
        let keep = context.tensor(&[2], &[true, false]).unwrap();
        let hidden = context.full(&[], DType::F32, f64::NEG_INFINITY).unwrap();
        let mask = context.add(&context.select(&keep, &x, &hidden).unwrap(), &x).unwrap();
        context.attention(&x, &x, &x).mask(&mask).causal(Causal::TopLeft).run().unwrap();
        assert_refused(
            context.sub(&mask, &mask),
            ErrorKind::NotFinite,
            "sub gave NaN at [0, 0, 0, 1]",
        );
        let weight = context.tensor(&[1, 2], &[0.0, f32::INFINITY]).unwrap();
        assert_refused(
            context.linear(&x, &weight).run(),
            ErrorKind::NotFinite,
            "its input weight held infinity",
        );
    }
}

#[test]
fn the_guard_looks_at_what_goes_into_a_cache_and_not_at_its_other_slots() {
    let cpu = cpu();
    let guarded = cpu.with_observer(Arc::new(FiniteGuard::default()));
    let cache = cpu.full(&[2, 3, 1, 2], DType::F32, f64::NAN).unwrap();
    let x = counting(&cpu, &[1, 1, 2]);
    let table = counting(&cpu, &[1, 1]);
    let slot = cpu.arange(1..2).unwrap();
    let write = |v| guarded.rope_and_cache([&x, &x, v], &table, &table, &cache, &slot).run();
    let nans = cpu.full(&[1, 1, 2], DType::F32, f64::NAN).unwrap();
    write(&x).unwrap();
    assert_refused(write(&nans), ErrorKind::NotFinite, "its input v held NaN");
}

/// Every operation that a program can ask for, but for the losses.
fn run_everything(context: &Context) -> Result<()> {
    let x = context.uniform(&[1, 2, 4, 6], DType::F32, 0.5..1.5, Seed::new(1))?;
    let table = random_on(context, DType::F32, &[6, 6], 2);
    let vector = counting(context, &[6]);
    let indices = context.arange(0..4)?;
    context.select(&context.less(&x, &context.sqrt(&x)?)?, &x, &context.pow(&x, &x)?)?;
    context.argmax(
        &context.matmul(&x.transpose(1, 2)?, &context.to_format(&table, Format::Nz)?)?,
        1,
    )?;
    context.linear(&x, &context.pack(&table)?).bias(&vector).activation(Activation::Gelu).run()?;
    context.scatter(&x, -1, &indices, &context.gather(&x, -1, &indices)?)?;
    context.scatter_add(&x, 2, &indices, &context.cumulative_sum(&x, 1)?)?;
    context.gated_activation(
        &context.activation(&x, Activation::Tanh)?,
        &context.softmax(&x, 2)?,
        Activation::Silu,
    )?;
    context.layer_norm(&x, &vector, 1e-5).input_bias(&vector).residual(&x).run_with_sum()?;
    context
        .rms_norm(&context.dropout(&x, 0.5, Seed::new(u64::MAX).with_offset(3))?, &vector, 1e-5)
        .run()?;
    let add = context
        .residual_add(&x, &x)
        .attn_output(&x)
        .attn_bias(&vector)
        .final_bias(&vector)
        .mp_size(2);
    add.mlp_after_attn(true).pre_layer_norm(true).run()?;
    add.run_in_place()?;
    let angles = table.slice(1, ..3)?;
    context.rope(&x, &angles, &angles, &indices.unsqueeze(0)?).interleaved(true).run()?;
    context
        .attention(&x, &x, &x)
        .window(2)
        .soft_cap(9.0)
        .dropout(0.2, Seed::new(5))
        .run_merging_heads()?;
    let tokens = x.squeeze(0)?.transpose(0, 1)?;
    let token_angles = angles.slice(0, ..4)?;
    let cache = context.zeros(&[2, 6, 2, 6], DType::F32)?;
    context
        .rope_and_cache([&tokens; 3], &token_angles, &token_angles, &cache, &indices)
        .interleaved(true)
        .run()?;
    let pages = cache.reshape(&[4, 3, 2, 6])?.transpose(1, 2)?;
    let page_table = indices.unsqueeze(0)?;
    let length = context.tensor(&[1], &[10])?;
    context
        .paged_attention([&x, &pages, &pages], &page_table, &length)
        .window(5)
        .soft_cap(2.0)
        .run()?;
    context.conv2d(&context.pad(&x, &[[1, 2]], Padding::Reflect)?, &x).stride([1, 2]).run()?;
    context.gather_elements(&x, 2, &context.sort(&x, 2, Order::Descending)?.1).map(drop)
}

#[test]
fn a_comparison_replays_every_operation_and_finds_devices_alike() {
    for device in contexts() {
        let comparison = Arc::new(Comparison::against(cpu()));
        let lines = Arc::new(Lines::default());
        run_everything(&device.with_observer(comparison.clone()).with_observer(lines.clone()))
            .unwrap();
        let asked_for = lines.0.lock().unwrap().iter().filter(|line| !line.contains('>')).count();
        assert_eq!(comparison.agreed(), asked_for as u64, "{device:?}");
    }
}

#[test]
fn a_comparison_allows_for_reduced_precision_in_a_quantised_backward_product() -> Result<()> {
    let comparison = Arc::new(Comparison::against(cpu()));
    let reduced = cpu().with_precision(tensorhal::Precision::Reduced);
    let weight = random_on(&reduced, DType::F32, &[64, 64], 1);
    let weight = reduced.pack(&reduced.quantize(&weight, tensorhal::Quantization::Q4_0)?)?;
    let [x, dy] = [2, 3].map(|salt| random_on(&reduced, DType::F32, &[96, 64], salt));
    let (taped, tape) = reduced.with_observer(comparison.clone()).with_tape();
    tape.watch(&x)?;
    let y = taped.linear(&x, &weight).run()?;
    tape.backward_from(&[(&y, &dy)])?;
    assert!(comparison.divergence().is_none() && comparison.agreed() >= 2);
    Ok(())
}

#[test]
fn a_comparison_replays_the_kernels_of_a_backward_pass_too() -> Result<()> {
    for device in contexts() {
        let comparison = Arc::new(Comparison::against(cpu()));
        let lines = Arc::new(Lines::default());
        let x = device.uniform(&[1, 2, 4, 6], DType::F16, -1.0..1.0, Seed::new(1))?;
        let gamma = device.ones(&[6], DType::F16)?;
        let labels = device.zeros(&[8], DType::I32)?;
        let (on, tape) =
            device.with_observer(comparison.clone()).with_observer(lines.clone()).with_tape();
        tape.watch(&x)?;
        let (y, sum) = on.layer_norm(&x, &gamma, 1e-5).residual(&x).run_with_sum()?;
        let y =
            on.gated_activation(&y, &on.activation(&sum, Activation::Gelu)?, Activation::Silu)?;
        let y = on.rms_norm(&on.attention(&y, &x, &sum).window(2).run()?, &gamma, 1e-5).run()?;
        tape.backward(&on.sum(&on.cross_entropy(&y.reshape(&[8, 6])?, &labels)?, 0)?)?;
        let asked_for = lines.0.lock().unwrap().iter().filter(|line| !line.contains('>')).count();
        assert_eq!(comparison.agreed(), asked_for as u64, "{device:?}");
    }
    Ok(())
}
