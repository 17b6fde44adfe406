//! Models that are split between ranks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::TempDir;
use tensorhal::group::Group;
use tensorhal::layers::decoding::Session;
use tensorhal::observe::{Event, Finish, Observer};
use tensorhal::{Context, CpuDriver, DType, Drivers, InstructionSet, Quantization};
use tensorhal_models::{Adapter, Batch, Checkpoint, GenerationOptions, Result, Transformer};

use crate::outputs::{DECODERS, OTHERS};
use crate::support::*;

fn cpus(count: usize) -> Vec<Context> {
    let drivers = Drivers::new().with_cpu(CpuDriver::new().with_threads(1));
    (0..count).map(|_| drivers.open("cpu").unwrap()).collect()
}

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(fixture(name)).unwrap()
}

fn on_ranks<T: Send>(ranks: usize, work: impl Fn(&Context, &Group) -> Result<T> + Sync) -> Vec<T> {
    Group::on_threads(&cpus(ranks), work).unwrap()
}

/// Every number of ranks up to four that the model has the heads for.
fn assert_matches_fixture(name: &str, checkpoint: &Checkpoint, adapter: Option<&Adapter>) {
    for ranks in 2..=checkpoint.config().heads.min(4) {
        let errors = on_ranks(ranks, |cpu, group| {
            let loader = checkpoint.loader(cpu).dtype(DType::F32).adapter(adapter);
            Ok(error_on(name, &loader.split(group).run()?, cpu))
        });
        assert!(errors.iter().all(|&error| error < TOLERANCE), "{name}: {errors:?}");
    }
}

#[test]
fn every_model_matches_transformers() {
    for name in DECODERS.into_iter().chain(OTHERS) {
        assert_matches_fixture(name, &open(name), None);
    }
}

/// Their heads are narrower than a block, so ranks hold some of their neighbours' columns.
#[test]
fn every_gguf_file_matches_transformers() {
    for (name, file) in crate::gguf::FILES {
        assert_matches_fixture(name, &open(&format!("{name}/{file}")), None);
    }
}

#[test]
fn every_adapter_matches_peft() {
    for name in ["bert+lora", "gpt2+lora", "llama3+lora", "llama-linear+head", "mistral+embedding"]
    {
        let base = name.split_once('+').unwrap().0;
        let adapter = Adapter::open(fixture(name));
        assert_matches_fixture(name, &open(base), Some(&adapter.unwrap()));
    }
}

#[test]
fn quantising_while_loading_and_reading_chunks_give_what_one_rank_has() {
    let adapter = Adapter::open(fixture("chat+lora")).unwrap();
    for (name, scheme, adapter) in [
        ("chat", Some(Quantization::Q4_0), Some(&adapter)),
        ("gguf-llama3/tiny-Q4_K_M.gguf", Some(Quantization::Q5K), None),
        ("gpt2", Some(Quantization::Q8_0), None),
        ("megatron-dist-gpt2", None, None),
        ("megatron-dist-mistral", None, None),
        ("megatron-dist-qwen3", None, None),
    ] {
        let checkpoint = open(name);
        let logits = |cpu: &Context, group: Option<&Group>| {
            let model = checkpoint
                .loader(cpu)
                .dtype(DType::F32)
                .quantize(scheme)
                .adapter(adapter)
                .split(group)
                .run()?;
            Result::<_>::Ok(model.forward(cpu, &Batch::new(&[[5, 6, 7, 30]]))?.logits.unwrap())
        };
        let want = logits(&CPU, None).unwrap();
        for got in on_ranks(3, |cpu, group| logits(cpu, Some(group))) {
            assert!(difference(&got, &want) < TOLERANCE, "{name}");
        }
    }
}

fn replies(context: &Context, model: &Transformer, replays: bool) -> Result<Vec<Vec<u32>>> {
    let mut options = GenerationOptions::default();
    options.max_tokens = 6;
    options.temperature = 0.7;
    options.session.replays = replays;
    let mut session = Session::new(context, model, &options.session)?;
    let prompts = [&[5, 6, 7][..], &[8], &[30, 3]].map(|prompt| model.request(prompt, &options));
    let requests = prompts.map(|request| session.add(request.unwrap()).unwrap());
    let mut replies = vec![Vec::new(); requests.len()];
    while !session.is_empty() {
        for update in session.step()? {
            replies[requests.binary_search(&update.request).unwrap()].push(update.token?);
        }
    }
    Ok(replies)
}

