//! Keeps several Produce requests in flight on one connection to a broker.

use std::{collections::VecDeque, sync::Arc};

use flume::Receiver;

use super::{Shared, request::ProducePlan};
use crate::{Result, net::Cluster};

/// Sends the requests for the broker `node_id`, and applies their results in order.
pub(super) async fn run_pipeline(shared: Arc<Shared>, node_id: i32, requests: Receiver<ProducePlan>) {
    while let Ok(first) = requests.recv_async().await {
        let mut plans = VecDeque::from([first]);
        if let Err(error) = exchange_until_idle(&shared, node_id, &requests, &mut plans).await {
            let result = Err(error);
            // The queued requests fail too, since they must not overtake the retries.
            plans.extend(requests.drain());
            for plan in plans {
                shared.apply_response(&plan, &result);
            }
        }
    }
}

/// `plans` has the requests that have no result. The connection returns to the pool, which renews its SASL session.
async fn exchange_until_idle(
    shared: &Shared,
    node_id: i32,
    requests: &Receiver<ProducePlan>,
    plans: &mut VecDeque<ProducePlan>,
) -> Result<()> {
    let cluster: &Cluster = &shared.cluster;
    let mut connection = cluster.acquire_connection(node_id).await?;
    let mut pending = VecDeque::new();
    while !plans.is_empty() {
        if let Some(plan) = plans.get(pending.len()) {
            let send = connection.send(plan.get_max_version(), |_| plan.build_request(&cluster.config));
            pending.push_back(cluster.supervise(node_id, send).await?);
        }
        let accepts_requests = !connection.needs_reauthentication();
        tokio::select! {
            biased;
            result = cluster.supervise(node_id, connection.wait_for_response()) => {
                result?;
            }
            Ok(plan) = requests.recv_async(), if accepts_requests => {
                plans.push_back(plan);
                continue;
            }
        }
        if let Some(request) = pending.pop_front() {
            let reply = cluster.supervise(node_id, connection.receive(request)).await?;
            shared.apply_response(&plans[0], &Ok(reply.body));
            plans.pop_front();
        }
    }
    cluster.release_connection(connection);
    Ok(())
}
