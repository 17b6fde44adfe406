//! Generating tokens for many prompts at once, over a paged cache, for any causal model.
//!
//! A model is a [`Decoder`]: it turns a [`Step`] into logits. A [`Session`] does the rest. It keeps
//! the keys and values, decodes its [`Request`]s together, replays each step as a
//! [`Graph`](crate::Graph), and chooses the tokens.
//!
//! ```
//! use tensorhal::layers::decoding::{Decoder, DecoderShape, Request, Rotary, Session, Step};
//! use tensorhal::{Context, DType, Generator, Result, Tensor};
//!
//! /// One layer with two heads of size 4, and 32 tokens.
//! struct Tiny {
//!     embedding: Tensor,
//!     qkv: Tensor,
//! }
//!
//! impl Decoder for Tiny {
//!     fn shape(&self) -> DecoderShape {
//!         let mut shape = DecoderShape::new(1, 2, 4, DType::F32);
//!         shape.rotaries.push(Rotary::new([1.0, 0.01]));
//!         shape
//!     }
//!
//!     fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
//!         let x = context.gather(&self.embedding, 0, step.tokens())?;
//!         let heads = context.linear(&x, &self.qkv).run()?.reshape(&[x.shape()[0], 6, 4])?;
//!         let [q, k, v] = [0..2, 2..4, 4..6].map(|own| heads.slice(1, own));
//!         let mixed = step.attention(context, 0, [&q?, &k?, &v?]).rotary(0).run()?;
//!         context.linear(&step.last_of_each(&mixed)?, &self.embedding).run()
//!     }
//! }
//!
//! let cpu = tensorhal::open("cpu")?;
//! let mut generator = Generator::new(0);
//! let mut random = |shape| cpu.normal(shape, DType::F32, 0.0, 1.0, generator.next_seed());
//! let model = Tiny { embedding: random(&[32, 8])?, qkv: random(&[24, 8])? };
//!
//! let mut session = Session::new(&cpu, &model, &Default::default())?;
//! let first = session.add(Request::new([1, 2, 3], 5))?;
//! let second = session.add(Request::new([4], 2))?;
//! let mut replies = std::collections::BTreeMap::<_, Vec<u32>>::new();
//! while !session.is_empty() {
//!     for update in session.step()? {
//!         replies.entry(update.request).or_default().push(update.token?);
//!     }
//! }
//! assert_eq!([replies[&first].len(), replies[&second].len()], [5, 2]);
//! # Ok::<(), tensorhal::Error>(())
//! ```

mod cache;
mod decoder;
mod draw;
mod inputs;
mod logits;
mod passes;
mod request;
mod rotary;
mod sampler;
mod schedule;
mod session;
mod step;
mod summary;

pub use decoder::{Decoder, DecoderShape};
pub use logits::{Logits, Rules};
pub use request::{Request, RequestId, Sampling, Update};
pub use rotary::Rotary;
pub use session::{Session, SessionOptions};
pub use step::{Step, StepAttentionCall};
