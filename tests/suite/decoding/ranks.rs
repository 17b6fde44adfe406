//! Sessions that keep in step with those of other ranks.

use tensorhal::Tensor;
use tensorhal::group::Group;
use tensorhal::layers::decoding::{DecoderShape, Step};

use super::*;

/// Every rank has the whole model, and takes rank 0's logits.
struct InGroup(Tiny, Group);

impl Decoder for InGroup {
    fn shape(&self) -> DecoderShape {
        let mut shape = self.0.shape();
        shape.group = Some(self.1.clone());
        shape
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        context.broadcast(&self.1, &self.0.logits(context, step)?, 0)
    }
}

fn session(context: &Context, group: &Group) -> Result<Session<InGroup>> {
    let model = InGroup(Tiny::new(context, DType::F32), group.clone());
    Session::new(context, model, &small_pages(|_| {}))
}

#[test]
fn the_rank_with_the_least_memory_bounds_every_cache() {
    let requests = Vec::from_iter((0..16).map(|number| request(4 + number % 7, 40)));
    let (roomy, _) = Spy::accepting(|_| true).open();
    let want = alone(&roomy, &Tiny::new(&roomy, DType::F32), &requests);
    let mut small = Spy::accepting(|_| true);
    small.info.memory_bytes = Some(roomy.memory().peak_bytes as u64 + (16 << 10));
    let steps_on = |contexts: &[Context]| {
        let steps = Group::on_threads(contexts, |context, group| {
            let mut session = session(context, group)?;
            let mut replies = Replies::new();
            let mut steps = 0;
            requests.iter().for_each(|request| _ = session.add(request.clone()).unwrap());
            while !session.is_empty() {
                step(&mut session, &mut replies);
                steps += 1;
            }
            assert_eq!(unwrap_tokens(replies.into_values().collect()), want);
            Result::<_>::Ok(steps)
        });
        steps.unwrap()[0]
    };
    assert!(steps_on(&[cpu(), small.open().0]) > steps_on(&[cpu(), cpu()]));
}

#[test]
fn a_rank_that_runs_out_of_memory_in_a_pass_ends_every_session() {
    let mut small = Spy::accepting(|_| true);
    small.capacity = 64 << 10;
    let errors = Group::on_threads(&[cpu(), small.open().0], |context, group| {
        let mut session = session(context, group)?;
        session.add(request(200, 1))?;
        Result::<_>::Ok(session.step()?.remove(0).token)
    });
    for error in errors.unwrap() {
        assert_refused(error, ErrorKind::GroupEnded, "the spy is full");
    }
}

#[test]
fn ranks_that_are_given_different_requests_say_so() {
    let added = Group::on_threads(&[cpu(), cpu()], |context, group| {
        session(context, group)?.add(Request::new([1, 2 + group.rank() as u32], 1))
    });
    assert_refused(added, ErrorKind::GroupEnded, "agree on a request with the digest");
}

#[test]
fn ranks_that_draw_different_tokens_say_so() {
    let stepped = Group::on_threads(&[cpu(), cpu()], |context, group| {
        let mut session = session(context, group)?;
        let mut request = request(3, 1);
        request.sampling.temperature = 100.0;
        request.sampling.generator = [|_, _| 0, |_, _| u64::MAX / 2][group.rank()];
        session.add(request)?;
        session.step()
    });
    assert_refused(stepped, ErrorKind::GroupEnded, "agree on the tokens");
}