#[test]
fn batches_get_the_tokens_of_one_rank_replayed_or_not() {
    for name in ["gpt2", "llama3", "gemma3"] {
        let checkpoint = open(name);
        let want = replies(&CPU, &checkpoint.load(&CPU).unwrap(), false).unwrap();
        on_ranks(3, |cpu, group| {
            let model = checkpoint.loader(cpu).split(group).run()?;
            for replays in [true, false] {
                assert_eq!(replies(cpu, &model, replays)?, want, "{name}, replays: {replays}");
            }
            let batch = Batch::new(&[[5, 6, 7]]);
            let last = model.forward(cpu, &batch)?.logits.unwrap().slice(1, 2..)?.squeeze(0)?;
            let decoded = model.decode(cpu, &batch, &mut model.new_cache(1, 4)?)?;
            assert!(difference(&decoded, &last) < TOLERANCE);
            Ok(())
        });
    }
}

#[derive(Default)]
struct AllReduces(AtomicUsize);

impl Observer for AllReduces {
    fn after(&self, event: &Event<'_>, _: &Finish) -> tensorhal::Result<()> {
        self.0.fetch_add(usize::from(event.op.name() == "all_reduce"), Relaxed);
        Ok(())
    }
}

#[test]
fn a_rank_holds_its_share_and_a_layer_takes_two_all_reduces() {
    let checkpoint = open("gguf-llama3/tiny-Q4_K_M.gguf");
    // A packed weight is padded to whole panels. AVX-512's have 64 rows, so half of one of this
    // tiny model's weights would take as much memory as all of it.
    let portable = CpuDriver::new().with_threads(1).with_instruction_set(InstructionSet::Portable);
    let drivers = Drivers::new().with_cpu(portable);
    let open_cpu = || drivers.open("cpu").unwrap();
    let alone = open_cpu();
    let _whole = checkpoint.load(&alone).unwrap();
    Group::on_threads(&[open_cpu(), open_cpu()], |cpu, group| -> Result<()> {
        let model = checkpoint.loader(cpu).split(group).run()?;
        let share = cpu.memory().used_bytes as f64 / alone.memory().used_bytes as f64;
        assert!(share < 0.75, "{share}");
        let count = Arc::new(AllReduces::default());
        model.forward(&cpu.with_observer(count.clone()), &Batch::new(&[[5, 6]]))?;
        // One more is the embedding's.
        assert_eq!(count.0.load(Relaxed), 2 * checkpoint.config().layers + 1);
        Ok(())
    })
    .unwrap();
}

#[test]
fn what_cannot_be_split_is_refused_by_name() {
    let checkpoint = open("chat");
    let adapter = Adapter::open(fixture("chat+lora")).unwrap();
    let too_many =
        Group::on_threads(&cpus(5), |cpu, group| checkpoint.loader(cpu).split(group).run());
    assert_refused(too_many, &["5 ranks are more than the model's 4 heads"]);
    let merged = Group::on_threads(&cpus(2), |cpu, group| {
        checkpoint.loader(cpu).merge_adapter(&adapter).split(group).run()
    });
    assert_refused(merged, &["merging an adapter across ranks"]);
    on_ranks(2, |cpu, group| {
        let model = checkpoint.loader(cpu).split(group).run()?;
        let out = TempDir::new().unwrap();
        assert_refused(checkpoint.exporter(&model, out.path()).run(), &["exporting across ranks"]);
        let examples = tensorhal_models::Examples::from_tokens(
            [1, 2],
            &[5, 6],
            &[5, 6],
            None,
            model.config(),
        )?;
        let started = checkpoint.training(&examples, out.path()).start(cpu, &model);
        assert_refused(started, &["training across ranks"]);
        Ok(())
    });
}

#[test]
fn ranks_with_different_models_or_tokens_say_so() {
    let run = |models: [&str; 2], tokens: [u32; 2]| {
        Group::on_threads(&cpus(2), |cpu, group| {
            let model = open(models[group.rank()]).loader(cpu).split(group).run()?;
            model.forward(cpu, &Batch::new(&[[tokens[group.rank()]]]))
        })
    };
    assert_refused(run(["gpt2", "gpt2-scaled"], [5, 5]), &["agree on a model"]);
    assert_refused(run(["gpt2", "gpt2"], [5, 6]), &["agree on a batch"]);
}

/// The last row of the adapter's copy of the embeddings is changed, and only the last rank has that.
#[test]
fn an_adapter_that_one_rank_refuses_is_applied_by_none() {
    let table = tensors(fixture("mistral/model.safetensors")).remove("model.embed_tokens.weight");
    let table = table.unwrap();
    CPU.fill(&table.slice(0, table.shape()[0] - 1..).unwrap(), 9.0).unwrap();
    let altered =
        Altered::of("mistral+embedding").with_tensors("adapter_model.safetensors", |all| {
            all.insert("base_model.model.model.embed_tokens.base_layer.weight".into(), table);
        });
    let checkpoint = open("mistral");
    let adapter = Adapter::open(altered.folder.path()).unwrap();
    on_ranks(2, |cpu, group| {
        let mut model = checkpoint.loader(cpu).split(group).run()?;
        assert_refused(model.set_adapter(&adapter), &["differs from the model's own weight"]);
        assert_eq!(model.adapter_weights().count(), 0);
        Ok(())
    });
}
