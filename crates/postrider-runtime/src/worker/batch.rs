//! Runs a queue's batch handlers once on a group of messages, and gives each message its attempt.

use futures_util::future::join_all;

use super::attempt::{Attempt, Cast, Fate, Ran, in_parallel};
use super::routes::{PlannedHandler, Routes};
use crate::Delivery;
use crate::guard::guarded;

/// The messages of a group that one handler gets, with the place of each in the group.
struct Share<'a> {
    handler: &'a PlannedHandler,
    places: Vec<usize>,
    deliveries: Vec<Delivery>,
}

pub(super) async fn run<'a>(routes: &'a Routes, deliveries: &[Delivery]) -> Vec<Fate<'a>> {
    let casts: Vec<_> = deliveries.iter().map(|delivery| Cast::of(routes, delivery)).collect();
    let start = |cast: &Option<Cast>| {
        cast.as_ref().map_or(Fate::Unhandled, |_| Fate::Ran(Attempt::default()))
    };
    let mut fates: Vec<_> = casts.iter().map(start).collect();

    let shares = share_out(&casts, deliveries);
    let is_alone = shares.len() == 1;
    let mut runs = Vec::with_capacity(shares.len());
    for mut share in shares {
        let (undecodable, run) = share.handler.call.prepare_batch(&share.deliveries);
        for (index, error) in undecodable.into_iter().rev() {
            fates[share.places.remove(index)] = Fate::Undecodable(error);
            share.deliveries.remove(index);
        }
        runs.extend(run.map(|run| async move {
            let timeout = share.handler.timeout;
            let ended = if is_alone {
                guarded(timeout, run).await
            } else {
                in_parallel(timeout, run).await
            };
            let ended: Vec<_> = match ended {
                Ok(verdicts) => verdicts.into_iter().map(Ok).collect(),
                Err(mishap) => vec![Err(mishap); share.places.len()],
            };
            let results = ended.into_iter().zip(&share.deliveries);
            let results =
                results.map(|(ended, delivery)| Ran::new(&share.handler.name, ended, delivery));
            share.places.into_iter().zip(results).collect::<Vec<_>>()
        }));
    }
    for (place, ran) in join_all(runs).await.into_iter().flatten() {
        if let Fate::Ran(attempt) = &mut fates[place] {
            attempt.results.push(ran);
        }
    }

    let mut hooks = Vec::new();
    for ((cast, fate), delivery) in casts.iter().zip(&mut fates).zip(deliveries) {
        if let (Some(cast), Fate::Ran(attempt)) =
            (cast.as_ref().filter(|cast| cast.has_hooks()), fate)
        {
            hooks.push(cast.run_hooks(attempt, delivery));
        }
    }
    join_all(hooks).await;
    fates
}

/// In the order of the handlers, which is the order that each message's results must have.
fn share_out<'a>(casts: &[Option<Cast<'a>>], deliveries: &[Delivery]) -> Vec<Share<'a>> {
    let mut shares: Vec<Share> = Vec::new();
    for (place, (cast, delivery)) in casts.iter().zip(deliveries).enumerate() {
        let handlers = cast.as_ref().map_or(&[][..], |cast| &cast.handlers);
        for &handler in handlers {
            let known = shares.iter().position(|share| std::ptr::eq(share.handler, handler));
            let index = known.unwrap_or_else(|| {
                shares.push(Share { handler, places: Vec::new(), deliveries: Vec::new() });
                shares.len() - 1
            });
            shares[index].places.push(place);
            // One handler's timeout must cancel no other.
            shares[index].deliveries.push(if handlers.len() > 1 {
                delivery.fork()
            } else {
                delivery.clone()
            });
        }
    }
    shares.sort_by_key(|share| share.handler.index);
    shares
}
